"""From an agent's TD errors to the replay's priorities, without waiting for the device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drqv2.agent import Batch
from drqv2.agent.interface import IMPORTANCE_WEIGHT, TD_ERROR
from drqv2.data.device_replay import DeviceReplay
from drqv2.errors import UserError
from replay.core.priorities import LARGEST


class PriorityFeedback:
    """Applies the errors of update n when update n + 1 starts, so they first affect batch n + 2.

    By then their copy has long reached the host. The delay is the same on a CPU.
    """

    def __init__(self, update: Callable[[Batch, int], dict[str, Tensor]], replay: DeviceReplay) -> None:
        self._update, self._replay, is_cuda = update, replay, replay.device.type == "cuda"
        self._errors = torch.empty(replay.buffer.settings.batch_size, pin_memory=is_cuda)
        self._copied: Any = torch.cuda.Event() if is_cuda else None
        self._ids: np.ndarray | None = None

    def update(self, batch: Batch, step: int) -> dict[str, Tensor]:
        self.apply()
        metrics = self._update(batch, step)
        errors = (metrics or {}).get(TD_ERROR)
        if not isinstance(errors, Tensor) or errors.numel() != len(batch.reward):
            raise UserError(
                f"replay.priority_exponent needs an agent whose update returns {TD_ERROR!r} for each "
                f"transition, and weights its loss by batch.extras[{IMPORTANCE_WEIGHT!r}]"
            )
        self._errors.copy_(errors.detach().flatten()[: len(self._errors)], non_blocking=True)
        if self._copied:
            self._copied.record()
        self._ids = self._replay.ids
        return metrics

    def apply(self) -> None:
        """Apply the errors that are waiting. Call it before the state is copied."""
        ids, self._ids = self._ids, None
        if ids is not None:
            if self._copied:
                self._copied.synchronize()
            # Errors that have diverged are left out: the check of the losses names the step.
            if (errors := np.abs(self._errors.numpy())).max() <= LARGEST:
                self._replay.buffer.update_priorities(ids, errors)
