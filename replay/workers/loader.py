"""Batches in order, with the next one decoded while the last is in use."""

from collections import deque
from contextlib import suppress

from replay.core.layout import Layout
from replay.core.ring import Ring
from replay.core.sampling import Batch, Draw, NothingToSampleError, Sampler
from replay.system.region import Region
from replay.workers.pool import Pool

_MOST_DRAWS_AT_ONCE = 16


class Loader:
    def __init__(self, layout: Layout, ring: Ring, slots: Region, pool: Pool) -> None:
        s = layout.settings
        self._ring, self._pool, self._sampler = ring, pool, Sampler(s, ring)
        self._slots, self._slot_count = slots.arrays, layout.slots
        self._pixel_shape = (2, s.batch_size, s.frame_stack, *s.frame_shape)
        self._under_way: deque[Draw] = deque()
        self._drawn: deque[Draw] = deque()  # those that come after them
        self._started = 0  # since the contents last changed
        self._slot = 0  # where the next batch goes
        self.served = 0

    def next(self) -> Batch:
        # The last batch's slot is free from here on. Asking for it before waiting keeps the workers busy.
        while len(self._under_way) < self._slot_count:
            self._start()
        self._pool.wait(all_but=self._slot_count - 1)
        obs, next_obs = self._slots["frames"][self._slot].reshape(self._pixel_shape)
        self._slot = (self._slot + 1) % self._slot_count
        self.served += 1
        return Batch(obs=obs, next_obs=next_obs, **self._under_way.popleft().fields)

    def prefetch(self) -> None:
        if self._slot_count > 1 and self.served and not self._under_way:
            with suppress(NothingToSampleError):  # said when the batch is asked for
                self._start()

    def discard_prefetch(self) -> None:
        """Call before the contents change: they must not be read meanwhile, and the draw is out of date."""
        self._pool.wait()
        self._under_way.clear()
        self._drawn.clear()
        self._started = 0

    def _start(self) -> None:
        ahead = len(self._under_way)
        if not self._drawn:
            # A draw costs mostly cache misses, which several share. The count grows while the contents stand.
            count = min(max(self._started // 2, 1), _MOST_DRAWS_AT_ONCE)
            self._drawn.extend(self._sampler.draw(self.served + ahead + i) for i in range(count))
        draw, slot = self._drawn.popleft(), (self._slot + ahead) % self._slot_count
        self._started += 1
        sources = self._ring.locate(draw.frame_rows.reshape(-1))
        for name, values in zip(("offset", "size", "reference"), sources, strict=True):
            self._slots[name][slot] = values
        self._pool.start_filling(slot)
        self._under_way.append(draw)
