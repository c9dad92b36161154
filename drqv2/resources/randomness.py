"""The global random generators, which agents and wrappers may draw from."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def random_state() -> dict[str, Any]:
    algorithm, key, *position = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (algorithm, np.asarray(key).tolist(), *position),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def set_random_state(state: Mapping[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """What is drawn inside depends on `seed` alone, and changes nothing that is drawn outside."""
    outside = random_state()
    seed_everything(seed)
    try:
        yield
    finally:
        set_random_state(outside)
