"""Refuse what the user wrote if it would have no effect. A stored config is never held to this."""

import difflib
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from drqv2.config.declaration import flatten, is_within
from drqv2.config.files import CONFIG_DIR, TOP_LEVEL_GROUPS, Files, read_file
from drqv2.config.overrides import override_key
from drqv2.config.settings import SETTINGS
from drqv2.envs.tasks import TASKS
from drqv2.errors import UserError

log = logging.getLogger(__name__)

# A value that asks for nothing agrees with a switch that is off.
_NOTHING: tuple[Any, ...] = (None, False, "auto", "never", [])
# The agent gets these through an interpolation, and nothing else reads them.
_PASSED_TO_AGENT = ("lr", "feature_dim", "stddev_schedule", "device")
_RATIO = "agent.update_every_steps (0.25 is four updates a step)"
_OTHER_PROJECTS_NAMES = {
    **dict.fromkeys(("replay_ratio", "utd_ratio", "utd", "updates_per_step", "gradient_steps"), _RATIO),
    **{"learning_rate": "lr", "gamma": "discount", "tau": "agent.critic_target_tau"},
}
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.(?:select|deprecated|dict\.\w+):)?[\s.'\"\[]*([\w.-]++)(?!:)")

HYDRA_KEYS = (
    *("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.sweeper.params", "hydra.launcher"),
    *("hydra.mode", "hydra.searchpath", "hydra.job.name", "hydra.job.config"),
    *("hydra.job.env_set", "hydra.job.env_copy"),
)
"""Those that work here. Only `@hydra.main` acts on the others."""
_HYDRA_DEFAULTS = (None, False, "default", "basic", ".hydra")
_INSTEAD = {
    "chdir": "for a path in the run folder, write ${hydra:runtime.output_dir}/NAME",
    "callbacks": "call drqv2.train(..., on_eval=...) from a script, with your code around it",
    "verbose|logging": "messages go to the console and train.log; from Python, configure the logger drqv2",
    "sweeper": "a sweep is a grid, and its launcher limits the jobs at once",
    "": "--hydra-help lists the keys that are",
}


def check_mode(overrides: Sequence[str], sweep: bool) -> None:
    """Refuse the keys of a sweep in a single run, and those of a single run in a sweep."""
    for override in (each.lstrip("+") for each in overrides):
        key = override_key(override).replace("/", ".")
        if sweep and is_within(key, "hydra.run"):
            raise UserError(f"{override} is for a single run; a sweep's folder is hydra.sweep.dir")
        if sweep and override.upper() == "HYDRA.MODE=RUN":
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
    """Refuse keys that nothing reads, and settings that another one overrules."""
    own_files = [flatten(each) for path, each in files.items() if not path.is_relative_to(CONFIG_DIR)]
    written = {key: value for settings in own_files for key, value in settings.items()}
    flat, choices = flatten(unresolved), unresolved["hydra"]["runtime"]["choices"]
    typed = typed_keys(overrides, flat)
    _check_hydra_keys({key: flat.get(key) for key in [*typed, *written]} | choices)
    _check_unread_keys(values, typed, _referenced(unresolved), files)
    _check_task(values, choices.get("task"), typed, files)
    if values.get("resume") is None:  # else the stored settings decide
        # A copy of config.yaml mentions every key, but chooses only those whose values it changes.
        defaults = flatten(read_file(CONFIG_DIR / "config.yaml")[0])
        chosen = {key for key, value in written.items() if value != defaults.get(key, value)}
        check_overruled(values, typed, chosen, swept, _referenced(unresolved))


def unknown_key(key: str) -> str:
    """Return the error for a key that is no setting, with the nearest one that is."""
    agents = (flatten(read_file(path)[0], "agent.") for path in CONFIG_DIR.glob("agent/*.yaml"))
    keys = [*TOP_LEVEL_GROUPS, *SETTINGS, *flatten(read_file(CONFIG_DIR / "config.yaml")[0]), *HYDRA_KEYS]
    keys = [each for each in [*keys, *(name for agent in agents for name in agent)] if each != key]
    names = {each.rpartition(".")[2]: each for each in sorted(keys, key=len, reverse=True)}
    names |= {each: each for each in keys} | _OTHER_PROJECTS_NAMES
    nearest = names[difflib.get_close_matches(key, names, n=1, cutoff=0)[0]]
    message = f"{key} is not a setting; did you mean {nearest}?"
    if key.startswith(("agent.", "env.", "hydra.job.env_set.", "hydra.sweeper.params.")):
        return f"{message} To pass a new key on, write +{key}"
    return f"{message} A key of your own needs an interpolation, ${{{key}}}, that reads it"


def typed_keys(overrides: Sequence[str], keys: Collection[str]) -> set[str]:
    """Return the dotted keys that the overrides set. `group={...}` sets the keys that it mentions."""
    typed = set()
    for override in (each for each in overrides if not each.startswith("~")):
        key, value = override_key(override), override.partition("=")[2]
        mentioned = set(re.findall(r"(\w+)\s*:", value)) if value.startswith("{") else set()
        typed |= {key, *(each for each in keys if is_within(each, key) and each.split(".")[-1] in mentioned)}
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
            cause = " and ".join(_spelled(each, flat) for each in causes)
            if flat["agent.device"] == flat.get("device"):
                cause = cause.replace("agent.device", "device")
            raise UserError(f"{_spelled(key, flat)} has no effect with {cause}; remove one of them")


def _overruled(flat: Mapping[str, Any], referenced: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each setting that has no effect, with the settings that cause this."""
    for key, setting in SETTINGS.items():
        for switch in map(str.split, setting.unused_with):
            causes = [override_key(each) for each in switch]
            if [_spelled(each, flat) for each in causes] == switch and flat.get(key) not in _NOTHING:
                yield key, causes
    for key in _PASSED_TO_AGENT:
        if key not in referenced and flat.get(key) not in (flat.get(f"agent.{key}"), "auto"):
            yield key, [f"agent.{key}"]
    if flat.get("precision") == "tf32" and flat["agent.device"] == "cpu":
        yield "precision", ["agent.device"]
    if flat.get("agent._target_") == "drqv2.DrQV2Agent" and flat.get("agent.use_tb") != flat.get("use_tb"):
        yield "agent.use_tb", ["use_tb"]


def _spelled(key: str, flat: Mapping[str, Any]) -> str:
    """Return a setting as an override."""
    if key not in flat:
        return f"no {key}"
    value = flat[key]
    return f"{key}={'null' if value is None else str(value).lower() if isinstance(value, bool) else value}"


def _check_hydra_keys(chosen: Mapping[str, Any]) -> None:
    for key, value in chosen.items():
        key = key.replace("/", ".")
        is_read = any(is_within(key, each) for each in HYDRA_KEYS)
        if key.startswith("hydra.") and not is_read and value not in _HYDRA_DEFAULTS:
            instead = next(text for pattern, text in _INSTEAD.items() if re.search(pattern, key))
            raise UserError(f"{key} is not supported: {instead}")


def _referenced(node: Any) -> set[str]:
    """Return the dotted keys that the interpolations in a nested value refer to."""
    if isinstance(node, Mapping | list):
        return set().union(*map(_referenced, node.values() if isinstance(node, Mapping) else node))
    return {key.rstrip(".") for key in _REFERENCE.findall(str(node))}


def _check_unread_keys(
    values: Mapping[str, Any], typed: Collection[str], referenced: set[str], files: Files
) -> None:
    known = {key.partition(".")[0] for key in SETTINGS}
    own = {name: value for name, value in values.items() if name not in known}
    # A key in a file is read even if the command line replaces the interpolation beside it.
    referenced_in_files = referenced | _referenced(list(files.values()))
    for key in flatten(own):
        readers = referenced if key in typed else referenced_in_files
        if any(is_within(key, each) or is_within(each, key) or key.endswith(f".{each}") for each in readers):
            continue
        path = next((path for path, settings in files.items() if key in flatten(settings)), None)
        if key in typed or not path:
            raise UserError(unknown_key(key))
        if "." in key and key in own:
            raise UserError(f"{path} has the key {key}; in a file, a dotted key is written as nested keys")
        if "." in key and key.split(".")[1] in known:
            raise UserError(f"{path} sets {key}; for top-level keys, give it the line `# @package _global_`")
        raise UserError(f"{path} sets {key}, but {unknown_key(key)}")


def _check_task(values: Mapping[str, Any], task: Any, typed: Collection[str], files: Files) -> None:
    """`task` chooses a file of settings, one of which is `task_name`."""
    if "task" not in typed:
        return
    chosen = (each for path, each in files.items() if path.parts[-2:] == ("task", f"{task}.yaml"))
    in_file, name, env = next(chosen, {}).get("task_name"), values.get("task_name"), values.get("env")
    if isinstance(env, dict) and "_target_" in env and name in TASKS:
        log.warning(f"env._target_ chooses the environment; task={task} supplies only the other settings")
    if in_file in (None, name) or "${" in str(in_file):
        return
    if "task_name" not in typed:
        raise UserError(
            f"task={task} is overruled by task_name: {name} in a config file; "
            f"add task_name={in_file} or task_name={name} to say which environment to train on"
        )
    log.warning(f"task_name={name} chooses the environment; task={task} supplies only the other settings")
