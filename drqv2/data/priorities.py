"""From an agent's TD errors to the replay's priorities, without waiting for the device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from drqv2.agent.interface import IMPORTANCE_WEIGHT, TD_ERROR
from drqv2.data.device_replay import DeviceReplay
from drqv2.data.transfer import host_tensor
from drqv2.errors import UserError
from replay.core.priorities import LARGEST


class PriorityFeedback:
    """Holds the errors of update n until update n + 1 starts, so they first affect batch n + 2.

    By then their copy has long reached the host. The delay is the same on a CPU.
    """

    def __init__(self, replay: DeviceReplay) -> None:
        self._replay, is_cuda = replay, replay.device.type == "cuda"
        self._errors = host_tensor(replay.buffer.settings.batch_size, torch.float32, replay.device)
        self._copied: Any = torch.cuda.Event() if is_cuda else None
        self._ids: np.ndarray | None = None

    def receive(self, metrics: Mapping[str, Any] | None, batch_size: int) -> None:
        """Start copying the errors of the replay's last batch to the host."""
        errors = (metrics or {}).get(TD_ERROR)
        if not isinstance(errors, Tensor) or errors.numel() != batch_size:
            raise UserError(
                f"replay.priority_exponent needs an agent whose update returns {TD_ERROR!r} for each "
                f"transition, and weights its loss by batch.extras[{IMPORTANCE_WEIGHT!r}]"
            )
        self._errors.copy_(errors.detach().flatten()[: len(self._errors)], non_blocking=True)
        if self._copied:
            self._copied.record()
        self._ids = self._replay.ids

    def apply(self) -> None:
        """Make the waiting errors their transitions' priorities."""
        ids, self._ids = self._ids, None
        # Errors that have diverged are left out: the check of the losses names the step.
        if ids is not None and (errors := np.abs(self._arrived().numpy())).max() <= LARGEST:
            self._replay.buffer.update_priorities(ids, errors)

    def state_dict(self) -> dict[str, Any] | None:
        """The waiting errors, or None."""
        return None if self._ids is None else {"ids": self._ids.tolist(), "errors": self._arrived()}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        if state:
            self._ids = np.array(state["ids"])
            self._errors.copy_(state["errors"])

    def _arrived(self) -> Tensor:
        if self._copied:
            self._copied.synchronize()
        return self._errors
