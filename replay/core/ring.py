"""The one logical ring: its rows, the bytes of their frames, and the order in which they leave."""

import math
from typing import NamedTuple

import numpy as np

from replay.compression.codec import Decoder
from replay.core.layout import REFERENCE_SLOTS, Layout
from replay.system.region import Region

_MOST_ROWS_AVERAGED = 200_000


class Run(NamedTuple):
    """Consecutive rows of one episode that join and leave together: the episode, or one step of it."""

    env: int
    lead: int  # rows before the first step: the reset's. With none, this continues the env's last run
    generation: int  # of the reference that its frames were compressed against
    sizes: np.ndarray
    packed: np.ndarray  # the frames' stored bytes, end to end
    columns: dict[str, np.ndarray]


class Ring:
    """Rows and bytes are numbered from the first ever written; those from tail to head are held."""

    COUNTERS = ("tail", "head", "byte_tail", "byte_head", "transitions", "shrunken", "last_users")

    def __init__(self, layout: Layout, index: Region, arena: Region, decoder: Decoder) -> None:
        self.rows, self.arena_bytes = layout.rows, layout.arena_bytes
        self._capacity, self._frame_bytes = layout.settings.capacity, layout.settings.frame_bytes
        self.index, self.columns, self._arena = index.group("index/"), index.group("column/"), arena
        self._decoder = decoder
        self.clear()

    def clear(self, first_row: int = 0) -> None:
        self.tail = self.head = first_row
        self.byte_tail = self.byte_head = self.transitions = 0
        self.shrunken = False  # something has left while there was room for its transitions
        self.overflowed = False  # the same, but not saved
        self.last_users = [-1] * REFERENCE_SLOTS  # the newest row that needs each reference
        self._last_rows: dict[int, int] = {}  # by environment

    @property
    def arena(self) -> np.ndarray:
        return self._arena.arrays["arena"]

    @property
    def frame_bytes_used(self) -> int:
        return self.byte_head - self.byte_tail

    def needs_reference(self, slot: int) -> bool:
        return self.last_users[slot] >= self.tail

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's offset in the arena, stored size and reference slot."""
        at = rows % self.rows
        return (
            self.index["offset"].take(at) % self.arena_bytes,
            self.index["size"].take(at),
            self.index["reference"].take(at),
        )

    def images(self, rows: np.ndarray) -> np.ndarray:
        """Decode these rows' frames, as (rows, frame_bytes)."""
        images = np.empty((len(rows), self._frame_bytes), np.uint8)
        self._decoder.decode(self.arena, *self.locate(rows), images)
        return images

    def append(self, run: Run) -> None:
        count, steps = len(run.sizes), len(run.sizes) - run.lead
        self.make_room(run)
        starts = np.cumsum(run.sizes, dtype=np.int64) - run.sizes
        self._write_frames(run.packed, starts)

        index, at = self.index, np.arange(self.head, self.head + count) % self.rows
        slot = run.generation % REFERENCE_SLOTS
        for name, values in run.columns.items():
            self.columns[name][at] = values
        index["offset"][at] = self.byte_head + starts
        index["size"][at] = run.sizes
        index["reference"][at] = slot
        index["is_step"][at] = np.arange(count) >= run.lead
        index["run_rows"][at[0]] = count
        index["behind"][at] = index["ahead"][at] = 1
        index["behind"][at[0]] = index["ahead"][at[-1]] = 0
        if not run.lead:
            # A link to a row that has left is kept: it marks the stacks that are no longer whole.
            previous = max(self._last_rows.get(run.env, -1), self.tail - 1)
            index["behind"][at[0]] = self.head - previous
            if previous >= self.tail:
                index["ahead"][previous % self.rows] = self.head - previous

        self.head += count
        self.byte_head += run.packed.size
        self.transitions += steps
        self.last_users[slot] = self._last_rows[run.env] = self.head - 1

    def make_room(self, run: Run) -> range:
        """Drop the oldest rows until `run` fits, and return them."""
        rows, size, first = len(run.sizes), run.packed.size, self.tail
        while self.transitions + rows - run.lead > self._capacity:
            self._drop_oldest()
        while self.head - self.tail + rows > self.rows or self.frame_bytes_used + size > self.arena_bytes:
            self._drop_oldest()
            self.shrunken = self.overflowed = True
        return range(first, self.tail)

    def held_with(self, run: Run) -> tuple[int, int]:
        """The rows and bytes that would be held once `run` had joined, if only the capacity evicted."""
        tail, byte_tail, transitions = self.tail, self.byte_tail, self.transitions + len(run.sizes) - run.lead
        while transitions > self._capacity:
            tail, byte_tail, steps = self._run_at(tail)
            transitions -= steps
        return self.head - tail + len(run.sizes), self.byte_head - byte_tail + run.packed.size

    def averages(self, *shares: float) -> tuple[float, float]:
        """The rows that a step takes with its reset frames, and the bytes of a frame.

        Each is the largest of its means over all the held rows and over these shares of the newest.
        """
        held = self.head - self.tail
        rows, size = held / max(self.transitions, 1), self.frame_bytes_used / max(held, 1)
        for share in shares if held else ():
            at = np.arange(-math.ceil(share * min(held, _MOST_ROWS_AVERAGED)), 0) + self.head % self.rows
            rows = max(rows, len(at) / int(self.index["is_step"].take(at, mode="wrap").sum()))
            size = max(size, float(self.index["size"].take(at, mode="wrap").mean()))
        return rows, size

    def move_index(self, rows: int, index: Region) -> None:
        """Copy the held rows into a new index."""
        held = np.arange(self.tail, self.head)
        source, target = held % self.rows, held % rows
        arrays = index.group("index/"), index.group("column/")
        for old, new in zip((self.index, self.columns), arrays, strict=True):
            for name, values in old.items():
                new[name][target] = values[source]
        self.rows, (self.index, self.columns) = rows, arrays

    def move_seam(self, arena_bytes: int) -> None:
        """Make the ring of bytes this long. The arena must be large enough for the old and the new length."""
        start, used = self.byte_tail % self.arena_bytes, self.frame_bytes_used
        # Of frames that wrap, those before the seam move with it and the others stay.
        wraps = start + used > self.arena_bytes
        new_start = start + arena_bytes - self.arena_bytes if wraps else min(start, arena_bytes - used)
        self._arena.memory.move(new_start, start, min(used, self.arena_bytes + self._frame_bytes - start))
        self.index["offset"] += new_start - self.byte_tail
        self.arena_bytes, self.byte_tail, self.byte_head = arena_bytes, new_start, new_start + used

    def _drop_oldest(self) -> None:
        self.tail, self.byte_tail, steps = self._run_at(self.tail)
        self.transitions -= steps

    def _run_at(self, row: int) -> tuple[int, int, int]:
        """The row and the byte after the run that begins at `row`, and its steps."""
        index, lead = self.index, 0
        count = index["run_rows"].item(row % self.rows)
        while not index["is_step"].item((row + lead) % self.rows):
            lead += 1
        last = (row + count - 1) % self.rows
        return row + count, index["offset"].item(last) + index["size"].item(last), count - lead

    def _write_frames(self, packed: np.ndarray, starts: np.ndarray) -> None:
        """A frame that begins before the seam runs on into the arena's spare end; later ones wrap."""
        position = self.byte_head % self.arena_bytes
        first_wrapped = np.searchsorted(starts, self.arena_bytes - position)
        split = int(starts[first_wrapped]) if first_wrapped < len(starts) else packed.size
        self.arena[position : position + split] = packed[:split]
        if split < packed.size:
            position += split - self.arena_bytes
            self.arena[position : position + packed.size - split] = packed[split:]
