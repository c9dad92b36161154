"""The size that the contents call for: how far to grow, and which budget to advise."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace

from replay.core.layout import Layout
from replay.core.ring import Ring, Run

SPARE = 1.1
_RECENT, _LATEST = 0.1, 0.01  # the shares of the held rows that later episodes are expected to be like
_SMALLEST_STEP = 1.01  # of the index, within a budget


class ReplayFullError(MemoryError):
    """The buffer must grow to hold its capacity, and the machine has no room. Nothing has been lost."""


class ReplayShrunkWarning(UserWarning):
    """The budget ran out before the buffer held `capacity` transitions."""


@dataclass(frozen=True)
class Stats:
    transitions: int
    reserved_bytes: int
    """Everything but the batch slots. Never more than `memory_bytes`."""
    used_bytes: int
    """The frames held, with their rows of the index and their references."""
    slot_bytes: int
    needed_bytes: int
    """The budget that would hold the full capacity of episodes like those held, with a tenth to spare."""
    shrunken: bool
    """Whether the budget has ever made transitions leave early."""


def layout_to_hold(run: Run, layout: Layout, ring: Ring) -> Layout | None:
    """A larger layout, if `run` cannot join without early eviction and the budget allows one."""
    s = layout.settings
    rows, size = ring.held_with(run)
    new_rows, frame_bytes = layout.rows, layout.expected_frame_bytes
    if rows > layout.rows:
        new_rows = _larger_index(layout, ring, rows, size)
    if size > layout.arena_bytes and frame_bytes < s.frame_bytes and layout.reserved_bytes != s.memory_bytes:
        frame_bytes = math.ceil(SPARE * max(size / new_rows, ring.averages(_RECENT)[1], frame_bytes))
        return Layout(s, (new_rows, frame_bytes))
    return Layout(s, (new_rows, layout.grown[1])) if new_rows > layout.rows else None


def _larger_index(layout: Layout, ring: Ring, rows: int, size: int) -> int:
    """The rows of an index for `rows` frames of `size` bytes in all, and for more episodes like the newest.

    Prioritised draws depend on the result, so it must not follow from the machine's free memory.
    """
    s, frame_bytes = layout.settings, max(size / rows, ring.frame_bytes_used / layout.rows)

    def budget_for(count: int) -> int:
        frames = max(math.ceil(count * frame_bytes), layout.open_rows * s.frame_bytes)
        return layout.fixed_bytes_with(count) + frames

    budget, fewest = s.memory_bytes or math.inf, max(rows, math.ceil(_SMALLEST_STEP * layout.rows))
    if budget_for(fewest) > budget:
        return layout.rows
    counts = range(fewest, math.ceil(SPARE * max(rows, s.capacity * ring.averages(_RECENT)[0])) + 1)
    return counts[bisect_right(counts, budget, key=budget_for) - 1]


def needed_bytes(layout: Layout, ring: Ring) -> int:
    """The budget to advise. It errs on the large side, because a change may only just have begun."""
    s, (rows_per_step, frame_bytes) = layout.settings, ring.averages(_RECENT, _LATEST)
    if (rows := s.capacity * rows_per_step) > layout.rows:
        layout = Layout(replace(s, memory_bytes=2**62), (math.ceil(SPARE * rows), 0))
    # The episodes that overflowed the budget may have left since.
    too_small = s.memory_bytes if s.memory_bytes and ring.overflowed else 0
    return max(layout.budget_for(min(SPARE * frame_bytes, s.frame_bytes)), math.ceil(SPARE * too_small))
