"""The config of a resumed run: the stored one, with those changes that leave the experiment as it is."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

from drqv2.config.composition import compose
from drqv2.config.declaration import flatten, is_within
from drqv2.config.experiment import role_of
from drqv2.config.kinds import AGENT_KEYS
from drqv2.config.overrides import override_key
from drqv2.config.schema import Config, task_name_of
from drqv2.config.settings import OFFLINE, SETTINGS, Invocation
from drqv2.config.unused import check_overruled, typed_keys
from drqv2.errors import UserError
from drqv2.validation import check

_FILE_GROUPS = ("task", "agent", "preset", "sweep")
# A default that changed between releases is not an edit of the user's, so the stored value stays.
_FORMER_DEFAULTS = {"precision": "fp32", "old_images": True}


def config_in_force(
    values: Mapping[str, Any],
    overrides: Sequence[str],
    forced_settings: Sequence[str] = (),
    stored: Mapping[str, Any] | None = None,
    stored_overrides: Sequence[str] = (),
) -> tuple[Config, list[str]]:
    """Return the config to train with, and every override that the run has been given.

    Args:
        values: What `overrides` compose to today.
        forced_settings: Keys to take from `values` even if nothing names them. A sweep gives these.
        stored: The upgraded config of the run to continue, or None for a new run.

    Raises:
        UserError: A value is wrong, has no effect, or would make the run another experiment.
    """
    if stored is None:
        return Config.from_values(values), list(overrides)
    merged = copy.deepcopy(dict(stored))
    old, new = flatten(stored), flatten(values) | {"task_name": task_name_of(values)}
    if not set(new["import_paths"]) <= set(old["import_paths"]):  # such as a new --config-dir
        merged["import_paths"] = list(dict.fromkeys(new["import_paths"] + old["import_paths"]))
    is_named, is_sweep = values.get("resume") is not None, bool(forced_settings)
    asked = [*_typed(new, overrides, stored_overrides), *forced_settings]
    if not is_sweep:  # a sweep compared its files with the run at launch
        asked += _asked_by_files(old, new, overrides, stored_overrides, is_named)
    for key in (key for key in asked if key not in Invocation.model_fields):
        value = _checked(key, new.get(key))
        # The stored count is what `auto` meant for this run, and another would change its last bits.
        if value == old.get(key) or (key, value) == ("threads", "auto"):
            continue
        if not _may_change(key, value, old):
            raise UserError(
                f"{key}={value!r} would change the experiment, which has {key}={old.get(key)!r}; "
                "start a new run for that, or give only resume=FOLDER to go on as it was"
            )
        group, _, name = key.rpartition(".")
        (merged[group] if group else merged)[name] = value
    if not is_sweep:  # in a sweep, a setting may be meant for its other jobs
        check_overruled(merged, typed_keys([each for each in overrides if each not in stored_overrides], new))
    return Config.from_values(merged), list(dict.fromkeys([*stored_overrides, *overrides]))


def _checked(key: str, value: Any) -> Any:
    """Return a value as it would be stored."""
    kind = SETTINGS[key].kind if key in SETTINGS else AGENT_KEYS.get(key.removeprefix("agent."))
    return value if kind is None or value is None else check(kind, value, key)


def _may_change(key: str, value: Any, old: Mapping[str, Any]) -> bool:
    if old["offline"] and (key == "offline" or (key in SETTINGS and OFFLINE in SETTINGS[key].unused_with)):
        return True  # an offline run has not used these settings yet
    moves_demos = bool(key == "demos.path" and old[key] and value)
    return role_of(key) != "learning" or moves_demos


def _typed(new: Mapping[str, Any], overrides: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """Return the keys that the overrides set."""
    for override in (each for each in overrides if each.startswith("~") and each not in earlier):
        raise UserError(f"{override} would remove a setting of the experiment; start a new run for that")
    typed = _value_keys(overrides)
    typed |= {f"agent.{key}" for key in typed & {"device", "use_tb"}}
    return [key for key in new if any(is_within(key, each) for each in typed)]


def _asked_by_files(
    old: Mapping[str, Any],
    new: Mapping[str, Any],
    overrides: Sequence[str],
    earlier: Sequence[str],
    is_named: bool,
) -> list[str]:
    """Return the keys that the command's files set. `is_named` is whether it has `resume=`."""
    kept = _value_keys(earlier)
    kept |= {"import_paths", "measured"} | {f"agent.{key}" for key in kept}  # as lr sets agent.lr
    kept |= {"task_name"} if kept & {"env", "env._target_"} else set()
    kept |= {k for k, was in _FORMER_DEFAULTS.items() if (old[k], new.get(k)) == (was, SETTINGS[k].default)}
    untyped = [key for key in {**old, **new} if not any(is_within(key, each) for each in kept)]

    first, chosen = _file_choices(earlier[::-1]).values(), _file_choices(overrides)
    added = [group for group, each in chosen.items() if each not in earlier]
    if not added and set(first) <= set(overrides) and (first or not is_named):
        return untyped  # the command is repeated, so any difference is an edit to a file
    # Other commands leave files out, so they ask only for what differs from the packaged ones.
    repeated = [each for each in overrides if each in earlier]
    packaged = [_packaged_values(each) for each in ([], earlier, repeated)]
    changed = [key for key, value in new.items() if all(value != each.get(key) for each in packaged)]
    changed += [key for group, key in (("task", "task_name"), ("agent", "agent._target_")) if group in added]
    return [key for key in changed if key in untyped or (added and key != "import_paths")]


def _packaged_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Compose the packaged files that these choose, and nothing else: the run may be a stranger's."""
    choices = [each for each in _file_choices(overrides).values() if re.fullmatch(r"\w+=[\w\[\],]+", each)]
    try:
        return flatten(compose(choices))
    except UserError:  # some are the user's own
        return flatten(compose())


def _file_choices(overrides: Sequence[str]) -> dict[str, str]:
    return {override_key(each): each for each in overrides if override_key(each) in _FILE_GROUPS}


def _value_keys(overrides: Sequence[str]) -> set[str]:
    return set(map(override_key, overrides)) - set(_FILE_GROUPS)
