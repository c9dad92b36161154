"""The types of those settings that are more than a number, a flag or a name."""

import fractions
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from drqv2.envs.scenes import SCENES, has_folder
from drqv2.errors import UserError
from drqv2.schedules import segments
from drqv2.validation import (
    LOWER_CASE,
    AbsolutePath,
    Accepts,
    Component,
    Device,
    Flag,
    Model,
    Text,
    check,
    number,
    then,
    whole,
)

Auto = Literal["auto"]
Seed = Annotated[int, whole(0, 2**32 - 1)]


def _one_or_several(cameras: Any) -> Any:
    if isinstance(cameras, list) and not 1 <= len(cameras) <= 8:
        raise ValueError(f"must be a list of 1 to 8 cameras, not {cameras!r}")
    return cameras[0] if isinstance(cameras, list) and len(cameras) == 1 else cameras


def _noise_schedule(value: Any) -> Any:
    segments(value, "stddev_schedule")
    return value


def _exponent_schedule(value: Any) -> Any:
    if max(segments(value, "replay.importance_exponent")[0]) > 1:
        raise ValueError(f"must be at most 1 throughout, not {value!r}")
    return value


def _environment(node: dict[str, Any]) -> dict[str, Any]:
    if "_target_" not in node and (others := sorted(node.keys() - {"kwargs"})):
        raise UserError(f"env.{others[0]} needs an env._target_; gymnasium.make gets env.kwargs.{others[0]}")
    return {"kwargs": {}} | node | {"kwargs": check(dict[str, Any], node.get("kwargs", {}), "env.kwargs")}


def _wrapper(node: dict[str, Any]) -> dict[str, Any]:
    """Make a folder of backgrounds absolute, so that a run that is resumed from elsewhere finds it."""
    return node | {"folder": check(AbsolutePath, node["folder"], "folder")} if has_folder(node) else node


Wrapper = Annotated[Component, then(_wrapper, "a mapping with a _target_")]


class _Condition(Model):
    name: Text
    wrappers: list[Wrapper]


def _conditions(entries: list[Any]) -> list[Any]:
    entries = [
        dict(check(_Condition, each, "eval_conditions")) if isinstance(each, dict) else each
        for each in entries
    ]
    seen = set()
    for name in (each["name"] if isinstance(each, dict) else each for each in entries):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise ValueError(f"has the name {name!r}; use up to 64 letters, digits, _ and -")
        column = name.lower().replace("-", "_")  # as the CSV reader spells it
        if column == "plain":
            raise ValueError(f"has the name {name!r}, which is the unchanged task's")
        if column in seen:
            raise ValueError(f"has the name {name!r} twice")
        seen.add(column)
    if unknown := [each for each in entries if isinstance(each, str) and each not in SCENES]:
        raise ValueError(f"has the unknown scene {unknown[0]!r}; the scenes are {', '.join(SCENES)}")
    return entries


def _as_ratio(value: Any) -> Any:
    """Read 1/4 as 0.25, and 2.0 as 2."""
    with suppress(ValueError, ZeroDivisionError):
        if isinstance(value, float) or re.fullmatch(r"\d{1,12}(/\d{1,12})?", str(value)):
            ratio = fractions.Fraction(str(value))
            return int(ratio) if ratio.denominator == 1 else float(ratio)
    return value


Cadence = Annotated[float, number("a number of at least 0.001", 10**12, ge=0.001), BeforeValidator(_as_ratio)]
# The agent checks its own keys. These are the ones that the trainer reads too.
AGENT_KEYS = {
    "device": Device,
    "update_every_steps": Cadence,
    "encoder": Component,
    "augmentation": Component,
}


def _agent(node: dict[str, Any]) -> dict[str, Any]:
    return node | {
        key: check(kind, node[key], f"agent.{key}") for key, kind in AGENT_KEYS.items() if key in node
    }


_Camera = str | Annotated[int, whole(0, 10_000)]
Cameras = Annotated[
    _Camera | list[_Camera], then(_one_or_several, "an index or a name, or a [list] of up to 8")
]
FlagOrNames = Annotated[Flag | list[str], then(lambda v: v or False, "true, false or a [list] of names")]
NoiseSchedule = Annotated[Any, then(_noise_schedule, "a number, linear(a,b,T) or step_linear(a,b,T1,c,T2)")]
ExponentSchedule = Annotated[
    Any, then(_exponent_schedule, "from 0 to 1, or a schedule such as linear(0.4,1,T)")
]
EnvironmentNode = Annotated[dict[str, Any], then(_environment, "a mapping")]
AgentNode = Annotated[Component, then(_agent, "a mapping with a _target_")]
Tracker = Annotated[Literal["wandb", "mlflow"], LOWER_CASE] | Component
Conditions = Annotated[
    list[str | dict[str, Any]],
    then(_conditions, "a [list], each item a scene's name or {name: NAME, wrappers: [...]}"),
]
Comparable = Literal[
    "task", "env", "action_repeat", "frame_stack", "image_size", "camera", "proprio", "discount", "wrappers"
]
TaskName = Annotated[str, Accepts("a suite or manipulation task, or gym/ID", is_text=True)]
