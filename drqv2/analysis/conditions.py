"""A group's returns under each evaluation condition, and the share of the plain return that is kept."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from drqv2.analysis.curves import Curve, Seeds, by_seed
from drqv2.analysis.estimates import Estimate, mean_interval, ratio_interval, summarise
from drqv2.analysis.groups import Group
from drqv2.analysis.runs import Run
from drqv2.runs.csv_reading import Row

PLAIN = "plain"
DURING, AFTERWARDS = "during training", "afterwards"


@dataclass(frozen=True)
class ConditionResult:
    """The lists have a value for each seed."""

    group: Group
    scored: str  # DURING or AFTERWARDS
    condition: str
    frames: list[int]  # the distinct ones at which the runs count
    returns: list[float]
    plain: list[float]  # the same policies' returns; NaN where there is none
    success: list[float]  # empty unless the task reports it
    curves: Seeds

    @property
    def mean(self) -> Estimate:
        return mean_interval(summarise(self.returns))

    @property
    def share_kept(self) -> Estimate:
        """NaN if any return is negative, where a share means nothing."""
        if self.condition == PLAIN or min(self.returns + self.plain) < 0 or not sum(self.plain) > 0:
            return Estimate(math.nan)
        return ratio_interval(self.returns, self.plain)


def column(result: str, condition: str) -> str:
    return result if condition == PLAIN else f"{result}_{condition}"


def condition_results(
    group: Group, scored: str, evaluations: Mapping[Run, list[Row]]
) -> Iterator[ConditionResult]:
    """Yield a result for each condition that these runs' rows have, the plain task first."""
    keys = dict.fromkeys(key for rows in evaluations.values() for row in rows for key in row)
    names = [key.removeprefix("episode_reward_") for key in keys if key.startswith("episode_reward_")]
    for name in [PLAIN, *names]:
        returns, success = column("episode_reward", name), column("success", name)
        curves = {run: Curve.from_rows(rows, "frame", returns) for run, rows in evaluations.items()}
        curves = {run: curve for run, curve in curves.items() if len(curve)}
        if not curves:
            continue
        rows = {
            run: [row for row in evaluations[run] if row["frame"] == frame and returns in row][-1]
            for run, frame in _counted_frames(curves).items()
        }
        yield ConditionResult(
            group,
            scored,
            name,
            frames=sorted({int(row["frame"]) for row in rows.values()}),
            returns=_seed_values(rows, returns, math.nan),
            plain=_seed_values(rows, "episode_reward", math.nan),
            success=_seed_values(rows, success, 0) if success in keys else [],
            curves=by_seed((run.seed, curve) for run, curve in curves.items()),
        )


def _counted_frames(curves: Mapping[Run, Curve]) -> dict[Run, float]:
    """The last frame at which all the runs that have trained were scored, or else each one's last."""
    trained = {run: curve for run, curve in curves.items() if curve.end} or curves
    shared = max(set.intersection(*(set(curve.x) for curve in trained.values())), default=0)
    return {run: shared or curve.end for run, curve in trained.items()}


def _seed_values(rows: Mapping[Run, Row], name: str, default: float) -> list[float]:
    seeds = by_seed((run.seed, row.get(name, default)) for run, row in rows.items())
    return [summarise(repeats).mean for repeats in seeds]
