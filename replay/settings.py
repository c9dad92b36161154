"""Everything that can be said about a buffer, checked once."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Spec = tuple[tuple[int, ...], np.dtype]

CODECS = ("raw", "compressed")
_SMALLEST = {
    "capacity": 1,
    "frame_stack": 1,
    "nstep": 1,
    "batch_size": 1,
    "num_workers": 0,
    "seed": 0,
    "max_episode_steps": 1,
    "min_episode_steps": 1,
    "num_envs": 1,
    "window": 0,
    "compression_level": 1,
}
_WINDOW_NAMES = ("action_window", "reward_window", "obs_window", "window_mask")
_TAKEN_NAMES = ("frame", "action", "reward", "discount", *_WINDOW_NAMES)


@dataclass(frozen=True)
class Settings:
    """The keywords of `ReplayBuffer`."""

    capacity: int
    """Transitions held, over all environments."""
    frame_shape: tuple[int, ...]
    action_shape: tuple[int, ...]
    frame_stack: int = 3
    nstep: int = 3
    discount: float = 0.99
    batch_size: int = 256
    num_workers: int = 0
    """Processes that decode batches. With 0, `sample` does it."""
    seed: int = 1
    codec: str = "raw"
    memory_bytes: int | None = None
    """The most that may be reserved, batch slots aside. With None the buffer grows as far as it must."""
    directory: str | os.PathLike[str] | None = None
    """Back the arrays with a file in this folder instead of with memory."""
    max_episode_steps: int = 1000
    """Sizes the area where an open episode waits. With `sample_unfinished` there is no limit."""
    min_episode_steps: int = 100
    """Sizes the room for reset frames at first. If episodes average fewer steps, it grows."""
    action_dtype: DTypeLike = np.float32
    num_envs: int = 1
    extra_fields: Mapping[str, tuple[Sequence[int], DTypeLike]] = field(default_factory=dict)
    """The shape and dtype of further values stored with every frame."""
    window: int = 0
    """Also sample this many consecutive actions and rewards."""
    sample_unfinished: bool = False
    """Steps join the buffer as they are added, and leave it one by one."""
    short_windows: bool = False
    """Every step is a start; its n-step sum is cut where the stored episode ends."""
    compression_level: int = 7
    """zstd's. Higher levels save a few percent at most; lower ones encode several times as fast."""
    save_to: str | os.PathLike[str] | None = None
    """Append everything that joins the buffer to files in this folder, for `restore`."""
    priority_exponent: float | None = None
    """Draw transitions in proportion to their priority to this power. With None they are drawn uniformly."""
    expected_frame_bytes: int | None = None
    """Reserve this much for a compressed frame at first, and not the whole budget."""
    window_images: bool = False
    """Also sample the observation that each action of the window led to."""

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            name: _whole(name, getattr(self, name), smallest) for name, smallest in _SMALLEST.items()
        }
        for name in ("frame_shape", "action_shape"):
            if not np.iterable(shape := getattr(self, name)):
                raise ValueError(f"{name} must be a tuple, such as (6,), or () for one number, not {shape!r}")
            checked[name] = tuple(_whole(name, size, 1) for size in shape)
        for name in ("memory_bytes", "expected_frame_bytes"):
            if getattr(self, name) is not None:
                checked[name] = _whole(name, getattr(self, name), 1)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

        if not 0 <= self.discount <= 1:
            raise ValueError(f"discount must be between 0 and 1, not {self.discount!r}")
        exponent = self.priority_exponent
        if exponent is not None and not (isinstance(exponent, Real) and 0 <= float(exponent) <= 8):
            raise ValueError(f"priority_exponent must be None or between 0 and 8, not {exponent!r}")
        if self.codec not in CODECS:
            raise ValueError(f"codec must be one of {CODECS}, not {self.codec!r}")
        if self.codec == "compressed" and not (self.memory_bytes or self.expected_frame_bytes):
            raise ValueError("codec='compressed' needs memory_bytes, a budget, or expected_frame_bytes")
        if self.codec == "raw" and self.expected_frame_bytes:
            raise ValueError("expected_frame_bytes needs codec='compressed'")
        if self.window_images and not self.window:
            raise ValueError("window_images needs a window of at least 1")
        if self.compression_level > 22:
            raise ValueError(f"compression_level must be at most 22, not {self.compression_level}")
        for name in self.extra_fields:
            if name in _TAKEN_NAMES or name.removeprefix("next_") in set(self.extra_fields) - {name}:
                raise ValueError(f"the extra field {name!r} has the name of another field of the batch")
        for name, (_, dtype) in self.columns.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"{name} must hold numbers, not {dtype}")

    @cached_property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def strip_frames(self) -> int:
        """The consecutive frames that are sampled from `obs` on: its stack, and those of the window."""
        return self.frame_stack + self.window * self.window_images

    @property
    def batch_frames(self) -> int:
        """The most frames that a batch takes: a strip and a `next_obs` for each transition."""
        return self.batch_size * (self.strip_frames + self.frame_stack)

    @property
    def columns(self) -> dict[str, Spec]:
        """What is stored beside each frame."""
        declared = {
            "action": (self.action_shape, self.action_dtype),
            "reward": ((), np.float32),
            "discount": ((), np.float32),
            **self.extra_fields,
        }
        return {name: (tuple(map(int, shape)), np.dtype(dtype)) for name, (shape, dtype) in declared.items()}

    @property
    def compresses(self) -> bool:
        """Saved frames are compressed whatever the codec in memory."""
        return self.codec == "compressed" or self.save_to is not None


def _whole(name: str, value: Any, smallest: int) -> int:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or not math.isfinite(value) or value % 1 or value < smallest:
        raise ValueError(f"{name} must be a whole number of at least {smallest}, not {value!r}")
    return int(value)
