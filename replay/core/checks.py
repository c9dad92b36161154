"""Checks of what callers pass in. All of a step is checked before any of it is stored."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from replay.settings import Settings, Spec

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class StepChecks:
    def __init__(self, settings: Settings) -> None:
        self._frame_shape = settings.frame_shape
        self._is_prioritised = settings.priority_exponent is not None
        self._action = settings.columns["action"]
        self._extras = {name: settings.columns[name] for name in settings.extra_fields}

    def frame(self, frame: Any) -> np.ndarray:
        frame = np.asarray(frame)
        if frame.dtype != np.uint8:
            raise ValueError(f"a frame must have dtype uint8, not {frame.dtype}")
        if frame.shape != self._frame_shape:
            raise ValueError(f"a frame must have shape {self._frame_shape}, not {frame.shape}")
        return frame

    def extras(self, extras: Mapping[str, Any] | None) -> dict[str, Any]:
        extras = extras or {}
        if extras.keys() != self._extras.keys():
            raise ValueError(f"extras must hold the declared {sorted(self._extras)}, not {sorted(extras)}")
        return {name: _array(name, extras[name], spec) for name, spec in self._extras.items()}

    def step(self, action: Any, reward: Any, discount: Any) -> dict[str, Any]:
        action = _array("action", action, self._action)
        reward, discount = _number("reward", reward), _number("discount", discount)
        if not all(map(math.isfinite, action.ravel().tolist())):  # for a few numbers, quicker than NumPy
            raise ValueError(f"action must be finite, not {action}")
        if not math.isfinite(reward) or abs(reward) > _FLOAT32_MAX:
            raise ValueError(f"reward must be finite in float32, not {reward}")
        if not 0 <= discount <= 1:
            raise ValueError(f"discount must be between 0 and 1, not {discount}")
        return {"action": action, "reward": reward, "discount": discount}

    def importance_exponent(self, exponent: float | None) -> float | None:
        """The exponent or its default, and None for a buffer without priorities."""
        if exponent is None:
            return 0.4 if self._is_prioritised else None
        if not self._is_prioritised:
            raise ValueError("importance_exponent needs a buffer made with a priority_exponent")
        if not 0 <= exponent <= 1:
            raise ValueError(f"importance_exponent must be between 0 and 1, not {exponent!r}")
        return exponent


def _number(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be one number, not {array.dtype} of shape {array.shape}")
    return float(array.item())


def _array(name: str, value: Any, spec: Spec) -> np.ndarray:
    array, (shape, dtype) = np.asarray(value), spec
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if array.dtype == dtype:
        return array
    # Floats may be rounded to the declared precision, but whole numbers must be stored exactly.
    if array.dtype.kind in ("biuf" if dtype.kind == "f" else "biu"):
        with np.errstate(over="ignore"):
            stored = array.astype(dtype)
        if (np.isinf(stored) == np.isinf(array)).all() if dtype.kind == "f" else (stored == array).all():
            return stored
    raise ValueError(f"{name} must fit dtype {dtype}, and {array} of dtype {array.dtype} does not")
