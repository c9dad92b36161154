"""The global random generators, which agents and wrappers may draw from.

torch's are included once torch has been imported, which an environment's process may never do.
"""

import ctypes
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import device as Device

_MT19937_BYTES = 625 * 4  # the key and the position


def seed_cpu(seed: int) -> None:
    """Seed the generators of Python, NumPy and torch's CPU."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def seed_run(seed: int, device: "Device") -> None:
    """Seed the CPU's generators, and the current card's if the run is on one."""
    seed_cpu(seed)
    if device.type == "cuda":
        sys.modules["torch"].cuda.manual_seed(seed)


def cpu_random_state() -> dict[str, Any]:
    """Return the state of the generators that `seed_cpu` seeds, for `set_random_state`."""
    algorithm, key, *position = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (algorithm, np.asarray(key).tolist(), *position),
        "torch": torch.get_rng_state() if (torch := sys.modules.get("torch")) else None,
        "cuda": None,
    }


def random_state() -> dict[str, Any]:
    """Return the state of the CPU's generators and the current CUDA device's, for `set_random_state`."""
    torch = sys.modules["torch"]
    return cpu_random_state() | {"cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None}


def set_random_state(state: Mapping[str, Any]) -> None:
    """Restore the generators that `state` has."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if state["torch"] is not None:
        torch = sys.modules["torch"]
        torch.set_rng_state(state["torch"])
        if state["cuda"] is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(state["cuda"])


def moved_since(state: Mapping[str, Any]) -> set[str]:
    """The names of the generators that are no longer as they are in `state`."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    return {name for name, value in random_state().items() if plain(value) != plain(state[name])}


def host_draws_since_now() -> Callable[[], bool]:
    """A function that says whether Python's or NumPy's generator has been drawn from since this call."""
    before = _host_positions()
    return lambda: _host_positions() != before


def _host_positions() -> tuple[Any, Any]:
    numpy = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if not isinstance(numpy, np.random.MT19937):
        return random.getstate(), repr(numpy.state)
    # Its `state` is copied word by word, which is too slow for every step.
    return random.getstate(), ctypes.string_at(numpy.ctypes.state_address, _MT19937_BYTES)


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seed the CPU's generators for the block, and restore them afterwards.

    CUDA's generator is neither read nor written, because a captured graph relies on it.
    """
    outside = cpu_random_state()
    seed_cpu(seed)
    try:
        yield
    finally:
        set_random_state(outside)
