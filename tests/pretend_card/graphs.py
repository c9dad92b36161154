"""CUDA graphs. A replay repeats the captured kernels on the same addresses, and runs none of the Python."""

import weakref
from contextlib import contextmanager

import torch
from torch import Tensor

from tests.pretend_card import kernels, memory
from tests.pretend_card.kernels import tensors_in
from tests.pretend_card.memory import block_of, storage_of, unobserved
from tests.pretend_card.state import Hazard, card, lock
from tests.pretend_card.streams import Stream, use_stream, wait_for_all_streams


class Address:
    """Where a tensor was at capture. It does not keep the memory allocated."""

    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(storage_of(tensor)), tensor.dtype
        self.place = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self.storage()) is None:
            raise Hazard("a graph uses memory that has been freed since its capture")
        return torch.empty(0, dtype=self.dtype, device="cpu").set_(storage, *self.place)


class CUDAGraph:
    def __init__(self):
        self._kernels = []
        self._pool = []  # what was allocated during the capture lives as long as the graph
        self._contents_before = {}  # of all other memory that the capture used, by block
        self._reads, self._writes = weakref.WeakSet(), weakref.WeakSet()

    def capture(self, operator, args, kwargs):
        """Record a kernel. It is run too, to find its outputs' shapes, and `end_capture` undoes that."""
        for tensor in tensors_in(*args, *kwargs.values()):
            if (block := block_of(tensor)) and block not in self._reads:
                self._reads.add(block)
                self._contents_before[block] = weakref.ref(storage_of(tensor)), storage_of(tensor).clone()
        arguments = _mapped(_as_captured, Tensor, (args, kwargs))
        outputs = kernels.launch(operator, args, kwargs)
        new = {
            index: each for index, each in enumerate(tensors_in(outputs)) if block_of(each) not in self._reads
        }
        self._pool += [each.detach() for each in new.values()]
        self._reads.update(map(block_of, new.values()))
        self._writes.update(map(block_of, [*new.values(), *kernels.written(operator, args, kwargs)]))
        self._kernels.append((operator, arguments, {index: Address(each) for index, each in new.items()}))
        return outputs

    def end_capture(self):
        """Leave memory as a real capture does, which runs no kernel."""
        with unobserved():
            for reference, contents in self._contents_before.values():
                if (storage := reference()) is not None:
                    storage.copy_(contents)
            for tensor in self._pool:
                memory.spoil(tensor)
        self._contents_before.clear()

    def replay(self):
        with lock, unobserved():
            memory.enqueue(self._reads, self._writes)
            for operator, arguments, addresses in self._kernels:
                outputs = tensors_in(kernels.run(operator, *_mapped(Address.tensor, Address, arguments)))
                for index, address in addresses.items():
                    address.tensor().copy_(outputs[index])


@contextmanager
def capturing(graph, pool=None, stream=None, capture_error_mode="global"):
    """`torch.cuda.graph`."""
    wait_for_all_streams()
    stream, random_state = stream or Stream(), card.random_state
    stream.graph = graph
    try:
        with use_stream(stream):
            yield
    finally:
        stream.graph, card.random_state = None, random_state
        stream.finished = stream.clock[stream]  # nothing was really queued
        graph.end_capture()


def _as_captured(tensor):
    # A kernel takes a 0-d CPU tensor by value, so the graph keeps the value that it had.
    return Address(tensor) if block_of(tensor) else tensor.detach().clone()


def _mapped(function, kind, value):
    """`value`, with `function` applied to each instance of `kind` in it."""
    if isinstance(value, dict):
        return {key: _mapped(function, kind, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, kind, item) for item in value)
    return function(value) if isinstance(value, kind) else value
