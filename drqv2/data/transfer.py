"""Copies from the host to the agent's device that do not make the host wait for the device."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

log = logging.getLogger(__name__)

_ALIGNMENT = 64


def host_tensor(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Host memory for copies to or from `device`: pinned if CUDA allows it, and otherwise only slower."""
    if device.type == "cuda":
        with suppress(RuntimeError):
            # torch's pinned allocator reuses a block only after the copies from it have finished.
            return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)
    return torch.empty(size, dtype=dtype, device="cpu")


def send_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Copy small dense arrays to the device in one transfer. Each keeps its dtype, shape and strides."""
    *offsets, size = accumulate((-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays), initial=0)
    host = host_tensor(size, torch.uint8, device)
    memory = host.numpy()
    for array, offset in zip(arrays, offsets, strict=True):
        np.ndarray(array.shape, array.dtype, memory, offset, array.strides)[...] = array
    sent = host.to(device, non_blocking=True)
    likes = map(torch.from_numpy, arrays)
    return [
        sent.view(like.dtype).as_strided(like.shape, like.stride(), offset // like.itemsize)
        for like, offset in zip(likes, offsets, strict=True)
    ]


class PinnedSlots:
    """Copies decoded images straight from the buffer's batch slots, on a stream beside the last update.

    If CUDA cannot pin the slots, the same copies go through its own staging memory, and the host waits.
    """

    def __init__(self, slots: np.ndarray, device: torch.device) -> None:
        self._slots, self._device = slots, device
        self._stream, self._copied = torch.cuda.Stream(device), torch.cuda.Event()
        error = int(torch.cuda.cudart().cudaHostRegister(slots.ctypes.data, slots.nbytes, 0))
        self._is_pinned = not error
        if error:
            # CUDA keeps the error for the next kernel to raise, and torch has no call that clears it.
            with suppress(RuntimeError):
                torch.ones(1, device=device)
            log.warning(f"CUDA cannot pin the batch slots (error {error}), so their copies will be slower")

    def wait(self) -> None:
        """Wait for the last copy. Call it before sampling, which gives that slot back to the workers."""
        self._copied.synchronize()

    def send(self, images: Tensor) -> Tensor:
        compute = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._stream):
            sent = images.to(self._device, non_blocking=True)
        self._copied.record(self._stream)
        compute.wait_event(self._copied)
        sent.record_stream(compute)  # or the allocator could reuse it while the update still reads it
        return sent

    def close(self) -> None:
        self.wait()
        if self._is_pinned:
            torch.cuda.cudart().cudaHostUnregister(self._slots.ctypes.data)
