"""Gaussian noise around the actor's mean action."""

import math

import torch
from torch import Tensor

ACTION_LIMIT = 1 - 1e-6
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def noisy(mean: Tensor, stddev: Tensor | float, clip: float = math.inf) -> Tensor:
    """mean + clip(stddev * normal), kept inside the action bounds by a clamp that the gradient ignores."""
    action = mean + (stddev * torch.randn_like(mean)).clamp(-clip, clip)
    return action.detach().clamp(-ACTION_LIMIT, ACTION_LIMIT) + (action - action.detach())


def log_probability(action: Tensor, mean: Tensor, stddev: Tensor) -> Tensor:
    stddev = _nonzero(stddev)
    return (-0.5 * ((action - mean) / stddev) ** 2 - stddev.log() - LOG_SQRT_2PI).sum(-1)


def entropy(action_dim: int, stddev: Tensor) -> Tensor:
    return action_dim * (0.5 + LOG_SQRT_2PI + _nonzero(stddev).log())


def _nonzero(stddev: Tensor) -> Tensor:
    # A schedule may end at 0, and a metric that is not finite would be taken for divergence.
    return stddev.clamp(min=1e-8)
