"""A raw copy of the replay's images on the agent's device."""

import math

import numpy as np
import torch
from torch import Tensor

from drqv2.agent import stack_channels
from replay import Layout, ReplayBuffer
from replay.system.limits import memory_limit

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
_ROWS_PER_FILL = 4096  # signals are handled between two fills


def cache_bytes(layout: Layout) -> int:
    """Bytes that the cache takes on the device: every row's image, and room to gather a batch."""
    s = layout.settings
    return (layout.rows + 2 * s.batch_size * s.frame_stack) * s.frame_bytes


class ImageCache:
    """Holds the image of the buffer's row `r` at index `r % layout.rows`.

    Evicted rows need no work: they are never drawn, and later rows overwrite them.
    Raises `MemoryError` or `torch.OutOfMemoryError` if the device has no room.
    """

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        layout, s = buffer.layout, buffer.settings
        if device.type == "cpu" and cache_bytes(layout) > (limit := memory_limit()).available:
            raise MemoryError(f"{limit.source} has {limit.available / 1e9:.3g} GB available")
        self._buffer = buffer
        memory = torch.empty(cache_bytes(layout), dtype=torch.uint8, device=device).view(-1, s.frame_bytes)
        for part in memory.split(_ROWS_PER_FILL):
            part.zero_()  # on a CPU this takes the pages now, so memory stays flat
        self._images = memory[: layout.rows]
        self._stacks = memory[layout.rows :].view(2, s.batch_size, s.frame_stack, *s.frame_shape)
        # A CUDA gather moves one element per thread, so wide elements make it faster.
        words = memory.view(_WORDS[math.gcd(s.frame_bytes, 8)])
        self._image_words, self._stack_words = words[: layout.rows], words[layout.rows :]
        self._open_images = np.ones((layout.open_rows, *s.frame_shape), np.uint8)
        self._open_count = 0
        self._end_row = 0  # held rows before this one are on the device
        self.catch_up()

    def start_episode(self, image: np.ndarray) -> None:
        self.catch_up()
        self._open_images[0], self._open_count = image, 1

    def add(self, image: np.ndarray, joined: range) -> None:
        """Keep an image that the buffer has just taken, and upload the rows that `joined` it in that call."""
        self._open_images[self._open_count] = image
        self._open_count += 1
        if joined:
            if joined.start == self._end_row:  # otherwise `catch_up` takes them with the rows before
                self._upload(self._open_images[: self._open_count])
            self._open_count = 0

    def catch_up(self) -> None:
        """Decode and upload the held rows that did not come through `add`, such as restored ones."""
        held, step = self._buffer.held_rows, len(self._open_images)
        self._end_row = max(self._end_row, held.start)
        while self._end_row < held.stop:
            self._upload(self._buffer.images(range(self._end_row, min(self._end_row + step, held.stop))))

    def indices(self, rows: np.ndarray) -> np.ndarray:
        """Where the images of these rows are, as the flat array that `gather` takes."""
        self.catch_up()
        return rows.reshape(-1) % len(self._images)

    def gather(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's `obs` and `next_obs`. All of the work in here is the device's."""
        torch.index_select(self._image_words, 0, indices, out=self._stack_words)
        return stack_channels(self._stacks[0]), stack_channels(self._stacks[1])

    def _upload(self, images: np.ndarray) -> None:
        source = torch.from_numpy(images).view(len(images), -1)
        start = self._end_row % len(self._images)
        before_wrap = min(len(source), len(self._images) - start)
        # These copies block, once an episode, so the source may be reused at once.
        self._images[start : start + before_wrap].copy_(source[:before_wrap])
        self._images[: len(source) - before_wrap].copy_(source[before_wrap:])
        self._end_row += len(source)
