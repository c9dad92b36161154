"""Everything that an agent holds, watched for the changes that a graph would not follow."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter, is_
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

_CONTAINERS = dict, list, set, deque
# Of the dicts that every module has, these cannot affect a step, and would double the cost of a check.
_UNWATCHED = {name for name in vars(nn.Module()) if "state_dict" in name or "_hooks_" in name}
_UNNAMED = {"_modules", "_parameters", "_buffers"}


def reachable(agent: nn.Module) -> list[tuple[str, Any]]:
    """Each object that the agent holds at any depth, with its dotted name. Classes and `vars` count too."""
    found: dict[int, tuple[str, Any]] = {}

    def visit(name: str, value: Any) -> None:
        if id(value) in found or getattr(type(value), "host_only", False):
            return
        found[id(value)] = name, value
        if isinstance(value, (*_CONTAINERS, tuple, type)):
            for key, item in _entries(value).items():
                if key not in _UNWATCHED and not key.startswith("__"):
                    visit(name if key in _UNNAMED else f"{name}.{key}", item)
        elif isinstance(value, nn.Module | torch.optim.Optimizer | SimpleNamespace) or is_own(type(value)):
            visit(name, getattr(value, "__dict__", None))
            for base in filter(is_own, type(value).__mro__):
                visit(base.__name__, base)

    visit("agent", agent)
    return list(found.values())


class Watch:
    """Notices an attribute or entry that was rebound, added or removed, and a tensor that moved or froze."""

    def __init__(self, agent: nn.Module) -> None:
        found = reachable(agent)
        self._holders = [
            (name, each, _entries(each), copy.copy(each))
            for name, each in found
            if isinstance(each, (*_CONTAINERS, type))
        ]
        self._views = [_live_values(holder) for _, holder, _, _ in self._holders]
        self._values = list(chain.from_iterable(self._views))
        self._tensors = [each for _, each in found if isinstance(each, Tensor)]
        self._memory = [tensor.detach() for tensor in self._tensors]  # so that no address is used again
        self._tensor_states = self._read_tensor_states()

    def change(self) -> str | None:
        """What has changed, if anything has. It runs before every replay, so it loops in C."""
        values = list(chain.from_iterable(self._views))
        if len(values) != len(self._values) or not all(map(is_, values, self._values)):
            names = (
                f"{name}.{key}"
                for name, holder, before, _ in self._holders
                for key in _changed(holder, before)
            )
            return f"{next(names, 'the agent')} changes in Python"
        if self._read_tensor_states() != self._tensor_states:
            return "a tensor is moved, frozen or unfrozen"
        return None

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """On exit, put back every watched attribute, tensor and gradient."""
        contents = [tensor.clone() for tensor in self._memory]
        gradients = {tensor: copy.deepcopy(tensor.grad) for tensor in self._tensors if tensor.is_leaf}
        try:
            yield
        finally:
            for _, holder, before, shallow_copy in self._holders:
                if keys := _changed(holder, before):
                    _restore(holder, shallow_copy, {key: before[key] for key in keys if key in before})
            for tensor, memory, content in zip(self._tensors, self._memory, contents, strict=True):
                if tensor.data_ptr() != memory.data_ptr():
                    tensor.data = memory
                if not memory.equal(content):
                    memory.copy_(content)
            for tensor, gradient in gradients.items():
                tensor.grad = gradient

    def _read_tensor_states(self) -> list[int]:
        return [*map(Tensor.data_ptr, self._tensors), *map(attrgetter("requires_grad"), self._tensors)]


def is_own(kind: type) -> bool:
    """Whether a class is the project's or a user's, and not torch's, NumPy's or the standard library's."""
    package = kind.__module__.partition(".")[0]
    return package == "__main__" or not (package in ("torch", "numpy") or package in sys.stdlib_module_names)


def _live_values(holder: Any) -> Any:
    holder = vars(holder) if isinstance(holder, type) else holder
    return holder.values() if hasattr(holder, "values") else holder


def _entries(holder: Any) -> dict[str, Any]:
    """A container's or a class's entries by name, or by position where they have none."""
    if isinstance(holder, type):
        return dict(vars(holder)) if is_own(holder) else {}
    items = holder.items() if isinstance(holder, dict) else enumerate(holder)
    return {key if isinstance(key, str) else str(index): item for index, (key, item) in enumerate(items)}


def _changed(holder: Any, before: dict[str, Any]) -> list[str]:
    now = _entries(holder)
    return [key for key in before | now if key not in before or key not in now or now[key] is not before[key]]


def _restore(holder: Any, shallow_copy: Any, changed: dict[str, Any]) -> None:
    if isinstance(holder, type):
        for key, value in changed.items():
            setattr(holder, key, value)
    else:
        holder.clear()
        (holder.extend if isinstance(holder, list | deque) else holder.update)(shallow_copy)
