"""How much exploration noise there is at each step."""

import math
import re
from collections.abc import Callable
from functools import partial

from drqv2.errors import UserError


def parse_schedule(spec: str | float) -> Callable[[int], float]:
    """Read a number, `linear(a,b,T)` or `step_linear(a,b,T1,c,T2)` as a function of the step."""
    call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(spec))
    name, arguments = call.groups() if call else (None, str(spec))
    try:
        numbers = [float(argument) for argument in arguments.split(",")]
    except ValueError:
        numbers = []

    match name, numbers:
        case None, [a]:
            levels, durations = [a], []
        case "linear", [a, b, t]:
            levels, durations = [a, b], [t]
        case "step_linear", [a, b, t1, c, t2]:
            levels, durations = [a, b, c], [t1, t2]
        case _:
            raise UserError(
                f"stddev_schedule {spec!r} is not a number, linear(a,b,T) or step_linear(a,b,T1,c,T2)"
            )
    if not all(0 <= level < math.inf for level in levels):
        raise UserError(f"stddev_schedule {spec!r} has a deviation that is negative or not finite")
    if not all(0 < duration < math.inf for duration in durations):
        raise UserError(f"stddev_schedule {spec!r} has a duration that is not a positive number of steps")
    return partial(_piecewise_linear, levels, durations)


def _piecewise_linear(levels: list[float], durations: list[float], step: float) -> float:
    for start, end, duration in zip(levels, levels[1:], durations, strict=False):
        if step < duration:
            mix = step / duration
            return (1 - mix) * start + mix * end
        step -= duration
    return levels[-1]
