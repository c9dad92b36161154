"""The one logical ring: its rows, the bytes of their frames, and the order in which they leave."""

from typing import NamedTuple

import numpy as np

from replay.core.layout import REFERENCE_SLOTS, Layout
from replay.system.region import Region


class Run(NamedTuple):
    """Consecutive rows of one episode that join and leave together: the episode, or one step of it."""

    env: int
    lead: int  # rows before the first step: the reset's. With none, this continues the env's last run
    generation: int  # of the reference that its frames were compressed against
    sizes: np.ndarray
    packed: np.ndarray  # the frames' stored bytes, end to end
    columns: dict[str, np.ndarray]
    raw: np.ndarray | None = None  # (rows, frame_bytes), when `packed` is compressed only to be saved


class Ring:
    """Rows and bytes are numbered from the first ever written; those from tail to head are held."""

    COUNTERS = ("tail", "head", "byte_tail", "byte_head", "transitions", "shrunken", "last_users")

    def __init__(self, layout: Layout, storage: Region) -> None:
        self.rows, self.arena_bytes = layout.rows, layout.arena_bytes
        self._capacity = layout.settings.capacity
        self.index, self.columns = storage.group("index/"), storage.group("column/")
        self.arena = storage.arrays["arena"]
        self.clear()

    def clear(self, first_row: int = 0) -> None:
        self.tail = self.head = first_row
        self.byte_tail = self.byte_head = self.transitions = 0
        self.shrunken = False  # something has left while there was room for its transitions
        self.last_users = [-1] * REFERENCE_SLOTS  # the newest row that needs each reference
        self._last_rows: dict[int, int] = {}  # by environment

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
        rows, steps, size, first = len(run.sizes), len(run.sizes) - run.lead, run.packed.size, self.tail
        while self.transitions + steps > self._capacity:
            self._drop_oldest()
        while self.head - self.tail + rows > self.rows or self.frame_bytes_used + size > self.arena_bytes:
            self._drop_oldest()
            self.shrunken = True
        return range(first, self.tail)

    def _drop_oldest(self) -> None:
        count = int(self.index["run_rows"][self.tail % self.rows])
        at = np.arange(self.tail, self.tail + count) % self.rows
        self.transitions -= int(np.count_nonzero(self.index["is_step"][at]))
        self.byte_tail = int(self.index["offset"][at[-1]] + self.index["size"][at[-1]])
        self.tail += count

    def _write_frames(self, packed: np.ndarray, starts: np.ndarray) -> None:
        """A frame that begins before the seam runs on into the arena's spare end; later ones wrap."""
        position = self.byte_head % self.arena_bytes
        first_wrapped = np.searchsorted(starts, self.arena_bytes - position)
        split = int(starts[first_wrapped]) if first_wrapped < len(starts) else packed.size
        self.arena[position : position + split] = packed[:split]
        if split < packed.size:
            position += split - self.arena_bytes
            self.arena[position : position + packed.size - split] = packed[split:]
