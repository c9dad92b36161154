"""The agent's metrics, kept on its device and read once per row, so that no update waits for the GPU."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
        torch.stack(values, out=self.values[self.rows])
        self.steps[self.rows] = step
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

    def check_losses(self) -> None:
        """Raise `DivergenceError` if a loss was not finite. Other metrics, such as an entropy, may be."""
        failures = []
        for names, table in self._tables.items():
            is_finite = table.values[: table.rows].isfinite().cpu().numpy()
            for name, column in zip(names, is_finite.T, strict=True):
                if "loss" in str(name) and not column.all():
                    failures.append((int(table.steps[column.argmin()]), name))
        if failures:
            step, name = min(failures, key=lambda failure: failure[0])
            raise DivergenceError(f"{name} was NaN or infinite").at_step(step)

    def take_means(self) -> dict[str, float]:
        """Each metric's mean since the last call. Raises as `check_losses` does."""
        self.check_losses()
        sums, counts = defaultdict[str, float](float), defaultdict[str, int](int)
        self._tables = {names: table for names, table in self._tables.items() if table.rows}
        for names, table in self._tables.items():
            values, table.rows = table.values[: table.rows].double(), 0
            for name, total in zip(names, values.sum(0).tolist(), strict=True):
                sums[name] += total
                counts[name] += len(values)
        return {name: total / counts[name] for name, total in sums.items()}

    def state_dict(self) -> list[dict[str, Any]]:
        """The metrics that no row has yet."""
        return [
            {
                "names": names,
                "values": table.values[: table.rows],
                "steps": table.steps[: table.rows].tolist(),
            }
            for names, table in self._tables.items()
        ]

    def load_state_dict(self, state: Sequence[Mapping[str, Any]]) -> None:
        for table in state:
            for values, step in zip(table["values"].to(self._device), table["steps"], strict=True):
                self.add(dict(zip(table["names"], values, strict=True)), step)

    def _scalar(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return torch.scalar_tensor(float(value), device=self._device)
        value = value if value.device == self._device else value.to(self._device)
        return value.float().mean() if value.dim() else value
