"""Sorts runs into groups that learn the same way.

The paper's settings differ by task, so a group is an experiment plus a set of changes to whatever the paper
uses for each task. A run can be in two groups: a walker with `nstep` 1 is both the paper's and `nstep=1`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from drqv2.analysis.curves import Curve, Seeds
from drqv2.analysis.runs import Run
from drqv2.config import learning_settings, paper_config
from drqv2.errors import UserError

Changes = dict[str, Any]
_DEFAULT_TASK = "quadruped_walk"  # stands in for tasks that the paper does not have


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    changes: Changes
    runs: list[Run]

    @property
    def tasks(self) -> list[str]:
        return sorted({run.task for run in self.runs})

    def on(self, task: str) -> list[Run]:
        return [run for run in self.runs if run.task == task]

    def returns(self, task: str, by_hour: bool = False) -> Seeds:
        seeds: dict[str, list[Curve]] = {}
        for run in self.on(task):
            seeds.setdefault(run.seed, []).append(run.returns_by_hour if by_hour else run.returns)
        return list(seeds.values())


def group_runs(runs: Sequence[Run]) -> list[Group]:
    groups = []
    for experiment in sorted({run.experiment for run in runs}):
        cover = _fewest_groups([run for run in runs if run.experiment == experiment])
        for changes, members in cover:
            own = {
                key: value
                for key, value in changes.items()
                if any((key, value) not in other.items() for other, _ in cover)
            }
            groups.append(Group(f"{experiment} {describe(own)}" if own else experiment, changes, members))
    return sorted(groups, key=lambda group: group.name)


def find_group(groups: Sequence[Group], name: str) -> Group:
    for group in groups:
        if group.name == name:
            return group
    raise UserError(f"no group is named {name!r}; there are {', '.join(repr(g.name) for g in groups)}")


def changes_from_paper(run: Run) -> Changes:
    paper = _paper_settings(run.task)
    keys = sorted(paper.keys() | run.settings.keys())
    return {key: run.settings.get(key) for key in keys if run.settings.get(key) != paper.get(key)}


def describe(changes: Changes) -> str:
    return " ".join(f"{key}={value}" for key, value in changes.items())


@functools.cache
def _paper_settings(task: str) -> dict[str, Any]:
    return learning_settings(paper_config(task) or paper_config(_DEFAULT_TASK) or {})


def _fewest_groups(runs: list[Run]) -> list[tuple[Changes, list[Run]]]:
    """A greedy cover of the runs by sets of changes, the simplest first among equals."""
    changed = {run: changes_from_paper(run) for run in runs}
    keys = sorted({key for changes in changed.values() for key in changes})
    # An override can be a change on one task and the paper's value on another, hence the second kind.
    proposals = [*changed.values(), *({key: run.settings.get(key) for key in keys} for run in runs)]

    def fits(run: Run, changes: Changes) -> bool:
        return changed[run].keys() <= changes.keys() and all(
            run.settings.get(key) == value for key, value in changes.items()
        )

    distinct = sorted({repr(changes): changes for changes in proposals}.values(), key=len)
    candidates = [(changes, [run for run in runs if fits(run, changes)]) for changes in distinct]
    cover, left = [], set(runs)
    while left:
        cover.append(max(candidates, key=lambda candidate: len(left.intersection(candidate[1]))))
        left -= set(cover[-1][1])
    for group in list(cover):
        if set(group[1]) <= {run for other in cover if other is not group for run in other[1]}:
            cover.remove(group)
    return cover
