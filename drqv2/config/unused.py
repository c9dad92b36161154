"""Refuse what the user wrote if it would have no effect.

These checks apply to what is being asked for now. A stored config is never held to them.
"""

import difflib
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from drqv2.config.files import CONFIG_DIR, TOP_LEVEL_GROUPS, read_yaml
from drqv2.config.overrides import override_key
from drqv2.config.schema import SETTINGS, flatten, is_within
from drqv2.envs.tasks import TASKS
from drqv2.errors import UserError

log = logging.getLogger(__name__)

Files = Mapping[Path, Mapping[str, Any]]

# A value that asks for nothing agrees with a switch that is off.
_NOTHING = (None, False, "auto", "never", [])
# The agent gets these through an interpolation, and nothing else reads them.
_PASSED_TO_AGENT = ("lr", "feature_dim", "stddev_schedule", "device")

_LOGGING = "messages go to the console and train.log; from Python, configure the logger named drqv2"
# Hydra's keys that only `@hydra.main` acts on: the values that are harmless, and what to do instead.
_HYDRA_KEYS: dict[str, tuple[tuple[Any, ...], str]] = {
    "job.chdir": ((None, False), "for a path in the run folder, write ${hydra:runtime.output_dir}/NAME"),
    "callbacks": (({},), "call drqv2.train(..., on_eval=...) from a script, with your code around it"),
    "verbose": ((False,), _LOGGING),
    "output_subdir": ((".hydra",), "every run keeps its first config and its overrides in .hydra"),
}
_HYDRA_NODES = {
    "hydra.job_logging": _LOGGING,
    "hydra.hydra_logging": _LOGGING,
    "hydra.help": "--help lists the settings, and --cfg job prints yours",
    "hydra.runtime": "Hydra fills it in; the run folder is hydra.run.dir",
    "hydra.overrides": "Hydra fills it in from the command line",
}


def check_mode(overrides: Sequence[str], sweep: bool) -> None:
    """Refuse the keys of a sweep in a single run, and those of a single run in a sweep."""
    for override in overrides:
        key = override_key(override).replace("/", ".")
        if sweep and is_within(key, "hydra.run"):
            raise UserError(f"{override} is for a single run; a sweep's folder is hydra.sweep.dir")
        if sweep and override.upper().lstrip("+") == "HYDRA.MODE=RUN":
            raise UserError(f"{override} contradicts the sweep; give only one")
        if not sweep and any(is_within(key, f"hydra.{node}") for node in ("sweep", "sweeper", "launcher")):
            raise UserError(f"{override} is for a sweep; add -m (a single run's folder is hydra.run.dir)")


def check_config_dir(folder: Path, choices: Mapping[str, Any], files: Files) -> None:
    """Refuse a task or a preset that was put in the user's folder but outside its group."""
    if any(path.parent == folder for path in files):
        return  # the files at its top are configs to start from
    for group in TOP_LEVEL_GROUPS:
        path = folder / f"{choices.get(group)}.yaml"
        if path.is_file() and folder / group / path.name not in files:
            raise UserError(f"{path} is not read; move it into {folder / group}")


def check_config(
    values: Mapping[str, Any],
    unresolved: Mapping[str, Any],
    overrides: Sequence[str],
    files: Files,
    swept: Collection[str],
) -> None:
    """Refuse unknown keys, Hydra keys that do nothing here, and settings that another one overrules."""
    own_files = {path: flatten(each) for path, each in files.items() if not path.is_relative_to(CONFIG_DIR)}
    written = {key: value for settings in own_files.values() for key, value in settings.items()}
    typed = typed_keys(overrides, flatten(unresolved))
    _check_hydra_keys(unresolved["hydra"], [*typed, *written])
    added = {override_key(each).partition(".")[0] for each in overrides if each.startswith("+")}
    added -= unresolved["hydra"]["runtime"]["choices"].keys()  # +group=file adds a file, not a key
    _check_unknown_keys(values, added | _referenced([unresolved, *files.values()]), files)
    _check_task(values, unresolved["hydra"]["runtime"]["choices"].get("task"), typed, files)

    # A copy of config.yaml mentions every key, but chooses only those whose values it changes.
    defaults = flatten(read_yaml(CONFIG_DIR / "config.yaml")) if written else {}
    chosen = {key for key, value in written.items() if value != defaults.get(key, value)}
    chosen -= {key for key in chosen if defaults[key] == "???"}
    if values.get("resume") is None:  # else the stored settings decide
        check_overruled(values, typed, chosen, swept, _referenced(unresolved))


def typed_keys(overrides: Sequence[str], keys: Collection[str]) -> set[str]:
    """Return the dotted keys that the overrides set. `group={...}` sets the keys that it mentions."""
    typed = set()
    for override in overrides:
        key, value = override_key(override), override.partition("=")[2]
        mentioned = set(re.findall(r"(\w+)\s*:", value)) if value.startswith("{") else set()
        inner = [each for each in keys if is_within(each, key) and each.rpartition(".")[2] in mentioned]
        typed |= set() if override.startswith("~") else {key, *inner}
    return typed


