"""The references that frames are compressed against, renewed as the policy changes what is seen."""

import numpy as np

from replay.compression.codec import Decoder
from replay.core.layout import REFERENCE_SLOTS, Layout
from replay.core.ring import Ring
from replay.system.region import Region


class References:
    """Generations count from 1. Each has the slot `generation % REFERENCE_SLOTS` while any frame needs it."""

    def __init__(self, layout: Layout, storage: Region, ring: Ring, decoder: Decoder) -> None:
        self._layout, self._ring, self._decoder = layout, ring, decoder
        self._bytes = storage.arrays["references"]
        self._sizes = storage.arrays["reference_sizes"]
        self._generations = storage.arrays["reference_generations"]
        self._writes = storage.arrays["reference_writes"]
        self.renewed_at = 0  # the ring's head when the newest was made
        self._renewed_before = 0

    @property
    def newest(self) -> int:
        return int(self._generations.max())

    @property
    def held_renewed_at(self) -> int:
        """The `renewed_at` to save. A reference that no held frame uses is not saved, but made again."""
        in_use = self._ring.needs_reference(self.newest % REFERENCE_SLOTS)
        return self.renewed_at if in_use else self._renewed_before

    @property
    def used_bytes(self) -> int:
        return sum(int(size) for slot, size in enumerate(self._sizes) if self._ring.needs_reference(slot))

    def clear(self) -> None:
        self._generations[:] = self.renewed_at = self._renewed_before = 0

    def __contains__(self, generation: int) -> bool:
        return bool(self._generations[generation % REFERENCE_SLOTS] == generation)

    def __getitem__(self, generation: int) -> np.ndarray:
        slot = generation % REFERENCE_SLOTS
        return self._bytes[slot, : self._sizes[slot]]

    def __setitem__(self, generation: int, reference: np.ndarray) -> None:
        slot = generation % REFERENCE_SLOTS
        self._bytes[slot, : reference.size] = reference.reshape(-1)
        self._sizes[slot], self._generations[slot] = reference.size, generation
        self._writes[slot] += 1

    def renew(self) -> int:
        """Make a new reference if one is due, and return the newest generation."""
        newest, head = self.newest, self._ring.head
        # Often at first, when the reference has seen little; then four times per pass over the ring.
        interval = max(1, min(max(3 * self.renewed_at, 100), self._layout.settings.capacity // 4))
        if head < self.renewed_at + interval or self._ring.needs_reference((newest + 1) % REFERENCE_SLOTS):
            return newest
        self[newest + 1] = self._recent_frames(since=max(self.renewed_at, self._ring.tail))
        self._renewed_before, self.renewed_at = self.renewed_at, head
        return newest + 1

    def _recent_frames(self, since: int) -> np.ndarray:
        count = min(self._layout.reference_frames, self._ring.head - since)
        rows = np.linspace(since, self._ring.head - 1, count).astype(np.int64)
        frames = np.empty((count, self._layout.settings.frame_bytes), np.uint8)
        self._decoder.decode(self._ring.arena, *self._ring.locate(rows), frames)
        return frames
