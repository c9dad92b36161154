"""Process-wide settings for torch and the allocator, and the memory that an update then keeps."""

import math
import os
from collections.abc import Sequence

import torch

from drqv2.resources.allocator import keep_freed_memory


def configure_torch(device: torch.device, threads: int, precision: str, deterministic: bool) -> None:
    """Call once, before the first tensor is put on the device."""
    torch.set_num_threads(threads)
    # By default cuDNN uses TF32 on the cards that have it, so fp32 would differ from card to card.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision in ("tf32", "bf16")
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():  # the setter imports the compiler
        torch.use_deterministic_algorithms(deterministic)
    if device.type == "cpu":
        keep_freed_memory()


def activation_bytes(obs_shape: Sequence[int], batch_size: int, hidden_dim: int = 1024) -> int:
    """Host memory that CPU updates keep, beyond torch's import, the weights, gradients and Adam's state.

    Fitted to the default encoder at batches of 8 to 512. It includes the batch as `stack_channels`
    copies it, the kernels that are loaded on first use, and the gaps that the allocator leaves.
    """
    _, height, width = obs_shape
    last_map_pixels = math.prod(max((side - 13) // 2, 1) for side in (height, width))
    per_sample = 11 * math.prod(obs_shape) + 1160 * last_map_pixels + 24 * hidden_dim
    return 40_000_000 + batch_size * per_sample