def check_overruled(
    values: Mapping[str, Any],
    typed: Collection[str],
    in_files: Collection[str] = (),
    swept: Collection[str] = (),
    referenced: Collection[str] = _PASSED_TO_AGENT,
) -> None:
    """Refuse a chosen setting that another makes useless. The command line may overrule a file."""
    flat = {"agent.device": values.get("device")} | flatten(values)
    for key, causes in _overruled(flat, referenced):
        causes_by_any_name = {*causes, *(cause.removeprefix("agent.") for cause in causes)} - {key}
        is_chosen = key in typed or (key in in_files and causes_by_any_name.isdisjoint(typed))
        if is_chosen and causes_by_any_name.isdisjoint(swept):
            cause = " and ".join(
                _as_override(each, flat) if each in flat else f"no {each}" for each in causes
            )
            raise UserError(f"{_as_override(key, flat)} has no effect with {cause}; remove one of them")


def _overruled(flat: Mapping[str, Any], referenced: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each setting that has no effect, with the settings that cause this."""
    for key, setting in SETTINGS.items():
        for switch in map(str.split, setting.unused_with):
            causes = [override_key(each) for each in switch]
            is_off = [f"{each}={_spelled(flat.get(each, ...))}" for each in causes] == switch
            if is_off and flat.get(key) not in _NOTHING:
                yield key, causes
    for key in _PASSED_TO_AGENT:
        if key not in referenced and flat.get(key) not in (flat.get(f"agent.{key}"), "auto"):
            yield key, [f"agent.{key}"]
    if flat.get("precision") == "tf32" and flat["agent.device"] == "cpu":
        yield "precision", ["agent.device"]
    if flat.get("agent._target_") == "drqv2.DrQV2Agent" and flat.get("agent.use_tb") != flat.get("use_tb"):
        yield "agent.use_tb", ["use_tb"]


def _as_override(key: str, flat: Mapping[str, Any]) -> str:
    value = flat[key]
    if key == "agent.device" and value == flat.get("device"):
        key = "device"
    return f"{key}={_spelled(value)}"


def _spelled(value: Any) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _check_hydra_keys(hydra: Mapping[str, Any], chosen: Sequence[str]) -> None:
    found = flatten(hydra) | {"callbacks": hydra["callbacks"]}
    for key, (harmless, instead) in _HYDRA_KEYS.items():
        if found.get(key, harmless[0]) not in harmless:
            raise UserError(f"hydra.{key} is not supported: {instead}")
    choices = hydra["runtime"]["choices"]
    for node, instead in _HYDRA_NODES.items():
        is_replaced = choices.get(node.replace(".", "/"), "default") != "default"
        if is_replaced or any(is_within(key, node) for key in chosen):
            raise UserError(f"{node} is not supported: {instead}")


def _referenced(node: Any) -> set[str]:
    """Return the top-level keys that the interpolations in a nested value refer to."""
    if isinstance(node, Mapping | list):
        return set().union(*map(_referenced, node.values() if isinstance(node, Mapping) else node))
    return set(re.findall(r"\$\{\s*(?:oc\.(?:select|deprecated|dict\.\w+):)?[\s.'\"\[]*([\w-]+)", str(node)))


def _check_unknown_keys(values: Mapping[str, Any], allowed: Collection[str], files: Files) -> None:
    known = {key.partition(".")[0] for key in SETTINGS}
    for key in sorted(values.keys() - known - set(allowed)):
        source = next((path for path, settings in files.items() if key in settings), "a config file")
        names = {each.rpartition(".")[2]: each for each in sorted(SETTINGS, key=len, reverse=True)}
        if near := difflib.get_close_matches(key, names, n=1, cutoff=0.75):
            advice = f"did you mean {names[near[0]]}? A dotted key is written as nested keys in a file"
            advice = advice if "." in names[near[0]] else advice.partition(" A dotted")[0]
        elif isinstance(values[key], Mapping) and known & values[key].keys():
            advice = "to put the file's keys at the top level, give it the line `# @package _global_`"
        else:
            advice = f"use it in an interpolation, or move it to the command line as +{key}=..."
        raise UserError(f"{source} sets {key}, which is not a setting; {advice}")


def _check_task(values: Mapping[str, Any], task: Any, typed: Collection[str], files: Files) -> None:
    """`task` chooses a file of settings, one of which is `task_name`."""
    named = [
        each.get("task_name") for path, each in files.items() if path.parts[-2:] == ("task", f"{task}.yaml")
    ]
    name = values.get("task_name")
    if isinstance(env := values.get("env"), dict) and "_target_" in env and "task" in typed and name in TASKS:
        log.warning(f"env._target_ chooses the environment; task={task} supplies only the other settings")
    if "task" not in typed or not named or named[0] in (None, name) or "${" in str(named[0]):
        return
    if "task_name" not in typed:
        raise UserError(
            f"task={task} is overruled by task_name: {name} in a config file; "
            f"add task_name={named[0]} or task_name={name} to say which environment to train on"
        )
    log.warning(f"task_name={name} chooses the environment; task={task} supplies only the other settings")
