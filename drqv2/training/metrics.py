"""The agent's metrics, kept on its device and read once per row, so that no update waits for the GPU."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from drqv2.errors import DivergenceError


class Metrics:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # The values of each update since the last row, by the names that it returned and by its step.
        self._groups: defaultdict[tuple[str, ...], dict[int, torch.Tensor]] = defaultdict(dict)

    def add(self, metrics: Mapping[str, Any] | None, step: int) -> None:
        if metrics:
            with torch.no_grad():
                self._groups[tuple(metrics)][step] = torch.stack([self._scalar(v) for v in metrics.values()])

    def take_means(self) -> dict[str, float]:
        """Raises if a loss was not finite. Other metrics, such as an entropy, may be infinite."""
        sums, counts, failures = defaultdict[str, float](float), defaultdict[str, int](int), []
        for names, updates in self._groups.items():
            values = torch.stack(list(updates.values())).double()
            for name, total, column in zip(names, values.sum(0).tolist(), values.T, strict=True):
                sums[name] += total
                counts[name] += len(updates)
                if "loss" in name and not math.isfinite(total):
                    failures.append((list(updates)[column.isfinite().tolist().index(False)], name))
        self._groups.clear()
        if failures:
            step, name = min(failures, key=lambda failure: failure[0])
            raise DivergenceError(f"at step {step:,}, {name} was NaN or infinite")
        return {name: total / counts[name] for name, total in sums.items()}

    def _scalar(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return torch.full((), float(value), device=self._device)
        value = value if value.device == self._device else value.to(self._device)
        return value.float().mean() if value.dim() else value
