"""A group's runs, and the choice of groups on the command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser

from drqv2.analysis.curves import Seeds, by_seed
from drqv2.analysis.grouping import Settings, agent_name, group_configs
from drqv2.analysis.runs import Run
from drqv2.config import flatten, normalize_overrides
from drqv2.config.hydra_state import hydra_context
from drqv2.errors import UserError


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    changes: Settings
    runs: list[Run]

    def on(self, task: str) -> list[Run]:
        return [run for run in self.runs if run.task == task]

    def returns(self, task: str, by_hour: bool = False) -> Seeds:
        return by_seed((run.seed, run.returns_by_hour if by_hour else run.returns) for run in self.on(task))

    def success(self, task: str) -> Seeds:
        return by_seed((run.seed, run.success) for run in self.on(task))


def group_runs(runs: Sequence[Run]) -> list[Group]:
    groups = group_configs([run.config for run in runs])
    return [Group(name, changes, [runs[index] for index in members]) for name, changes, members in groups]


def matching_groups(groups: Sequence[Group], choice: str) -> list[Group]:
    """The group of this name, or else those whose runs all agree with it as overrides, such as "lr=1e-4"."""
    if named := [group for group in groups if group.name == choice]:
        return named
    wanted = _typed_settings(choice)
    if found := [group for group in groups if wanted and all(_has(run, wanted) for run in group.runs)]:
        return found
    raise UserError(f"no group is named {choice!r}; there are {_listed(groups)}")


def find_group(groups: Sequence[Group], choice: str) -> Group:
    """Of the groups that match, the one that changes nothing which the others leave as the paper has it."""
    found = matching_groups(groups, choice)
    plainest = [
        group for group in found if all(group.changes.keys() <= each.changes.keys() for each in found)
    ]
    if len(plainest) != 1:
        raise UserError(f"{choice!r} fits several groups: {_listed(found)}; give more of its overrides")
    return plainest[0]


def _typed_settings(choice: str) -> Settings:
    """A word that is no override is the experiment, as in a group's name."""
    words = re.split(r"[\s,]+(?=[+~]*[\w.]+=)", choice.strip())
    overrides = normalize_overrides([word if "=" in word else f"experiment={word}" for word in words])
    with hydra_context():
        return {
            each.key_or_group: each.value() for each in OverridesParser.create().parse_overrides(overrides)
        }


def _has(run: Run, wanted: Settings) -> bool:
    found = flatten(run.config) | {"agent": agent_name(run.config)}
    # The agent's own copy of a setting such as lr is the one that counts.
    return all(_same(found.get(f"agent.{key}", found.get(key, ...)), value) for key, value in wanted.items())


def _same(stored: object, typed: object) -> bool:
    return stored == typed or "".join(str(stored).split()) == "".join(str(typed).split())


def _listed(groups: Sequence[Group]) -> str:
    return ", ".join(repr(group.name) for group in groups)
