"""The agent's metrics, kept on its device and read once per row, so that no update waits for the GPU."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from drqv2.errors import DivergenceError

_FIRST_ROWS = 512


class _Table:
    """A row per update, in memory that is reused: tensors kept from every update would fragment the heap."""

    def __init__(self, columns: int, device: torch.device) -> None:
        self.values = torch.empty(_FIRST_ROWS, columns, device=device)
        self.steps = np.empty(_FIRST_ROWS, np.int64)
        self.rows = 0

    def append(self, values: list[torch.Tensor], step: int) -> None:
        if self.rows == len(self.steps):
            self.values, self.steps = self.values.repeat(2, 1), np.tile(self.steps, 2)
        self.values[self.rows], self.steps[self.rows] = torch.stack(values), step
        self.rows += 1


class Metrics:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tables: dict[tuple[str, ...], _Table] = {}  # by the names that an update returned

    def add(self, metrics: Mapping[str, Any] | None, step: int) -> None:
        if metrics:
            if (names := tuple(metrics)) not in self._tables:
                self._tables[names] = _Table(len(names), self._device)
            with torch.no_grad():
                self._tables[names].append([self._scalar(value) for value in metrics.values()], step)

    def take_means(self) -> dict[str, float]:
        """Raises if a loss was not finite. Other metrics, such as an entropy, may be infinite."""
        sums, counts, failures = defaultdict[str, float](float), defaultdict[str, int](int), []
        self._tables = {names: table for names, table in self._tables.items() if table.rows}
        for names, table in self._tables.items():
            values, table.rows = table.values[: table.rows].double(), 0
            for name, total, column in zip(names, values.sum(0).tolist(), values.T, strict=True):
                sums[name] += total
                counts[name] += len(values)
                if "loss" in str(name) and not math.isfinite(total):
                    failures.append((int(table.steps[column.isfinite().tolist().index(False)]), name))
        if failures:
            step, name = min(failures, key=lambda failure: failure[0])
            raise DivergenceError(f"{name} was NaN or infinite").at_step(step)
        return {name: total / counts[name] for name, total in sums.items()}

    def _scalar(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return torch.full((), float(value), device=self._device)
        value = value if value.device == self._device else value.to(self._device)
        return value.float().mean() if value.dim() else value
