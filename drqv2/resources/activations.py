"""The memory that an update takes for its batch and its activations."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

_KERNEL_BYTES = 40_000_000  # loaded on first use
_BYTES_PER_PIXEL = 22.4  # of the default encoder, for each number in an observation
_IMAGES = 2  # batch normalisation refuses one


def activation_bytes(agent: Any, obs_shape: Sequence[int], batch_size: int, hidden_dim: int) -> int:
    """Bytes beyond the weights, gradients and Adam's state. The agent's encoder is run once to count its own.

    The other terms are fitted to CPU updates at batches of 8 to 512. They include the batch's copies, and the
    gaps that the allocator leaves.
    """
    encoder = _BYTES_PER_PIXEL * math.prod(obs_shape)
    with suppress(Exception):  # an agent need have no encoder, or may give it something other than images
        encoder = _encoder_bytes(agent.encoder, obs_shape)
    images = getattr(agent, "encoder_passes", 1) * (11 * math.prod(obs_shape) + encoder)
    return round(_KERNEL_BYTES + batch_size * (images + 24 * hidden_dim))


def _encoder_bytes(encoder: nn.Module, obs_shape: Sequence[int]) -> float:
    """For one image: what is kept for the backward pass, and the largest layer's input and output."""
    if any(weight.is_meta for weight in encoder.parameters()):
        encoder = copy.deepcopy(encoder).to_empty(device="cpu")
    kept: dict[int, int] = {}  # bytes by address, because layers share tensors
    outputs = [0]

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    for layer in encoder.modules():
        layer.register_forward_hook(lambda _layer, _inputs, out: outputs.append(getattr(out, "nbytes", 0)))
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        encoder(torch.zeros(_IMAGES, *obs_shape))
    for weight in (*encoder.parameters(), *encoder.buffers()):
        kept.pop(weight.untyped_storage().data_ptr(), None)
    return (max(sum(kept.values()), *outputs) + 2 * max(outputs)) / _IMAGES
