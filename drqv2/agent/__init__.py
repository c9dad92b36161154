"""The agents: tensors in, tensors out."""

from drqv2.agent.agent import DrQV2Agent, summarise
from drqv2.agent.augmentation import RandomShift
from drqv2.agent.drm import DrMAgent
from drqv2.agent.drqbc import DrQBCAgent
from drqv2.agent.interface import Agent, Batch, act_all, stack_channels
from drqv2.agent.networks import Actor, Critic, Encoder
from drqv2.agent.optimizer import Adam, minimize
from drqv2.agent.sada import SADAAgent
from drqv2.agent.svea import SVEAAgent
from drqv2.schedules import Periodic

__all__ = [
    "Actor",
    "Adam",
    "Agent",
    "Batch",
    "Critic",
    "DrMAgent",
    "DrQBCAgent",
    "DrQV2Agent",
    "Encoder",
    "Periodic",
    "RandomShift",
    "SADAAgent",
    "SVEAAgent",
    "act_all",
    "minimize",
    "stack_channels",
    "summarise",
]
