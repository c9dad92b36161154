"""Choosing and flattening low-dimensional observations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drqv2.errors import DivergenceError, UserError


def proprio_vector(observations: Mapping[str, Any], names: bool | Sequence[str]) -> np.ndarray:
    """The named observations end to end, as float32. With `True`, all that are not images, by name."""
    arrays = {name: np.asarray(value) for name, value in observations.items()}
    known = sorted(name for name, array in arrays.items() if array.dtype.kind in "biuf" and array.ndim < 3)
    chosen = known if isinstance(names, bool) else names
    if (missing := [name for name in chosen if name not in known]) or not chosen:
        asked = f"asks for {missing[0]!r}" if missing else "is true"
        raise UserError(f"proprio {asked}, but the low-dimensional observations are {known}")
    vector = np.concatenate([arrays[name].reshape(-1) for name in chosen], dtype=np.float32)
    if not np.isfinite(vector).all():
        raise DivergenceError(f"the low-dimensional observations {list(chosen)} are not all finite")
    return vector
