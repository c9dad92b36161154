"""What a user's agent remembers outside its `state_dict`, such as a counter or a generator of its own."""

import random
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drqv2.accelerate.watch import is_own, reachable
from drqv2.envs.plain_values import LARGEST_UNNAMED_BYTES, decode, encode
from drqv2.errors import UserError

_SKIPPED = (vars(nn.Module()).keys() - {"training"}) | {"step_graphs"}
_LEFT_OUT = "left out"


class AgentAttributes:
    """Saves the attributes that have changed since the agent was built, its modules' and helpers' too.

    The others are left to the constructor, since they may be settings that a resume changes.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._holders: dict[str, Any] = {}
        self._first: dict[str, dict[str, Any]] = {}

    def watch(self, agent: Any) -> None:
        """Note the values as they are now. Only the first call counts."""
        if not self._holders:
            self._holders = {name: each for name, each in reachable(agent) if _is_holder(each)}
            self._first = {name: _encoded(each) for name, each in self._holders.items()}

    def state_dict(self) -> dict[str, dict[str, Any]]:
        found = {name: _differing(_encoded(each), self._first[name]) for name, each in self._holders.items()}
        return {name: changed for name, changed in found.items() if changed}

    def load_state_dict(self, state: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Returns the dotted names of the attributes that could not be restored."""
        lost = []
        for name, saved in state.items():
            if (holder := self._holders.get(name)) is None:
                lost.append(name)
                continue
            attributes, changed = vars(holder), _differing(saved, _encoded(holder))
            changed = {key: value for key, value in changed.items() if key not in _unsaved(holder)}
            left_out = [key for key, each in changed.items() if type(each) is list and each[0] == _LEFT_OUT]
            lost += [f"{name}.{key}" for key in left_out]
            if any(attributes.get(key) is None for key in left_out):
                continue  # it has yet to be built, and a flag might say that it has been
            for key in (key for key in changed if key not in left_out):
                try:
                    attributes[key] = _overwritten(attributes.get(key), decode(changed[key], self._device))
                except RuntimeError:  # such as the state of a generator on another kind of device
                    lost.append(f"{name}.{key}")
        return lost


def _is_holder(value: Any) -> bool:
    is_searched = isinstance(value, nn.Module) or is_own(type(value))
    return is_searched and hasattr(value, "__dict__") and not isinstance(value, torch.optim.Optimizer | type)


def _unsaved(holder: Any) -> set[str]:
    return {*_SKIPPED, *getattr(type(holder), "unsaved_attributes", ())}


def _encoded(holder: Any) -> dict[str, Any]:
    """Each attribute that is plain and small, and a summary of each other, which shows most changes."""
    encoded: dict[str, Any] = {}
    for key in sorted(vars(holder).keys() - _unsaved(holder)):
        value = vars(holder)[key]
        try:
            encoded[key] = encode(value, key, LARGEST_UNNAMED_BYTES)
        except UserError:
            encoded[key] = [_LEFT_OUT, _summary(value)]
    return encoded


def _summary(value: Any) -> Any:
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return repr(value.sum().item())
    if isinstance(value, dict | list | tuple | set | deque):
        items = value.values() if isinstance(value, dict) else value
        return [len(value), *(_summary(each) for each in items if isinstance(each, Tensor | np.ndarray))]
    return type(value).__name__


def _differing(values: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in values.items() if key not in others or not _equal(each, others[key])}


def _equal(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return torch.equal(one.cpu(), other.cpu()) if isinstance(one, Tensor) else bool(one == other)


def _overwritten(old: Any, new: Any) -> Any:
    """`old` with the contents of `new` if they fit, since an optimiser or a module may share it, or `new`."""
    if type(old) is not type(new):
        return new
    if isinstance(old, Tensor) and old.requires_grad and old.shape == new.shape:  # an optimiser's
        old.data.copy_(new)
    elif isinstance(old, torch.Generator | np.random.RandomState):
        old.set_state(new.get_state())
    elif isinstance(old, np.random.Generator):
        old.bit_generator.state = new.bit_generator.state
    elif isinstance(old, random.Random):
        old.setstate(new.getstate())
    elif isinstance(old, list):
        old[:] = [*map(_overwritten, old, new), *new[len(old) :]]
    elif isinstance(old, dict):
        items = {key: _overwritten(old.get(key), value) for key, value in new.items()}
        old.clear()
        old.update(items)
    else:
        return new
    return old
