"""From the replay's batch slots to tensors on the agent's device."""

import numpy as np
import torch

from drqv2.agent import Batch, stack_channels
from drqv2.errors import UserError
from replay import ReplayBuffer


class Feeder:
    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer

    def next(self) -> Batch:
        batch = self._buffer.sample()
        obs, action, reward, discount, next_obs, *extras = self._to_device([*batch, *batch.extras.values()])
        named = dict(zip(batch.extras, extras, strict=True))
        return Batch(stack_channels(obs), action, reward, discount, stack_channels(next_obs), named)

    def close(self) -> None:
        pass

    def _to_device(self, arrays: list[np.ndarray]) -> list[torch.Tensor]:
        return [torch.from_numpy(array) for array in arrays]


class CudaFeeder(Feeder):
    """Copies straight from the slots, which it pins, on a stream that overlaps the previous update."""

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        super().__init__(buffer)
        self._device, self._slots = device, buffer.batch_slots
        self._stream, self._copied = torch.cuda.Stream(device), torch.cuda.Event()
        if error := int(torch.cuda.cudart().cudaHostRegister(self._slots.ctypes.data, self._slots.nbytes, 0)):
            raise UserError(
                f"CUDA cannot pin the batch slots ({self._slots.nbytes / 1e6:.0f} MB): error {error}"
            )

    def next(self) -> Batch:
        self._copied.synchronize()  # sampling hands the previous slot back to the workers
        return super().next()

    def close(self) -> None:
        self._copied.synchronize()
        torch.cuda.cudart().cudaHostUnregister(self._slots.ctypes.data)

    def _to_device(self, arrays: list[np.ndarray]) -> list[torch.Tensor]:
        compute = torch.cuda.current_stream(self._device)
        pinned = [
            tensor if np.may_share_memory(array, self._slots) else tensor.pin_memory()
            for array, tensor in zip(arrays, super()._to_device(arrays), strict=True)
        ]
        with torch.cuda.stream(self._stream):
            tensors = [tensor.to(self._device, non_blocking=True) for tensor in pinned]
        self._copied.record(self._stream)
        compute.wait_event(self._copied)
        for tensor in tensors:
            tensor.record_stream(compute)  # or the allocator could reuse it while the update still reads it
        return tensors


def make_feeder(buffer: ReplayBuffer, device: torch.device) -> Feeder:
    return CudaFeeder(buffer, device) if device.type == "cuda" else Feeder(buffer)
