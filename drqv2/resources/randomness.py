"""The global random generators, which agents and wrappers may draw from."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_cpu(seed: int) -> None:
    """Seed the generators of Python, NumPy and torch's CPU."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def seed_run(seed: int, device: torch.device) -> None:
    """Seed the CPU's generators, and the current card's if the run is on one."""
    seed_cpu(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def cpu_random_state() -> dict[str, Any]:
    """Return the state of the generators that `seed_cpu` seeds, for `set_random_state`."""
    algorithm, key, *position = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (algorithm, np.asarray(key).tolist(), *position),
        "torch": torch.get_rng_state(),
        "cuda": None,
    }


def random_state() -> dict[str, Any]:
    """Return the state of the CPU's generators and the current CUDA device's, for `set_random_state`."""
    return cpu_random_state() | {"cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None}


def set_random_state(state: Mapping[str, Any]) -> None:
    """Restore the generators that `state` has."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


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
