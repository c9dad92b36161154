"""The card's memory and its caching allocator, pinned host memory, and copies between the two.

A tensor is on the card if its storage has a `block`, so its views are there too.
"""

import math
from collections import Counter
from contextlib import contextmanager

import torch

from tests.pretend_card.state import Hazard, card, current_stream, thread
from tests.pretend_card.streams import droppable, host_waits_for

_INVALID_VALUE, _ALREADY_REGISTERED, _NOT_REGISTERED = 1, 712, 713  # from cudaError_t


@contextmanager
def unobserved():
    """Inside, torch is plain torch on a CPU."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


class Block:
    """One allocation on the card.

    When it is freed, torch's allocator may hand it straight to the next allocation on the stream that made
    it. It holds the block back only for streams that were named with `record_stream`.
    """

    def __init__(self, size):
        self.size, self.stream, self.card = size, current_stream(), card
        self.last_write, self.uses, self.recorded_streams = {}, Counter(), {self.stream}
        self.is_in_graph_pool = self.stream.is_capturing()
        card.used += size
        card.reserved = max(card.reserved, card.used)

    def use(self, stream, number, writes):
        if not stream.follows(self.uses if writes else self.last_write):
            action = "writes to" if writes else "reads"
            raise Hazard(f"a stream {action} memory without waiting for another stream's work on it")
        self.uses[stream] = number
        if writes:
            self.last_write = {stream: number}

    def __del__(self):
        self.card.used -= self.size
        if not self.is_in_graph_pool:
            for stream in self.uses.keys() - self.recorded_streams:
                self.stream.freed_uses[stream] = max(self.stream.freed_uses[stream], self.uses[stream])


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout is torch.strided else None


def block_of(tensor):
    """None for anything but a tensor on the card."""
    return getattr(storage_of(tensor), "block", None) if isinstance(tensor, torch.Tensor) else None


def allocate(storage):
    """Count a new storage as the card's."""
    stream = current_stream()
    if card.used + storage.nbytes() > card.size:
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {storage.nbytes():,} bytes.")
    if not stream.follows(dict(stream.freed_uses)):
        stream.freed_uses.clear()
        raise Hazard("the allocator may reuse memory that another stream still uses; call record_stream")
    storage.block, card.is_initialized = Block(storage.nbytes()), True
    return storage


def enqueue(reads=(), writes=()):
    """Put work on the current stream that uses these blocks. Returns its number."""
    stream = current_stream()
    number = stream.enqueue()
    for block in reads:
        block.use(stream, number, writes=False)
    for block in writes:
        block.use(stream, number, writes=True)
    return number


@droppable
def record_stream(tensor, stream):
    block_of(tensor).recorded_streams.add(stream)


def spoil(tensor):
    """Fill a tensor whose values have not been computed yet."""
    tensor.fill_(math.nan if tensor.is_floating_point() else 99)


def pin(tensor):
    if not card.can_pin:
        raise RuntimeError("CUDA error: out of memory")
    storage_of(tensor).is_page_locked = True
    return tensor


def is_pinned(tensor):
    is_registered = any(tensor.data_ptr() in addresses for addresses in card.registered.values())
    return is_registered or getattr(storage_of(tensor), "is_page_locked", False)


class Runtime:
    """`torch.cuda.cudart()`. A call that fails leaves its error for the thread's next kernel to raise."""

    def cudaHostRegister(self, address, size, flags):
        if not card.can_pin or address in card.registered:
            return self._fail(_ALREADY_REGISTERED if card.can_pin else _INVALID_VALUE)
        card.registered[address] = range(address, address + size)
        return 0

    def cudaHostUnregister(self, address):
        if (addresses := card.registered.pop(address, None)) is None:
            return self._fail(_NOT_REGISTERED)
        if any(copy.host.data_ptr() in addresses for copy in card.copies_in_flight):
            raise Hazard("host memory is unpinned while a copy of it is in flight")
        return 0

    def _fail(self, error):
        thread.last_error = error
        return error


class CopyInFlight:
    """A copy to or from pinned memory, which a real card makes at any time until the host waits for it."""

    def __init__(self, host, values, number, is_upload):
        self.host, self.values, self.is_upload = host, values, is_upload
        self.stream, self.number = current_stream(), number

    def finish(self):
        with unobserved():
            if not self.is_upload:
                self.host.copy_(self.values)
            elif not _bytes(self.host).equal(_bytes(self.values)):
                raise Hazard("pinned memory changed before its copy to the card was known to have finished")


def copy_between_devices(target, source, non_blocking):
    if current_stream().is_capturing():
        raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")
    is_upload = block_of(target) is not None
    host = source if is_upload else target
    number = enqueue(writes=[block_of(target)]) if is_upload else enqueue(reads=[block_of(source)])
    if not (non_blocking and (is_upload or is_pinned(host))):
        host_waits_for(current_stream().clock)
    target.copy_(source)
    # An upload from memory that is not pinned takes the values before it returns.
    if non_blocking and is_pinned(host):
        card.copies_in_flight.append(CopyInFlight(host, host.clone(), number, is_upload))
        if not is_upload:
            spoil(host)
    return target


def _bytes(tensor):
    return tensor.reshape(-1).contiguous().view(torch.uint8)
