"""Rules for single values.

A rule takes a key and its value, and returns the value as it will be used, or raises `UserError` naming
the key. Its docstring says what it accepts, and docs/settings.md is made from that.
"""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from drqv2.agent.schedules import parse_schedule, segments
from drqv2.errors import UserError

Rule = Callable[[str, Any], Any]

_LARGEST_NUMBER = 1e30  # well inside float32


def _refuse(key: str, value: Any, wanted: str) -> NoReturn:
    raise UserError(f"{key} must be {wanted}, not {value!r}")


def _described(rule: Rule, accepts: str) -> Rule:
    rule.__doc__ = accepts
    return rule


def _is_finite(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def whole(smallest: int, largest: int = 10**12) -> Rule:
    def rule(key: str, value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}", value):  # Hydra reads 010 as text
            value = int(value)
        if not _is_finite(value) or value % 1 or value < smallest:  # 1e6 is a float, and is accepted
            _refuse(key, value, f"a whole number of at least {smallest}")
        return int(value) if value <= largest else _refuse(key, value, f"at most {largest:,}")

    return _described(rule, f"{smallest} to {'10^12' if largest == 10**12 else f'{largest:,}'}")


def number(wanted: str, accepts: Callable[[float], bool], largest: float = _LARGEST_NUMBER) -> Rule:
    def rule(key: str, value: Any) -> Any:
        if not _is_finite(value) or not accepts(value):
            _refuse(key, value, wanted)
        return value if value <= largest else _refuse(key, value, f"at most {largest:,g}")

    return _described(rule, wanted if largest == _LARGEST_NUMBER else f"{wanted} up to {largest:,g}")


def positive_up_to(largest: float) -> Rule:
    return number("a positive number", lambda value: value > 0, largest)


positive = positive_up_to(_LARGEST_NUMBER)
not_negative = number("0 or a positive number", lambda value: value >= 0)
fraction = number("above 0 and at most 1", lambda value: 0 < value <= 1)


def one_of(*choices: str) -> Rule:
    wanted = " or ".join(choices)
    return _described(lambda key, value: value if value in choices else _refuse(key, value, wanted), wanted)


def unless(special: Any, rule: Rule) -> Rule:
    """Accept the value `special` as it is, and apply `rule` to any other."""
    name = "null" if special is None else special

    def either(key: str, value: Any) -> Any:
        try:
            return value if value == special else rule(key, value)
        except UserError as error:
            raise UserError(str(error).replace(" must be ", f" must be {name} or ", 1)) from None

    return _described(either, f"{name}, or {rule.__doc__}")


def list_of(rule: Rule) -> Rule:
    def each(key: str, values: Any) -> list[Any]:
        if not isinstance(values, list):
            _refuse(key, values, "a [list]")
        return [rule(key, value) for value in values]

    return _described(each, f"a list, each item {rule.__doc__}")


def flag(key: str, value: Any) -> bool:
    """true or false"""
    return bool(value) if value in (True, False) else _refuse(key, value, "true or false")


def text(key: str, value: Any) -> str:
    """text"""
    return _refuse(key, value, "text") if value is None or isinstance(value, list | dict) else str(value)


def expand_path(key: str, value: Any) -> Path:
    """Return a path that the user gave, with a leading ~ expanded. `key` names it in errors."""
    name = text(key, value)
    if not name.strip():
        raise UserError(f"{key} is empty, and must be a path; is a shell variable not set?")
    if "\0" in name or any(len(part.encode(errors="replace")) > 255 for part in name.split("/")):
        _refuse(key, name, "a path whose parts have at most 255 bytes and no NUL")
    try:
        return Path(name).expanduser()
    except RuntimeError:
        user = name.partition("/")[0]
        raise UserError(
            f"{key}={name}: {user} is no user's home; for a folder of that name, write ./{name}"
        ) from None


def path(key: str, value: Any) -> str:
    """a path"""
    return str(expand_path(key, value).absolute())  # so that a run resumed from elsewhere finds it


def device(key: str, value: Any) -> str:
    """auto, cpu, cuda or cuda:N"""
    name = str(value).lower()
    known = re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name)
    return name if known else _refuse(key, value, "auto, cpu, cuda or cuda:N")


def camera(key: str, value: Any) -> int | str:
    """an index or a name"""
    return value if isinstance(value, str) else whole(0, 10_000)(key, value)


def cameras(key: str, value: Any) -> Any:
    """an index or a name, or a list of up to 8"""
    if not isinstance(value, list):
        return camera(key, value)
    views = [camera(key, each) for each in value]
    if not 1 <= len(views) <= 8:
        _refuse(key, value, "a list of 1 to 8 cameras")
    return views if len(views) > 1 else views[0]


def flag_or_names(key: str, value: Any) -> bool | list[str]:
    """true, false, or a list of names"""
    if isinstance(value, list):
        return list_of(text)(key, value) or False
    return value if isinstance(value, bool) else _refuse(key, value, "true, false or a [list] of names")


def exponent_schedule(key: str, value: Any) -> Any:
    """a number from 0 to 1, or a schedule such as linear(0.4,1,T)"""
    return value if max(segments(value, key)[0]) <= 1 else _refuse(key, value, "at most 1 throughout")


def tracker(key: str, value: Any) -> Any:
    """wandb, mlflow, or a mapping with a _target_"""
    if isinstance(value, dict):
        return component(key, value)
    return one_of("wandb", "mlflow")(key, str(value).lower())


def schedule(key: str, value: Any) -> Any:
    """a number, linear(a,b,T) or step_linear(a,b,T1,c,T2)"""
    parse_schedule(value)
    return value


def component(key: str, value: Any) -> dict[str, Any]:
    """a mapping with a _target_"""
    named = isinstance(value, dict) and isinstance(value.get("_target_"), str)
    return value if named else _refuse(key, value, "a mapping with a _target_")


def variables(key: str, value: Any) -> dict[str, str]:
    """a mapping of environment variables"""
    for name, content in (value or {}).items():
        if not name or "=" in name or "\0" in name + content:
            _refuse(key, {name: content}, "a mapping of environment variables")
    return dict(value or {})
