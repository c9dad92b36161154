"""The config of a resumed run: the stored one, with those overrides that leave the experiment as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from drqv2.config.composition import compose
from drqv2.config.experiment import flatten, role_of, with_defaults
from drqv2.config.overrides import override_key
from drqv2.config.schema import SETTINGS, task_name_of
from drqv2.config.settings import OFFLINE
from drqv2.errors import UserError
from drqv2.validation import check

_SPELLED_OUT = ("camera", "demos.path", "init_from", "proprio")  # stored as their rules return them


def resumed_values(
    stored: Mapping[str, Any],
    stored_overrides: Sequence[str],
    given: Mapping[str, Any],
    overrides: Sequence[str],
    forced: Sequence[str] = (),
) -> dict[str, Any]:
    """`given` is what `overrides` compose to today. Only their keys, and `forced`, are taken from it."""
    values = with_defaults(stored)
    old, new = flatten(values), flatten(given) | {"task_name": task_name_of(given)}
    for key in [*_asked_for(new, stored_overrides, overrides), *forced]:
        if key in _SPELLED_OUT:
            new[key] = check(SETTINGS[key].kind, new.get(key), key)
        # The stored count is what `auto` meant for this run, and another would change its last bits.
        if new.get(key) == old.get(key) or (key, new.get(key)) == ("threads", "auto"):
            continue
        if not _may_change(key, old, new):
            raise UserError(
                f"{key}={new.get(key)!r} would change the experiment, which has {key}={old.get(key)!r}; "
                "start a new run for that"
            )
        group, _, name = key.rpartition(".")
        (values[group] if group else values)[name] = new.get(key)
    return values


def _may_change(key: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    if old["offline"] and (key == "offline" or (key in SETTINGS and OFFLINE in SETTINGS[key].unused_with)):
        return True  # it has had no effect so far
    return role_of(key) != "learning" or bool(key == "demos.path" and old[key] and new[key])  # they may move


def _with_files(overrides: Sequence[str]) -> dict[str, Any]:
    files = {override_key(each): each for each in overrides if override_key(each) in ("task", "preset")}
    try:
        return flatten(compose(list(files.values())))
    except UserError:  # they are the user's own, or are gone
        return flatten(compose())


def _asked_for(
    new: Mapping[str, Any], stored_overrides: Sequence[str], overrides: Sequence[str]
) -> list[str]:
    keys = []
    for override in overrides:
        key = override_key(override)
        if key.startswith("hydra"):
            continue
        if override.startswith("~") and override not in stored_overrides:
            raise UserError(f"{override} would remove a setting of the experiment; start a new run for that")
        if named := [other for other in new if other == key or other.startswith(f"{key}.")]:
            keys += named
        elif override not in stored_overrides:
            # A file chosen for the first time, such as preset=debug, asks for all that it changes.
            before = [flatten(compose()), _with_files(stored_overrides)]
            keys += ["task_name"] if key == "task" else []
            keys += [other for other, value in new.items() if all(value != b.get(other) for b in before)]
    return keys + [f"agent.{key}" for key in ("device", "use_tb") if key in keys and f"agent.{key}" in new]
