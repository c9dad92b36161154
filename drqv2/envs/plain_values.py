"""Turns plain values into lists, numbers, text and tensors, which a snapshot can hold, and back."""

import base64
import io
import math
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from drqv2.errors import UserError

_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, bytes)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_DEFAULTS = {kind.__name__: kind for kind in (int, float, list, set, dict)}
_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}
_LEFT_OUT = ["left out"]
LARGEST_UNNAMED_BYTES = 2**20  # the state is copied at every episode's end


class _NotPlainError(Exception):
    """A value cannot be saved; the message says what it is."""


def encode(value: Any, name: str, room: float = math.inf) -> Any:
    """Return what `decode` turns into a copy of `value`. Raises `UserError` unless it is plain and fits."""
    try:
        return _Encoder(room).encode(value)
    except (_NotPlainError, RecursionError) as error:
        raise UserError(
            f"{name} holds {error}, which a snapshot cannot; use numbers, text and arrays"
        ) from None


def decode(saved: Any, device: Any = None) -> Any:
    """Return the value. What was on a card goes to `device`, if that is given."""
    if not isinstance(saved, list):
        return saved if isinstance(saved, _SCALARS) else saved.clone()
    kind, content, *extra = saved
    if kind in ("array", "scalar"):
        array = np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
        return array if kind == "array" else array[()]
    if kind == "on card":
        return content.to(device or content.device, copy=True)
    items = [decode(each, device) for each in content]
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](items)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(items))
    if kind == "deque":
        return deque(items, *extra)
    if kind == "defaultdict":
        return defaultdict(_DEFAULTS[extra[0]], items)
    if kind == "namespace":
        return SimpleNamespace(**dict(items))
    generator: Any
    if kind == "Random":
        (generator := random.Random()).setstate(tuple(items))
    elif kind == "torch.Generator":
        (generator := sys.modules["torch"].Generator(*extra)).set_state(items[0])
    elif kind == "RandomState":
        (generator := np.random.RandomState(_GENERATORS[items[0]["bit_generator"]]())).set_state(items[0])
    else:
        generator = np.random.Generator(_GENERATORS[items[0]["bit_generator"]]())
        generator.bit_generator.state = items[0]
    return generator


def save_attributes(holder: Any, skipped: Iterable[str] = ()) -> dict[str, Any]:
    """Encode each of an object's attributes that is plain and small, and mark the others."""
    saved = dict.fromkeys(sorted(vars(holder).keys() - set(skipped)), _LEFT_OUT)
    for name in saved:
        with suppress(_NotPlainError, RecursionError):
            saved[name] = _Encoder(LARGEST_UNNAMED_BYTES, only_own=True).encode(vars(holder)[name])
    return saved


def load_attributes(holder: Any, saved: Mapping[str, Any], skipped: Iterable[str] = ()) -> None:
    """Take back what `save_attributes` returned. Attributes that are unchanged keep their identity.

    If the object has yet to build one that was left out, nothing is loaded: a flag might say that it has.
    """
    attributes, now = vars(holder), save_attributes(holder, skipped)
    left_out = {name for name, value in saved.items() if _is_same(value, _LEFT_OUT)}
    if any(attributes.get(name) is None for name in left_out):
        return
    for name in now.keys() - saved.keys():  # it was first set later
        if not callable(attributes[name]):  # an outer wrapper may have replaced a method
            del attributes[name]
    for name in saved.keys() - left_out - set(skipped):
        if not _is_same(now.get(name, _LEFT_OUT), saved[name]):
            attributes[name] = decode(saved[name])


def _is_same(one: Any, other: Any) -> bool:
    with suppress(RuntimeError):  # tensors do not compare
        return bool(one == other)
    return False


class _Encoder:
    """Encodes up to `room` bytes. With `only_own`, it refuses what a simulator or the process shares."""

    def __init__(self, room: float = math.inf, only_own: bool = False) -> None:
        self._room, self._only_own = room, only_own

    def encode(self, value: Any) -> Any:
        kind = type(value)
        is_tensor = kind is getattr(sys.modules.get("torch"), "Tensor", None)
        is_array = kind is np.ndarray or isinstance(value, np.generic)
        self._room -= value.nbytes if is_array or is_tensor else 8
        if self._room < 0 or (self._only_own and _is_shared(value)):
            raise _NotPlainError
        if kind in _SCALARS:
            return value
        if is_tensor:
            return value.detach().clone() if value.is_cpu else ["on card", value.detach().clone()]
        if is_array and not value.dtype.hasobject:
            np.save(file := io.BytesIO(), value)
            return ["array" if kind is np.ndarray else "scalar", base64.b64encode(file.getvalue()).decode()]
        name, items, *extra = _contents(value)
        return [name, [self.encode(each) for each in items], *extra]


def _contents(value: Any) -> tuple[Any, ...]:
    """Return a container's kind, its items, and whatever else is needed to build it."""
    kind = type(value)
    if kind in _SEQUENCES.values():
        return kind.__name__, value
    if kind in _MAPPINGS.values():
        return kind.__name__, value.items()
    if kind is deque:
        return "deque", value, value.maxlen
    if kind is defaultdict and value.default_factory in _DEFAULTS.values():
        return "defaultdict", value.items(), value.default_factory.__name__
    if kind is SimpleNamespace:
        return "namespace", vars(value).items()
    if kind is random.Random:
        return "Random", value.getstate()
    if kind is np.random.RandomState:
        return "RandomState", [value.get_state(legacy=False)]
    if kind is np.random.Generator:
        return "Generator", [value.bit_generator.state]
    if (
        (torch := sys.modules.get("torch"))
        and kind is torch.Generator
        and value is not torch.default_generator
    ):
        return "torch.Generator", [value.get_state()], str(value.device)
    raise _NotPlainError(f"a {kind.__name__}")


def _is_shared(value: Any) -> bool:
    """Whether it is NumPy's global generator, or a view of memory such as a simulator's model."""
    owner = value
    while isinstance(owner, np.ndarray):
        if (owner := owner.base) is None:
            return False
    return value is np.random.mtrand._rand or not (owner is value or isinstance(owner, bytes))
