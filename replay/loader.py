"""Batches in order, with the next one decoded while the last is in use."""

from contextlib import suppress

from replay.layout import Layout
from replay.pool import Pool
from replay.region import Region
from replay.ring import Ring
from replay.sampling import Batch, Draw, NothingToSampleError, Sampler


class Loader:
    def __init__(self, layout: Layout, ring: Ring, slots: Region, pool: Pool) -> None:
        s = layout.settings
        self._ring, self._pool, self._sampler = ring, pool, Sampler(s, ring)
        self._slots, self._slot_count = slots.arrays, layout.slots
        self._pixel_shape = (2, s.batch_size, s.frame_stack, *s.frame_shape)
        self._under_way: Draw | None = None
        self._slot = 0  # where the next batch goes
        self.served = 0

    def next(self) -> Batch:
        draw = self._under_way or self._start()
        self._pool.wait()
        obs, next_obs = self._slots["frames"][self._slot].reshape(self._pixel_shape)
        self._under_way = None
        self._slot = (self._slot + 1) % self._slot_count
        self.served += 1
        self.prefetch()
        return Batch(obs=obs, next_obs=next_obs, **draw.fields)

    def prefetch(self) -> None:
        if self._slot_count > 1 and self.served:
            with suppress(NothingToSampleError):  # said when the batch is asked for
                self._start()

    def discard_prefetch(self) -> None:
        """Call before the contents change: they must not be read meanwhile, and the draw is out of date."""
        self._under_way = None
        self._pool.wait()

    def _start(self) -> Draw:
        self._pool.wait()
        draw = self._sampler.draw(self.served)
        sources = self._ring.locate(draw.frame_rows.reshape(-1))
        for name, values in zip(("offset", "size", "reference"), sources, strict=True):
            self._slots[name][self._slot] = values
        self._pool.start_filling(self._slot)
        self._under_way = draw
        return draw
