"""One worker's share of the ring, and of the work of filling a batch."""

import mmap

import numpy as np

from replay.compression.codec import Decoder
from replay.core.layout import SOURCES
from replay.system.child import work_in_background
from replay.system.region import Region

_STRIPE_BYTES = 1 << 20


class Shard:
    """Every `count`-th stripe of the arena. Stripes are of bytes, so a worker maps only its own pages."""

    def __init__(self, arena: Region, slots: Region, decoder: Decoder, number: int, count: int) -> None:
        self._arena, self._slots, self._decoder = arena, slots.arrays, decoder
        self._number, self._count = number, count
        self._stripe = max(1, min(_STRIPE_BYTES, arena.arrays["arena"].size // (8 * count)))

    def map_pages(self) -> None:
        """Take the page faults now rather than while sampling."""
        self._slots["frames"].reshape(-1)[:: mmap.PAGESIZE].sum()
        if not self._arena.on_disk:
            arena = self._arena.arrays["arena"]
            for start in range(self._number * self._stripe, arena.size, self._count * self._stripe):
                arena[start : start + self._stripe : mmap.PAGESIZE].sum()

    def fill(self, slot: int, count: int, arena_size: int) -> None:
        """Decode those of the slot's first `count` frames that lie in this shard."""
        if arena_size != self._arena.arrays["arena"].size:  # the writer has resized it
            self._arena.map({"arena": ((arena_size,), np.dtype(np.uint8))})
            self.map_pages()
        offsets, sizes, references = (self._slots[name][slot, :count] for name in SOURCES)
        mine = None
        if self._count > 1:
            mine = np.flatnonzero(offsets // self._stripe % self._count == self._number)
            offsets, sizes, references = offsets[mine], sizes[mine], references[mine]
        if self._arena.on_disk:
            for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
                self._arena.will_need(offset, size)
        frames = self._slots["frames"][slot]
        self._decoder.decode(self._arena.arrays["arena"], offsets, sizes, references, frames, mine)


def worker_shard(arena: Region, slots: Region, references: Region, number: int, count: int) -> Shard:
    """Build the object that a worker process serves."""
    shard = Shard(arena, slots, Decoder(references), number, count)
    shard.map_pages()
    work_in_background()
    return shard
