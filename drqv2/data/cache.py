"""A raw copy of the replay's images on the agent's device."""

import math

import numpy as np
import torch
from torch import Tensor

from replay import Layout, ReplayBuffer
from replay.system.limits import memory_limit

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
_ROWS_PER_FILL = 4096  # signals are handled between two fills
_BYTES_PER_UPLOAD = 4_000_000


def cache_bytes(layout: Layout) -> int:
    """Bytes that the cache takes on the device: every row's image, and room to gather a batch."""
    return (layout.rows + layout.settings.batch_frames) * layout.settings.frame_bytes


class ImageCache:
    """Holds the image of the buffer's row `r` at index `r % rows`. Each is decoded once, after it has joined.

    Evicted rows need no work: they are never drawn, and later rows overwrite them.
    Raises `MemoryError` or `torch.OutOfMemoryError` if the device has no room.
    """

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        layout, s = buffer.layout, buffer.settings
        if device.type == "cuda":
            torch.cuda.empty_cache()  # or torch would keep the memory of a smaller cache beside this one
        elif cache_bytes(layout) > (limit := memory_limit()).available - limit.margin:
            raise MemoryError(f"{limit.source} has {limit.available / 1e9:.3g} GB available")
        self._buffer, self.rows = buffer, layout.rows
        memory = torch.empty(cache_bytes(layout), dtype=torch.uint8, device=device).view(-1, s.frame_bytes)
        for part in memory.split(_ROWS_PER_FILL):
            part.zero_()  # on a CPU this takes the pages now, so memory stays flat
        self._images = memory[: self.rows]
        self._batch = memory[self.rows :].view(-1, *s.frame_shape)
        # A CUDA gather moves one element per thread, so wide elements make it faster.
        words = memory.view(_WORDS[math.gcd(s.frame_bytes, 8)])
        self._image_words, self._batch_words = words[: self.rows], words[self.rows :]
        self._end_row = 0  # held rows before this one are on the device
        self.catch_up()

    def catch_up(self) -> None:
        """Decode and upload the rows that have joined the buffer since the last call."""
        held, most = self._buffer.held_rows, max(1, _BYTES_PER_UPLOAD // self._images.shape[1])
        self._end_row = max(self._end_row, held.start)
        while self._end_row < held.stop:
            start = self._end_row % self.rows
            count = min(most, held.stop - self._end_row, self.rows - start)
            images = self._buffer.images(np.arange(self._end_row, self._end_row + count))
            self._images[start : start + count].copy_(torch.from_numpy(images).view(count, -1))
            self._end_row += count

    def indices(self, rows: np.ndarray) -> np.ndarray:
        """Where the images of these rows are, as the flat array that `gather` takes."""
        return rows.reshape(-1) % self.rows

    def gather(self, indices: Tensor) -> Tensor:
        """A batch's frames, valid until the next call. All of the work in here is the device's."""
        torch.index_select(self._image_words, 0, indices, out=self._batch_words[: len(indices)])
        return self._batch[: len(indices)]
