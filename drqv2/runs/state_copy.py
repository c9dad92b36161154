"""A copy of nested state on the host, refreshed in place so that it costs no allocations."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from drqv2.errors import UserError


def tensors_in(state: Any) -> Iterator[torch.Tensor]:
    if isinstance(state, torch.Tensor):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for value in state.values() if isinstance(state, Mapping) else state:
            yield from tensors_in(value)


def state_bytes(state: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(state))


def copy_state(state: Any, reusing: Any = None) -> Any:
    """A deep copy on the CPU. Tensors of `reusing`, an earlier copy, are overwritten where they fit."""
    if isinstance(state, torch.Tensor):
        fits = isinstance(reusing, torch.Tensor) and (reusing.shape, reusing.dtype) == (
            state.shape,
            state.dtype,
        )
        return reusing.copy_(state.detach()) if fits else state.detach().to("cpu", copy=True)
    if isinstance(state, Mapping):
        earlier = reusing if isinstance(reusing, Mapping) else {}
        return {copy_state(key): copy_state(value, earlier.get(key)) for key, value in state.items()}
    if type(state) in (list, tuple, torch.Size):
        return type(state)(copy_state(value) for value in state)
    if state is None or type(state) in (bool, int, float, str, bytes):
        return state
    # It would be saved without complaint, and then refused by the safe loader when it is needed.
    raise UserError(f"a state_dict may hold only tensors and plain Python values, not {type(state)}")
