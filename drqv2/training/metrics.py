"""The agent's metrics, summed on its device and read once per row, so that no update waits for the GPU."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from drqv2.errors import DivergenceError


class _Sums:
    """Of the updates that returned one particular set of names."""

    def __init__(self, names: tuple[str, ...], device: torch.device) -> None:
        self.sums = torch.zeros(len(names), dtype=torch.float64, device=device)
        # A sum that is no longer finite stays so, so this count is the position of the first bad update.
        self.finite_updates = torch.zeros(len(names), dtype=torch.int64, device=device)
        self.steps: list[int] = []


class Metrics:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._groups: dict[tuple[str, ...], _Sums] = {}

    def add(self, metrics: Mapping[str, Any] | None, step: int) -> None:
        if not metrics:
            return
        names = tuple(metrics)
        if names not in self._groups:
            self._groups[names] = _Sums(names, self._device)
        group = self._groups[names]
        group.sums += torch.stack([self._scalar(value) for value in metrics.values()])
        group.finite_updates += group.sums.isfinite()
        group.steps.append(step)

    def check(self) -> None:
        """Raise if a loss has not been finite. Other metrics, such as an entropy, may be infinite."""
        failures = [
            (group.steps[finite], order, name)
            for names, group in self._groups.items()
            for order, (name, finite) in enumerate(zip(names, group.finite_updates.tolist(), strict=True))
            if "loss" in name and finite < len(group.steps)
        ]
        if failures:
            step, _, name = min(failures)
            raise DivergenceError(f"at step {step:,}, {name} was NaN or infinite")

    def take_means(self) -> dict[str, float]:
        self.check()
        sums, counts = defaultdict[str, float](float), defaultdict[str, int](int)
        for names, group in self._groups.items():
            for name, total in zip(names, group.sums.tolist(), strict=True):
                sums[name] += total
                counts[name] += len(group.steps)
        self._groups.clear()
        return {name: total / counts[name] for name, total in sums.items()}

    def _scalar(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return torch.full((), float(value), device=self._device)
        value = value.detach().to(self._device, torch.float32)
        return value.mean() if value.dim() else value
