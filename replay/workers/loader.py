"""Batches in order, with the next one decoded while the last is in use."""

from collections import deque
from typing import Any

from replay.core.layout import Layout
from replay.core.sampling import Draw, NothingToSampleError, Sampler
from replay.core.store import Store
from replay.system.region import Region
from replay.workers.pool import Pool

_MAX_DRAWS_AT_ONCE = 16


class Loader:
    """Serves batch number `served` next, either decoded (`sample`) or as row numbers (`draw`)."""

    def __init__(self, layout: Layout, store: Store, slots: Region, pool: Pool) -> None:
        s = layout.settings
        self._ring, self._pool, self._sampler = store.ring, pool, Sampler(s, store.ring, store.priorities)
        # With priorities, the next batch is not known until this one's have been updated.
        self._in_flight = 1 if store.priorities else layout.slots
        self._slots, self._slot_count = slots.arrays, layout.slots
        self._pixel_shape = (2, s.batch_size, s.frame_stack, *s.frame_shape)
        self._draws: deque[Draw] = deque()  # of batches `served`, `served + 1` and so on
        self._decoding = 0  # how many of them have been given a slot
        self._drawn = 0  # since the contents last changed
        self._found_nothing = False  # likewise
        self._slot = 0  # where the next batch goes
        self._wants_pixels = False  # whether the last batch was decoded
        self.served = 0

    def sample(self) -> dict[str, Any]:
        """The fields of the next `Batch`."""
        # The last batch's slot is free from here on. Refilling it before waiting keeps the workers busy.
        while self._decoding < self._in_flight:
            self._start_decoding()
        self._pool.wait(all_but=self._in_flight - 1)
        obs, next_obs = self._slots["frames"][self._slot].reshape(self._pixel_shape)
        self._slot = (self._slot + 1) % self._slot_count
        self._decoding -= 1
        self._wants_pixels = True
        self.served += 1
        return {"obs": obs, "next_obs": next_obs, **self._draws.popleft().fields}

    def draw(self) -> Draw:
        self.peek()
        self._pool.wait()
        self._decoding, self._wants_pixels = 0, False
        self.served += 1
        return self._draws.popleft()

    def peek(self, ahead: int = 0) -> Draw:
        if ahead == len(self._draws):
            # Draws are cheaper together, but a change of the contents wastes them, so the count grows slowly.
            count = min(max(self._drawn // 2, 1), _MAX_DRAWS_AT_ONCE)
            first = self.served + ahead
            self._draws.extend(self._sampler.draw(range(first, first + count)))
            self._drawn += count
        return self._draws[ahead]

    def can_sample(self) -> bool:
        if not (self._draws or self._found_nothing):
            try:
                self.peek()
            except NothingToSampleError:
                self._found_nothing = True
        return bool(self._draws)

    def prefetch(self) -> None:
        if self._slot_count > 1 and self._wants_pixels and not self._decoding and self.can_sample():
            self._start_decoding()

    def discard_prefetch(self) -> None:
        """Call before the contents or the priorities change, which makes the draws stale."""
        self._pool.wait()
        self._draws.clear()
        self._decoding, self._drawn, self._found_nothing = 0, 0, False

    def _start_decoding(self) -> None:
        draw, slot = self.peek(self._decoding), (self._slot + self._decoding) % self._slot_count
        sources = self._ring.locate(draw.rows.reshape(-1))
        for name, values in zip(("offset", "size", "reference"), sources, strict=True):
            self._slots[name][slot] = values
        self._pool.start_filling(slot)
        self._decoding += 1
