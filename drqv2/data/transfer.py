"""Copies from the host to the agent's device that do not make the host wait for the device."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from drqv2.errors import UserError

_ALIGNMENT = 64


def send_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Copy small dense arrays to the device in one transfer. Each keeps its dtype, shape and strides."""
    *offsets, size = accumulate((-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays), initial=0)
    # torch's pinned allocator reuses a block only after the copies from it have finished.
    host = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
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
    """Copies decoded images straight from the buffer's batch slots, on a stream beside the last update."""

    def __init__(self, slots: np.ndarray, device: torch.device) -> None:
        self._slots, self._device = slots, device
        self._stream, self._copied = torch.cuda.Stream(device), torch.cuda.Event()
        if error := int(torch.cuda.cudart().cudaHostRegister(slots.ctypes.data, slots.nbytes, 0)):
            raise UserError(f"CUDA cannot pin the batch slots ({slots.nbytes / 1e6:.0f} MB): error {error}")

    def wait(self) -> None:
        """Wait for the last copy. Call it before sampling, which gives that slot back to the workers."""
        self._copied.synchronize()

    def send(self, images: Sequence[Tensor]) -> list[Tensor]:
        compute = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._stream):
            sent = [tensor.to(self._device, non_blocking=True) for tensor in images]
        self._copied.record(self._stream)
        compute.wait_event(self._copied)
        for tensor in sent:
            tensor.record_stream(compute)  # or the allocator could reuse it while the update still reads it
        return sent

    def close(self) -> None:
        self.wait()
        torch.cuda.cudart().cudaHostUnregister(self._slots.ctypes.data)
