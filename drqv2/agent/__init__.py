"""The agents: tensors in, tensors out. Names load on first use, so that schedules need no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drqv2.agent.agent import DrQV2Agent, summarise
    from drqv2.agent.augmentation import RandomShift
    from drqv2.agent.drm import DrMAgent
    from drqv2.agent.drqbc import DrQBCAgent
    from drqv2.agent.interface import Agent, Batch, act_all, stack_channels
    from drqv2.agent.networks import Actor, Critic, Encoder
    from drqv2.agent.optimizer import Adam, minimize
    from drqv2.agent.sada import SADAAgent
    from drqv2.agent.schedules import Periodic
    from drqv2.agent.svea import SVEAAgent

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

_PARTS = ("schedules", "interface", "networks", "augmentation", "optimizer", "agent")
_AGENTS = ("drm", "drqbc", "svea", "sada")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _PARTS + _AGENTS)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
