"""The references that frames are compressed against, renewed as the policy changes what is seen."""

import numpy as np

from replay.core.layout import REFERENCE_SLOTS, Layout
from replay.core.ring import Ring
from replay.system.region import Region


class References:
    """Generations count from 1. Each has the slot `generation % REFERENCE_SLOTS` while any frame needs it."""

    def __init__(self, layout: Layout, storage: Region, ring: Ring) -> None:
        self._layout, self._ring = layout, ring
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
        since = max(self.renewed_at, self._ring.tail)
        rows = np.linspace(since, head - 1, min(self._layout.reference_frames, head - since))
        self[newest + 1] = self._ring.images(rows.astype(np.int64))
        self._renewed_before, self.renewed_at = self.renewed_at, head
        return newest + 1
