"""Everything that a report is about, and the comparisons across its groups and tasks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from drqv2.analysis import aggregates as statistics
from drqv2.analysis.aggregates import AGGREGATES, CURVE_RESAMPLES, FULL_SCORE, Strata, bootstrap
from drqv2.analysis.conditions import AFTERWARDS, DURING, PLAIN, ConditionResult, condition_results
from drqv2.analysis.curves import common_end, values_at
from drqv2.analysis.estimates import Estimate, summarise
from drqv2.analysis.grouping import agent_name, changes_from_paper, describe
from drqv2.analysis.groups import Group
from drqv2.analysis.marks import marks, return_range
from drqv2.analysis.published import Published
from drqv2.analysis.runs import Run
from drqv2.analysis.verdict import Comparison, Outcome, Verdict, judge
from drqv2.envs.tasks import is_external
from drqv2.runs.csv_reading import Row


@dataclass(frozen=True)
class Study:
    groups: list[Group]
    published: dict[str, Published]
    baseline: Group | None
    queued: list[Path]  # folders of jobs that have not started
    left_out: dict[Path, str]  # folders and score files, with the reason
    score_files: list[Path]
    scored: dict[Run, list[Row]]  # what those files hold, in the columns of eval.csv

    @cached_property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(run for group in self.groups for run in group.runs))

    @cached_property
    def tasks(self) -> list[str]:
        return sorted({run.task for run in self.runs})

    def runs_on(self, task: str) -> list[Run]:
        return [run for run in self.runs if run.task == task]

    def groups_on(self, task: str) -> list[Group]:
        return [group for group in self.groups if group.on(task)]

    @cached_property
    def marks(self) -> dict[tuple[Group, Run], list[str]]:
        return {(group, run): marks(run, group) for group in self.groups for run in group.runs}

    @property
    def marked_runs(self) -> set[Run]:
        return {run for (_, run), marks in self.marks.items() if marks}

    @cached_property
    def verdicts(self) -> dict[tuple[str, Group], Verdict]:
        return {
            (task, group): self._verdict(task, group) for task in self.tasks for group in self.groups_on(task)
        }

    def _verdict(self, task: str, group: Group) -> Verdict:
        config = group.on(task)[0].config
        if agent_name(config) != "drqv2":
            return Verdict(Outcome.OTHER_AGENT)
        return judge(group.returns(task), self.published.get(task), describe(changes_from_paper(config)))

    @cached_property
    def conditions(self) -> dict[str, list[ConditionResult]]:
        """By task. The scores of training count only if some run had a condition."""
        return {task: self._conditions(task) for task in self.tasks}

    def _conditions(self, task: str) -> list[ConditionResult]:
        during: list[ConditionResult] = []
        afterwards: list[ConditionResult] = []
        for group in self.groups_on(task):
            runs = group.on(task)
            during += condition_results(group, DURING, {run: run.evaluations for run in runs})
            afterwards += condition_results(
                group, AFTERWARDS, {run: self.scored.get(run, []) for run in runs}
            )
        return (during if any(result.condition != PLAIN for result in during) else []) + afterwards

    def horizons(self, *groups: Group) -> dict[str, float]:
        """Per task on which they all have results, the last frame that all their seeds have reached."""
        ends = {task: [common_end(group.returns(task)) or 0 for group in groups] for task in self.tasks}
        return {task: min(each) for task, each in ends.items() if all(each)}

    def mean_horizon(self, group: Group) -> int | None:
        horizons = self.horizons(group)
        return round(sum(horizons.values()) / len(horizons)) if horizons else None

    def cut_short(self, group: Group) -> dict[str, float]:
        """The horizons that leave out over a tenth of what the group's furthest seed has done."""
        return {
            task: horizon
            for task, horizon in self.horizons(group).items()
            if horizon < 0.9 * max(run.returns.end for run in group.on(task))
        }

    def scores(self, group: Group, frames: Mapping[str, float]) -> dict[str, list[float]]:
        """Per task, each seed's score out of 1,000 at that task's frame.

        Outside DeepMind Control it is the success rate, or else the return within all groups' range.
        """
        scores = {}
        for task, frame in frames.items():
            runs = self.runs_on(task) if is_external(task) else group.on(task)
            by_success = is_external(task) and self.has_success(task)
            low, high = (0, 1) if by_success else return_range(runs)
            if values := values_at(group.success(task) if by_success else group.returns(task), frame):
                scores[task] = [FULL_SCORE / (high - low) * (value - low) for value in values]
        return scores

    def has_success(self, task: str) -> bool:
        return any("success" in row for run in self.runs_on(task) for row in run.evaluations)

    def strata(self, group: Group, progress: float = 1) -> Strata:
        """The scores at this fraction of the group's own horizons. Empty unless every task has some there."""
        frames = {task: progress * horizon for task, horizon in self.horizons(group).items()}
        scores = self.scores(group, frames)
        return list(scores.values()) if len(scores) == len(frames) else []

    def iqm(self, group: Group, progress: float = 1) -> Estimate | None:
        strata = self.strata(group, progress)
        return bootstrap(statistics.interquartile_mean, strata, resamples=CURVE_RESAMPLES) if strata else None

    @cached_property
    def aggregates(self) -> dict[Group, dict[str, Estimate]]:
        """Each of `AGGREGATES` at the end, for the groups that have scores."""
        return {
            group: {name: bootstrap(statistic, strata) for name, statistic in AGGREGATES.items()}
            for group in self.groups
            if (strata := self.strata(group))
        }

    @cached_property
    def profiles(self) -> dict[Group, dict[int, Estimate]]:
        """The fraction of each group's runs that end above each score."""
        return {
            group: {
                score: bootstrap(statistics.fraction_above(score), strata, resamples=CURVE_RESAMPLES)
                for score in range(0, FULL_SCORE + 1, 10)
            }
            for group in self.groups
            if (strata := self.strata(group))
        }

    @cached_property
    def improvements(self) -> dict[Group, Estimate]:
        """Each other group's probability of improvement over the baseline."""
        found = {
            group: self._over_baseline(statistics.probability_of_improvement, group) for group in self.groups
        }
        return {group: estimate for group, estimate in found.items() if estimate}

    def iqm_against_baseline(self, group: Group) -> Estimate | None:
        return self._over_baseline(statistics.iqm_difference, group)

    def _over_baseline(self, statistic: Callable[..., Any], group: Group) -> Estimate | None:
        """Over the tasks that both have, at the frames that both have reached."""
        if self.baseline is None or group is self.baseline:
            return None
        frames = self.horizons(group, self.baseline)
        ours, theirs = self.scores(group, frames), self.scores(self.baseline, frames)
        shared = [task for task in ours if task in theirs]
        return (
            bootstrap(statistic, [ours[t] for t in shared], [theirs[t] for t in shared]) if shared else None
        )

    def against_baseline(self, group: Group, task: str) -> Comparison | None:
        if self.baseline is None or group is self.baseline:
            return None
        if (frame := self.horizons(group, self.baseline).get(task)) is None:
            return None
        ours, theirs = values_at(group.returns(task), frame), values_at(self.baseline.returns(task), frame)
        return Comparison(int(frame), summarise(ours), summarise(theirs)) if ours and theirs else None
