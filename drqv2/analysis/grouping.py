"""Sorts run configs into groups that learn the same way, and names the groups.

The paper's settings differ by task, so a group is an experiment plus a set of changes to whatever the paper
uses for each task. A run can be in two groups: a walker with `nstep` 1 is both the paper's and `nstep=1`.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from drqv2.config import CONFIG_DIR, learning_settings, paper_config
from drqv2.config.experiment import agent_settings
from drqv2.config.schema import DRQV2

RunConfig = Mapping[str, Any]  # resolved, as in a run's config.yaml
Settings = dict[str, Any]  # by dotted key
_DEFAULT_TASK = "quadruped_walk"  # stands in for tasks that the paper does not have


class ConfigGroup(NamedTuple):
    name: str
    changes: Settings  # from the paper's settings
    members: list[int]  # indices into the configs


def group_names(configs: Sequence[RunConfig]) -> list[list[str]]:
    """Return, for each config, the names of the groups in which a report of these runs would put it.

    Nearly always that is one name. A name holds only the settings that tell the group from the others, so
    pass all the configs at once.
    """
    groups = group_configs(configs)
    return [[group.name for group in groups if index in group.members] for index in range(len(configs))]


def group_configs(configs: Sequence[RunConfig]) -> list[ConfigGroup]:
    """Return the groups, sorted by name."""
    experiments: dict[str, dict[int, RunConfig]] = {}
    for index, config in enumerate(configs):
        experiments.setdefault(experiment_name(config), {})[index] = config
    groups = []
    for experiment, members in experiments.items():
        cover = _fewest_groups(members)
        for changes, indices in cover:
            own = {
                key: value
                for key, value in changes.items()
                if any((key, value) not in other.items() for other, _ in cover)
            }
            name = f"{experiment} {describe(own)}".strip()
            groups.append(ConfigGroup(name, changes, sorted(indices)))
    return sorted(groups, key=lambda group: group.name)


def experiment_name(config: RunConfig) -> str:
    return str(config.get("experiment", "exp"))


def changes_from_paper(config: RunConfig) -> Settings:
    """Return the learning settings in which a run differs from the paper's run on the same task."""
    ours, paper = _settings(config), _paper_settings(str(config["task_name"]))
    return {key: ours.get(key) for key in sorted(paper | ours) if ours.get(key) != paper.get(key)}


def describe(changes: Settings) -> str:
    shown = {key: value for key, value in changes.items() if value or key not in ("agent", "agent._target_")}
    return " ".join(f"{key}={value}" for key, value in shown.items())


def agent_name(config: RunConfig) -> str:
    """As `agent=` spells it, or else the class's path."""
    target = str(config["agent"].get("_target_"))
    return "drqv2" if target in DRQV2 else _shipped_agents().get(target, target)


@functools.cache
def _shipped_agents() -> dict[str, str]:
    """Their names, by `_target_`."""
    files = (CONFIG_DIR / "agent").glob("*.yaml")
    return {yaml.safe_load(path.read_bytes())["_target_"]: path.stem for path in files}


def _settings(config: RunConfig) -> Settings:
    """The learning settings. A shipped agent's own defaults are one setting, such as `agent=drm`."""
    settings, agent = learning_settings(config), agent_name(config)
    if agent not in _shipped_agents().values():
        return settings
    del settings["agent._target_"]
    if agent == "drqv2":
        return settings
    defaults = agent_settings(agent, str(config["task_name"]))
    return {"agent": agent} | {
        key: value for key, value in settings.items() if defaults.get(key, ...) != value
    }


@functools.cache
def _paper_settings(task: str) -> Settings:
    return _settings(paper_config(task) or paper_config(_DEFAULT_TASK) or {})


def _fewest_groups(configs: dict[int, RunConfig]) -> list[tuple[Settings, set[int]]]:
    """Cover the configs greedily with sets of changes. Among equals the smallest set wins."""
    settings = {index: _settings(config) for index, config in configs.items()}
    changed = {index: changes_from_paper(config) for index, config in configs.items()}
    keys = sorted({key for changes in changed.values() for key in changes})
    # An override can be a change on one task and the paper's value on another, so propose both each
    # run's changes and its values of every key that any run changes.
    proposals = [*changed.values(), *({key: each.get(key) for key in keys} for each in settings.values())]

    def fits(index: int, changes: Settings) -> bool:
        return changed[index].keys() <= changes.keys() and all(
            settings[index].get(key) == value for key, value in changes.items()
        )

    # Sorted by text too, so that the names do not depend on the order of the configs.
    distinct = sorted({repr(each): each for each in proposals}.values(), key=lambda c: (len(c), repr(c)))
    candidates = [(changes, {index for index in configs if fits(index, changes)}) for changes in distinct]
    cover, left = [], set(configs)
    while left:
        cover.append(max(candidates, key=lambda candidate: len(left & candidate[1])))
        left -= cover[-1][1]
    for group in list(cover):
        if group[1] <= {index for other in cover if other is not group for index in other[1]}:
            cover.remove(group)
    return cover
