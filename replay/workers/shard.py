"""One worker's share of the ring, and of the work of filling a batch."""

import mmap

import numpy as np

from replay.compression.codec import Decoder
from replay.system.region import Region

DONE = b"\0"  # a worker's answer
_STRIPE_BYTES = 1 << 20


class Shard:
    """Every `count`-th stripe of the arena. Stripes are of bytes, so a worker maps only its own pages."""

    def __init__(self, storage: Region, slots: Region, decoder: Decoder, number: int, count: int) -> None:
        self._storage, self._slots, self._decoder = storage, slots.arrays, decoder
        self._number, self._count = number, count
        self._arena = storage.arrays["arena"]
        self._stripe = max(1, min(_STRIPE_BYTES, self._arena.size // (8 * count)))

    def map_pages(self) -> None:
        """Take the page faults now rather than while sampling."""
        self._slots["frames"].reshape(-1)[:: mmap.PAGESIZE].sum()
        if not self._storage.on_disk:
            for start in range(self._number * self._stripe, self._arena.size, self._count * self._stripe):
                self._arena[start : start + self._stripe : mmap.PAGESIZE].sum()

    def fill(self, slot: int) -> None:
        """Decode those of the slot's frames that lie in this shard."""
        offsets, sizes, references = (self._slots[name][slot] for name in ("offset", "size", "reference"))
        mine = None
        if self._count > 1:
            mine = np.flatnonzero(offsets // self._stripe % self._count == self._number)
            offsets, sizes, references = offsets[mine], sizes[mine], references[mine]
        if self._storage.on_disk:
            for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
                self._storage.will_need("arena", offset, size)
        self._decoder.decode(self._arena, offsets, sizes, references, self._slots["frames"][slot], mine)
