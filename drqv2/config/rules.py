"""Rules for single values. Each takes the key and the value, and returns the value as it will be used."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from drqv2.agent.schedules import parse_schedule
from drqv2.errors import UserError

Rule = Callable[[str, Any], Any]


def _refuse(key: str, value: Any, wanted: str) -> NoReturn:
    raise UserError(f"{key} must be {wanted}, not {value!r}")


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def whole(smallest: int, largest: int = 10**12) -> Rule:
    def rule(key: str, value: Any) -> int:
        if not _is_finite(value) or value % 1 or value < smallest:  # 1e6 is a float, and welcome
            _refuse(key, value, f"a whole number of at least {smallest}")
        return int(value) if value <= largest else _refuse(key, value, f"at most {largest:,}")

    return rule


def number(wanted: str, accepts: Callable[[float], bool]) -> Rule:
    return lambda key, value: value if _is_finite(value) and accepts(value) else _refuse(key, value, wanted)


positive = number("a positive number", lambda value: value > 0)
not_negative = number("a number that is not negative", lambda value: value >= 0)
fraction = number("above 0 and at most 1", lambda value: 0 < value <= 1)


def one_of(*choices: str) -> Rule:
    return lambda key, value: value if value in choices else _refuse(key, value, " or ".join(choices))


def unless(special: Any, rule: Rule) -> Rule:
    return lambda key, value: value if value == special else rule(key, value)


def list_of(rule: Rule) -> Rule:
    def each(key: str, values: Any) -> list[Any]:
        return (
            [rule(key, v) for v in values] if isinstance(values, list) else _refuse(key, values, "a [list]")
        )

    return each


def flag(key: str, value: Any) -> bool:
    return bool(value) if value in (True, False) else _refuse(key, value, "true or false")


def text(key: str, value: Any) -> str:
    return _refuse(key, value, "text") if value is None or isinstance(value, list | dict) else str(value)


def path(key: str, value: Any) -> str:
    """Absolute, so that a run resumed from elsewhere finds it."""
    return str(Path(text(key, value)).expanduser().absolute())


def device(key: str, value: Any) -> str:
    name = str(value).lower()
    known = re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name)
    return name if known else _refuse(key, value, "auto, cpu, cuda or cuda:N")


def camera(key: str, value: Any) -> int | str:
    return value if isinstance(value, str) else whole(0)(key, value)


def schedule(key: str, value: Any) -> Any:
    parse_schedule(value)
    return value


def component(key: str, value: Any) -> dict[str, Any]:
    named = isinstance(value, dict) and isinstance(value.get("_target_"), str)
    return value if named else _refuse(key, value, "a mapping with a _target_")
