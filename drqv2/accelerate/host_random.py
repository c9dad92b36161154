"""Python's and NumPy's global generators, which neither a graph nor a second thread can follow."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def watching_host_draws(undo: bool = False) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether either has been drawn from. With `undo`, both are put back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield (
            lambda: random.getstate() != python or not all(map(np.array_equal, np.random.get_state(), numpy))
        )
    finally:
        if undo:
            random.setstate(python)
            np.random.set_state(numpy)
