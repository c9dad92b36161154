"""What Python sees: `device="cuda"` is taken, and a tensor on the card says that it is there."""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.pretend_card import memory
from tests.pretend_card.kernels import tensors_in
from tests.pretend_card.memory import block_of
from tests.pretend_card.state import CPU, CUDA, thread

_PROPERTIES_ON_CARD = {"device": CUDA, "is_cuda": True, "is_cpu": False}


class Tensors(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        is_on_card = bool(args and block_of(args[0]))
        if name == "__get__" and is_on_card:
            value = _PROPERTIES_ON_CARD.get(getattr(function.__self__, "__name__", ""))
            return function(*args) if value is None else value
        if name in ("__get__", "device", "_parse_to"):
            return function(*args, **kwargs)
        if replacement := _METHODS.get(function) or (is_on_card and _METHODS_ON_CARD.get(function)):
            return replacement(*args, **kwargs)
        pins = kwargs.pop("pin_memory", False)
        result = _call(function, args, kwargs)
        return memory.pin(result) if pins else result


def _call(function, args, kwargs):
    if kwargs.get("device") is None:
        # Tensors that torch makes inside the call, such as a backward pass's, go beside its arguments.
        on_card = any(map(block_of, tensors_in(*args, *kwargs.values()))) or None
    else:
        on_card = _is_cuda(kwargs["device"])
        if on_card and function in (torch.tensor, torch.as_tensor, torch.asarray):
            del kwargs["device"]
            return _to(function(*args, **kwargs), CUDA)
        if on_card:
            kwargs["device"] = CPU
    with _new_tensors_on_card(on_card):
        return function(*args, **kwargs)


@contextmanager
def _new_tensors_on_card(on_card):
    outer, thread.new_tensors_on_card = thread.new_tensors_on_card, on_card
    try:
        yield
    finally:
        thread.new_tensors_on_card = outer


def _is_cuda(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return device.type == "cuda"


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        args = (CUDA if block_of(args[0]) else args[0].device, args[0].dtype, *args[1:])
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    was_on_card = block_of(tensor) is not None
    on_card = was_on_card if device is None else _is_cuda(device)
    if device is not None and device.type == "meta":
        return (
            torch.empty_like(tensor, dtype=dtype, device=device) if was_on_card else tensor.to(device, dtype)
        )
    with _new_tensors_on_card(on_card):
        return tensor.to(
            device=tensor.device if device is None else CPU,
            dtype=dtype,
            non_blocking=non_blocking,
            copy=copy or on_card != was_on_card,
            memory_format=memory_format or torch.preserve_format,
        )


def _refuse_numpy(tensor, *args, force=False, **kwargs):
    if not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    return _to(tensor.detach(), CPU).numpy()


def _deep_copy(tensor, memo):
    return memo.setdefault(id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad))


_METHODS = {
    Tensor.to: _to,
    Tensor.cpu: lambda tensor, **options: _to(tensor, CPU, **options),
    Tensor.cuda: lambda tensor, device=CUDA, **options: _to(tensor, device, **options),
    Tensor.pin_memory: lambda tensor: memory.pin(tensor.clone()),
    Tensor.is_pinned: memory.is_pinned,
}
_METHODS_ON_CARD = {
    Tensor.numpy: _refuse_numpy,
    Tensor.__array__: _refuse_numpy,
    Tensor.tolist: lambda tensor: _to(tensor.detach(), CPU).tolist(),
    Tensor.__deepcopy__: _deep_copy,
}
