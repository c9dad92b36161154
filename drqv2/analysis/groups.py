"""A group's runs, and the choice of groups on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass

from drqv2.analysis.curves import Curve, Seeds
from drqv2.analysis.grouping import Settings, group_configs
from drqv2.analysis.runs import Run
from drqv2.errors import UserError


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    changes: Settings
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
    groups = group_configs([run.config for run in runs])
    return [Group(name, changes, [runs[index] for index in members]) for name, changes, members in groups]


def find_group(groups: Sequence[Group], name: str) -> Group:
    for group in groups:
        if group.name == name:
            return group
    raise UserError(f"no group is named {name!r}; there are {', '.join(repr(g.name) for g in groups)}")
