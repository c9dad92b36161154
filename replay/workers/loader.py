"""Batches in order, with the next one decoded while the last is in use."""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from replay.core.layout import SOURCES
from replay.core.sampling import Draw, NothingToSampleError, Sampler, split_frames
from replay.core.store import Store
from replay.system.region import Region
from replay.workers.pool import Pool

_MAX_DRAWS_AT_ONCE = 32


class Loader:
    """Serves batch number `served` next, either decoded (`sample`) or as row numbers (`draw`)."""

    def __init__(self, store: Store) -> None:
        s = store.layout.settings
        self._store, self._sampler, self.pool = store, Sampler(s, store.ring, store.priorities), Pool(store)
        self.draws: deque[Draw] = deque()  # of batches `served`, `served + 1` and so on
        self._decoding = 0  # how many of them have been given a slot
        self._found_nothing = False  # since the contents last changed
        self._drawn = self._drawn_before = 0  # batches since that change, and in the interval before it
        self._wants_pixels = False  # whether the last batch was decoded
        self.served = 0
        self.start_workers()

    def start_workers(self) -> None:
        """Reserve the batch slots and start the workers that the store's layout asks for."""
        self.discard_prefetch()
        layout = self._store.layout
        slots = Region.reserve(layout.batch_slots)
        self.slots, self._slot_count = slots.arrays, layout.slots
        self._slot = 0  # where the next batch goes
        # With priorities, the next batch is not known until this one's have been updated.
        self._in_flight = 1 if self._store.priorities else layout.slots
        self.pool.start(slots, layout.settings.num_workers)

    def sample(self) -> Draw:
        """The next draw, with the pixels among its fields."""
        # The last batch's slot is free from here on. Refilling it before waiting keeps the workers busy.
        while self._decoding < self._in_flight:
            self._start_decoding()
        self.pool.wait(all_but=self._in_flight - 1)
        (rows, fields), s = self.draws.popleft(), self._store.layout.settings
        frames = self.slots["frames"][self._slot, : rows.size].reshape(-1, *s.frame_shape)
        self._slot = (self._slot + 1) % self._slot_count
        self._decoding -= 1
        self._wants_pixels = True
        self.served += 1
        strips, next_obs = split_frames(frames, s)
        pixels = {"frames": frames, "obs": strips[:, : s.frame_stack], "next_obs": next_obs}
        if s.window_images:
            stacks = np.moveaxis(sliding_window_view(strips[:, 1:], s.frame_stack, axis=1), -1, 2)
            fields = fields | {"extras": fields["extras"] | {"obs_window": stacks}}
        return Draw(rows, pixels | fields)

    def draw(self) -> Draw:
        self.peek()
        self.pool.wait()
        self._decoding, self._wants_pixels = 0, False
        self.served += 1
        return self.draws.popleft()

    def peek(self, ahead: int = 0) -> Draw:
        if ahead == len(self.draws):
            # Draws are cheaper together, but a change of the contents wastes them. So make half as many as
            # are likely to be used, going by those since the last change and those before it.
            count = min(max(self._drawn, self._drawn_before - self._drawn, 2) // 2, _MAX_DRAWS_AT_ONCE)
            first = self.served + ahead
            self.draws.extend(self._sampler.draw(range(first, first + count)))
            self._drawn += count
        return self.draws[ahead]

    def can_sample(self) -> bool:
        if not (self.draws or self._found_nothing):
            try:
                self.peek()
            except NothingToSampleError:
                self._found_nothing = True
        return bool(self.draws)

    def prefetch(self) -> None:
        if self._slot_count > 1 and self._wants_pixels and not self._decoding and self.can_sample():
            self._start_decoding()

    def discard_prefetch(self) -> None:
        """Call before the contents or the priorities change, which makes the draws stale."""
        self.pool.wait()
        self._drawn_before = self._drawn - len(self.draws)
        self.draws.clear()
        self._decoding, self._drawn, self._found_nothing = 0, 0, False

    def _start_decoding(self) -> None:
        draw, slot = self.peek(self._decoding), (self._slot + self._decoding) % self._slot_count
        sources = self._store.ring.locate(draw.rows.reshape(-1))
        for name, values in zip(SOURCES, sources, strict=True):
            self.slots[name][slot, : len(values)] = values
        self.pool.start_filling(slot, draw.rows.size)
        self._decoding += 1
