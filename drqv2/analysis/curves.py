"""One column against another, and what a set of seeds shows at a point of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from drqv2.analysis.estimates import Estimate, mean_interval, summarise

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Curve:
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def from_rows(cls, rows: Iterable[dict[str, float]], x: str, y: str, x_unit: float = 1) -> "Curve":
        """The finite points, in order. Where a resumed run logged a point twice, the later one counts."""
        points = {
            row[x] / x_unit: row[y]
            for row in rows
            if math.isfinite(row.get(x, math.nan) + row.get(y, math.nan))
        }
        ordered = sorted(points)
        return cls(np.array(ordered), np.array([points[position] for position in ordered]))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def end(self) -> float:
        return float(self.x[-1]) if len(self) else 0.0

    def at(self, x: float) -> float | None:
        """Linear between the points, and never beyond them."""
        return float(np.interp(x, self.x, self.y)) if len(self) and self.x[0] <= x <= self.x[-1] else None


Seeds = Sequence[Sequence[Curve]]  # per seed, its curves: more than one if the seed was run again


def by_seed(pairs: Iterable[tuple[object, T]]) -> list[list[T]]:
    """Collect the values of each seed."""
    seeds: dict[object, list[T]] = {}
    for seed, value in pairs:
        seeds.setdefault(seed, []).append(value)
    return list(seeds.values())


def values_at(seeds: Seeds, x: float) -> list[float]:
    """A value per seed that covers x. Repeats of a seed are not independent, so they count as their mean."""
    found = [[value for curve in repeats if (value := curve.at(x)) is not None] for repeats in seeds]
    return [sum(values) / len(values) for values in found if values]


def common_end(seeds: Seeds, at_least: float = 1) -> float | None:
    """How far all the seeds got, of those that got to `at_least`."""
    ends = [max(curve.end for curve in repeats) for repeats in seeds]
    return min((end for end in ends if end >= at_least), default=None)


def band(seeds: Seeds, most_points: int = 300, fewest_seeds: int = 2) -> np.ndarray:
    """Four rows: x, the mean of the seeds that cover it, and its interval's ends if `fewest_seeds` do."""
    grid = np.unique([x for repeats in seeds for curve in repeats for x in curve.x])
    if len(grid) > most_points:
        grid = grid[np.linspace(0, len(grid) - 1, most_points).round().astype(int)]
    samples = [summarise(values_at(seeds, x)) for x in grid]
    estimates = [
        mean_interval(each) if each.seeds >= fewest_seeds else Estimate(each.mean) for each in samples
    ]
    return np.vstack([grid, np.array(estimates).reshape(-1, 3).T])
