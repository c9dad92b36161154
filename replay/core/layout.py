"""The size of every array, worked out before anything is allocated."""

from collections.abc import Sequence

import numpy as np

from replay.core.sum_tree import level_sizes
from replay.settings import Settings, Spec
from replay.system.region import region_bytes

REFERENCE_SLOTS = 10
SOURCES = ("offset", "size", "reference")  # the parts of the index that locate a stored frame
_REFERENCE_BYTES = 700_000  # larger references compress a little better, but fall out of the CPU's cache
_INDEX = {
    "offset": np.int64,  # where the frame's bytes begin, counting all bytes ever written
    "size": np.int32,  # how many there are; as many as a raw frame has means that it is raw
    "reference": np.uint8,  # the slot of the reference that it was compressed against
    "behind": np.int32,  # rows back to the episode's previous frame, or 0
    "ahead": np.int32,  # rows on to its next frame, or 0
    "is_step": np.bool_,  # an action led to this frame, as none does to a reset's
    "run_rows": np.int32,  # at the first of the rows that joined together: how many did
}


class Layout:
    """The arrays of a buffer with these settings. A row is one frame and the step that led to it.

    `grown` is the size that a buffer has grown to: its rows, and the bytes that it reserves for each frame.
    """

    def __init__(self, settings: Settings, grown: Sequence[int] = (0, 0)) -> None:
        self.settings = s = settings
        self.grown = list(grown)
        self.rows = max(s.capacity + s.capacity // s.min_episode_steps + s.num_envs * s.frame_stack, grown[0])
        self.expected_frame_bytes = min(max(s.expected_frame_bytes or s.frame_bytes, grown[1]), s.frame_bytes)
        self.open_steps = 1 if s.sample_unfinished else min(s.max_episode_steps, s.capacity)
        self.open_rows = self.open_steps + s.frame_stack
        # All the references together stay under 2% of the raw frames.
        affordable = min(s.capacity // (50 * REFERENCE_SLOTS), _REFERENCE_BYTES // s.frame_bytes)
        self.reference_frames = max(1, affordable) if s.compresses else 0
        self.reference_bytes = self.reference_frames * s.frame_bytes
        # A second slot is for prefetching, which is wasted when the contents change at every step.
        self.slots = 2 if s.num_workers and not s.sample_unfinished else 1

        self.fixed_bytes = self.fixed_bytes_with(self.rows)
        expected = self.budget_for(self.expected_frame_bytes) - self.fixed_bytes
        self.arena_bytes = min(self.rows * s.frame_bytes, expected)
        if s.memory_bytes is not None:
            if s.memory_bytes < self.smallest_budget:
                raise ValueError(
                    f"a budget of {s.memory_bytes:,} bytes is too small: the index of {s.capacity:,} "
                    f"transitions and episodes of {self.open_steps:,} steps need {self.smallest_budget:,}"
                )
            self.arena_bytes = min(self.arena_bytes, s.memory_bytes - self.fixed_bytes)

    def fixed_bytes_with(self, rows: int) -> int:
        """What everything but the ring's frames takes, with an index of this many rows."""
        return region_bytes(self._index(rows) | self.staging | self._arena(0))

    @property
    def smallest_budget(self) -> int:
        """Room for the longest episode even if it does not compress, so that none is ever turned away."""
        return self.fixed_bytes + self.open_rows * self.settings.frame_bytes

    def budget_for(self, bytes_per_frame: float) -> int:
        """The budget that holds the full capacity when frames compress to this size on average."""
        return self.smallest_budget + round(self.rows * bytes_per_frame)

    @property
    def reserved_bytes(self) -> int:
        return self.fixed_bytes + self.arena_bytes

    @property
    def slot_bytes(self) -> int:
        return region_bytes(self.batch_slots)

    @property
    def row_bytes(self) -> int:
        """What a row costs beside its frame."""
        return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in self._row.values())

    @property
    def index(self) -> dict[str, Spec]:
        """The arrays that have an entry for each row."""
        return self._index(self.rows)

    @property
    def arena(self) -> dict[str, Spec]:
        """The stored frames."""
        return self._arena(self.arena_bytes)

    @property
    def staging(self) -> dict[str, Spec]:
        """The arrays that never grow: the open episodes and the references."""
        s, byte = self.settings, np.dtype(np.uint8)
        waiting = (s.num_envs, self.open_rows)
        return {f"open/{name}": ((*waiting, *shape), dtype) for name, (shape, dtype) in s.columns.items()} | {
            "open_frames": ((*waiting, s.frame_bytes), byte),
            "open_sizes": (waiting, np.dtype(np.int32)),
            "references": ((REFERENCE_SLOTS, self.reference_bytes), byte),
            "reference_sizes": ((REFERENCE_SLOTS,), np.dtype(np.int64)),
            "reference_generations": ((REFERENCE_SLOTS,), np.dtype(np.int64)),
            "reference_writes": ((REFERENCE_SLOTS,), np.dtype(np.int64)),  # tells decoders to reload
        }

    @property
    def batch_slots(self) -> dict[str, Spec]:
        """The pixels of a batch, and for each of its frames where in the arena it comes from."""
        s = self.settings
        jobs = (self.slots, s.batch_frames)
        sources = {name: (jobs, np.dtype(_INDEX[name])) for name in SOURCES}
        return {"frames": ((*jobs, s.frame_bytes), np.dtype(np.uint8)), **sources}

    @property
    def _row(self) -> dict[str, Spec]:
        index: dict[str, Spec] = {f"index/{name}": ((), np.dtype(dtype)) for name, dtype in _INDEX.items()}
        return index | {f"column/{name}": spec for name, spec in self.settings.columns.items()}

    def _index(self, rows: int) -> dict[str, Spec]:
        arrays = {name: ((rows, *shape), dtype) for name, (shape, dtype) in self._row.items()}
        levels = level_sizes(rows) if self.settings.priority_exponent is not None else []
        return arrays | {
            f"tree/{level}": ((size,), np.dtype(np.float64)) for level, size in enumerate(levels)
        }

    def _arena(self, size: int) -> dict[str, Spec]:
        # One frame longer than the ring, so that the frame at the seam stays in one piece.
        return {"arena": ((size + self.settings.frame_bytes,), np.dtype(np.uint8))}
