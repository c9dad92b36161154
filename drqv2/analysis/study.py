"""Everything that a report is about, and the comparisons across its groups and tasks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from drqv2.analysis.curves import common_end, values_at
from drqv2.analysis.estimates import Estimate, iqm_difference, iqm_interval, summarise
from drqv2.analysis.groups import Group, changes_from_paper, describe
from drqv2.analysis.marks import greatest_return, marks
from drqv2.analysis.published import Published
from drqv2.analysis.runs import Run
from drqv2.analysis.verdict import Comparison, Verdict, judge


@dataclass(frozen=True)
class Study:
    groups: list[Group]
    published: dict[str, Published]
    baseline: Group | None
    queued: list[Path]  # folders of jobs that have not started

    @cached_property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(run for group in self.groups for run in group.runs))

    @cached_property
    def tasks(self) -> list[str]:
        return sorted({run.task for run in self.runs})

    def groups_on(self, task: str) -> list[Group]:
        return [group for group in self.groups if group.on(task)]

    @cached_property
    def marks(self) -> dict[tuple[Group, Run], list[str]]:
        return {(group, run): marks(run, group) for group in self.groups for run in group.runs}

    @cached_property
    def verdicts(self) -> dict[tuple[str, Group], Verdict]:
        return {
            (task, group): judge(
                group.returns(task), self.published.get(task), describe(changes_from_paper(group.on(task)[0]))
            )
            for task in self.tasks
            for group in self.groups_on(task)
        }

    @cached_property
    def horizons(self) -> dict[str, float]:
        """Per task, the last frame that all groups' seeds have reached: where groups are compared."""
        ends = {
            task: common_end([seed for group in self.groups for seed in group.returns(task)])
            for task in self.tasks
        }
        return {task: end for task, end in ends.items() if end}

    def scores(self, group: Group, progress: float = 1) -> dict[str, list[float]]:
        """Per task, each seed's return out of 1,000, at this fraction of the task's horizon."""
        scores = {}
        for task, horizon in self.horizons.items():
            if values := values_at(group.returns(task), progress * horizon):
                scale = 1000 / greatest_return([run for run in self.runs if run.task == task])
                scores[task] = [scale * value for value in values]
        return scores

    def iqm(self, group: Group, progress: float = 1) -> Estimate | None:
        """None unless the group has a score, at this point, on every task on which it ends with one."""
        scores = self.scores(group, progress)
        tasks = self.scores(group).keys()
        return iqm_interval([scores[task] for task in tasks]) if tasks and tasks <= scores.keys() else None

    def iqm_against_baseline(self, group: Group) -> Estimate | None:
        """Over the tasks that both have."""
        if self.baseline is None or group is self.baseline:
            return None
        ours, theirs = self.scores(group), self.scores(self.baseline)
        shared = [task for task in ours if task in theirs]
        return iqm_difference([ours[t] for t in shared], [theirs[t] for t in shared]) if shared else None

    def against_baseline(self, group: Group, task: str) -> Comparison | None:
        if self.baseline is None or group is self.baseline or task not in self.horizons:
            return None
        frame = self.horizons[task]
        ours, theirs = values_at(group.returns(task), frame), values_at(self.baseline.returns(task), frame)
        return Comparison(int(frame), summarise(ours), summarise(theirs)) if ours and theirs else None
