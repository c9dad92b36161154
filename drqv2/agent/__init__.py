"""The agents: tensors in, tensors out. Names load on first use, so that schedules need no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drqv2.agent.agent import DrQV2Agent, summarise
    from drqv2.agent.augmentation import RandomShift
    from drqv2.agent.drm import DrMAgent
    from drqv2.agent.interface import Agent, Batch, act_all, stack_channels
    from drqv2.agent.networks import Actor, Critic, Encoder
    from drqv2.agent.optimizer import Adam, minimize

__all__ = [
    "Actor",
    "Adam",
    "Agent",
    "Batch",
    "Critic",
    "DrMAgent",
    "DrQV2Agent",
    "Encoder",
    "RandomShift",
    "act_all",
    "minimize",
    "stack_channels",
    "summarise",
]

_MODULES = ("interface", "networks", "augmentation", "optimizer", "agent", "drm")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
