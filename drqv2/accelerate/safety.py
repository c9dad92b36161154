"""Which agents may be captured. A graph runs no Python, and no trial shows all that the Python may do."""

import random

import numpy as np
import torch
from torch import Tensor, nn

from drqv2.accelerate.watch import is_own, reachable

_KNOWN_PACKAGES = "drqv2.", "torch.nn.modules.", "torch.optim."
_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


def unknown_code(agent: nn.Module) -> str | None:
    """Name the first class or function in the agent that is not known to be safe, and say how to opt in."""
    found = reachable(agent)
    classes = [type(each) for _, each in found if isinstance(each, nn.Module | torch.optim.Optimizer)]
    # Read from the class itself: a parent cannot vouch for what its subclass adds.
    declared = [kind for kind in classes if vars(kind).get("capturable") is True]
    for kind in classes:
        if kind not in declared and not kind.__module__.startswith(_KNOWN_PACKAGES):
            return f"{kind.__name__} does not declare `capturable = True` (see docs/extending.md)"
    # A declaration also covers the hooks and methods that are written beside the class.
    files = {base.__module__ for kind in declared for base in kind.__mro__}
    for name, each in found:
        if callable(each) and not isinstance(each, nn.Module | type):
            module = str(getattr(getattr(each, "func", each), "__module__", None))
            if module not in files and not module.startswith(("drqv2.", "torch")):
                return f"{name} is a function from {module}; set capture=true if a graph can replay it"
    return None


def host_data(agent: nn.Module, device: torch.device) -> str | None:
    """Name the first thing whose changes cannot be watched. A graph would keep the values that it gave."""
    for name, each in reachable(agent):
        if isinstance(each, np.ndarray) or (isinstance(each, Tensor) and each.device.type != device.type):
            return f"{name} is not a tensor on {device}; register it as a buffer"
        if isinstance(each, _GENERATORS):
            return f"{name} is a random generator; draw from torch's global one"
        if any(vars(base).get("__slots__") for base in filter(is_own, type(each).__mro__)):
            return f"{name} has __slots__, which hide its changes; use ordinary attributes"
    return None
