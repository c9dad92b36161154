"""Every operator passes through here, a backward pass's too. Those on the card's tensors are kernels."""

import functools
from contextlib import contextmanager

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.pretend_card import memory
from tests.pretend_card.memory import block_of, storage_of
from tests.pretend_card.state import card, current_stream, lock, thread
from tests.pretend_card.streams import host_waits_for

aten = torch.ops.aten

_TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# These are allocations, memsets and memcpys, after which torch does not call cudaGetLastError.
_ALLOCATE_ONLY = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
_LAUNCH_NOTHING = _ALLOCATE_ONLY | {aten.zeros, aten.zeros_like, aten.zero_, aten.copy_, aten.clone}


class Kernels(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or every process would take seconds to import the compiler

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with lock, torch._C.DisableTorchFunction():
            return _dispatch(operator, args, kwargs or {})


def _dispatch(operator, args, kwargs):
    if operator.namespace != "aten" or operator.is_view or Tag.inplace_view in operator.tags:
        return operator(*args, **kwargs)
    inputs = tensors_in(*args, *kwargs.values())
    reads_card = runs_on_card = any(map(block_of, inputs))
    if _takes_device(operator) and thread.new_tensors_on_card is not None:
        runs_on_card = thread.new_tensors_on_card

    if operator is aten._to_copy.default and runs_on_card != reads_card:
        return _moved(*args, to_card=runs_on_card, **kwargs)
    if operator is aten.copy_.default and runs_on_card and not all(map(block_of, inputs)):
        return memory.copy_between_devices(*inputs, non_blocking=any(args[2:]))
    if not runs_on_card:
        return operator(*args, **kwargs)
    if runs_on_card == reads_card:  # otherwise it is like `zeros_like(cpu_tensor, device="cuda")`
        _check_devices(operator, args, kwargs, inputs)
    if graph := current_stream().graph:
        return graph.capture(operator, args, kwargs)
    return launch(operator, args, kwargs)


def launch(operator, args, kwargs):
    """Run one kernel on the current stream, and put its outputs on the card."""
    if thread.last_error and operator.overloadpacket not in _LAUNCH_NOTHING:
        error, thread.last_error = thread.last_error, None
        raise RuntimeError(f"CUDA error: {error}, left by an earlier call")
    reads = filter(None, map(block_of, tensors_in(*args, *kwargs.values())))
    memory.enqueue(reads, writes=map(block_of, written(operator, args, kwargs)))
    if _host_needs_result(operator, args):
        host_waits_for(current_stream().clock)
    outputs = run(operator, args, kwargs)
    new = [memory.allocate(storage_of(each)).block for each in tensors_in(outputs) if not block_of(each)]
    if operator.overloadpacket not in _ALLOCATE_ONLY:
        memory.enqueue(writes=new)
    return outputs


def run(operator, args, kwargs):
    if Tag.nondeterministic_seeded not in operator.tags:
        return operator(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    with _cards_generator():
        return operator(*args, **kwargs)


def seed(number):
    card.random_state = torch.Generator().manual_seed(number ^ 0xCA4D).get_state()  # unlike the CPU's draws


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


@contextmanager
def _cards_generator():
    generator = torch.default_generator
    cpu_state = generator.get_state()
    generator.set_state(card.random_state)
    try:
        yield
    finally:
        card.random_state = generator.get_state()
        generator.set_state(cpu_state)


def _moved(source, to_card, non_blocking=False, **options):
    target = torch.empty_like(source, **options)
    if to_card:
        memory.allocate(storage_of(target))
    elif non_blocking:
        memory.pin(target)
    return memory.copy_between_devices(target, source, non_blocking)


def _check_devices(operator, args, kwargs, inputs):
    """A kernel takes a CPU tensor only as a number to read, or as indices."""
    if operator.overloadpacket in _TAKE_CPU_INDICES:
        inputs = tensors_in(args[0], *args[2:])
    must_be_on_card = [each for each in inputs if each.dim()] + written(operator, args, kwargs)
    if not all(map(block_of, must_be_on_card)):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({operator})"
        )


def _host_needs_result(operator, args):
    if operator.overloadpacket is aten.index:  # a mask decides the shape, and CPU indices are copied
        return any(each.dtype == torch.bool or not block_of(each) for each in tensors_in(args[1]))
    return Tag.data_dependent_output in operator.tags or Tag.dynamic_output_shape in operator.tags


def written(operator, args, kwargs):
    places = _written_arguments(operator)
    return tensors_in(*(args[index] if index < len(args) else kwargs.get(name) for index, name in places))


@functools.cache
def _written_arguments(operator):
    arguments = enumerate(operator._schema.arguments)
    return [(index, each.name) for index, each in arguments if each.alias_info and each.alias_info.is_write]


@functools.cache
def _takes_device(operator):
    return any(each.name == "device" for each in operator._schema.arguments)
