"""Values that change with the step, such as the exploration noise, and work that falls due by it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from drqv2.errors import UserError


@dataclass
class Periodic:
    """Falls due at the first update on or after each multiple of `every_steps`, and once only."""

    every_steps: int | None
    update_every_steps: float
    last_step: int | None = None

    host_only = True  # no graph reads its state, so a change in it needs no new graph

    def is_due(self, step: int) -> bool:
        """Call it once in each update. Multiples from before the updates began do not count."""
        first_previous = max(step - math.ceil(self.update_every_steps), 0)
        previous, self.last_step = first_previous if self.last_step is None else self.last_step, step
        return self.every_steps is not None and step // self.every_steps > previous // self.every_steps


def parse_schedule(spec: str | float, key: str = "stddev_schedule") -> Callable[[int], float]:
    """Read a number, `linear(a,b,T)` or `step_linear(a,b,T1,c,T2)` as a function of the step."""
    return partial(_piecewise_linear, *segments(spec, key))


def evaluate_on_device(levels: list[float], durations: list[float], step: Any) -> Any:
    """A schedule's `segments` at a step that is a tensor, without reading the tensor."""
    value = 0 * step + levels[0]
    for start, end, duration in zip(levels, levels[1:], durations, strict=False):
        value, step = value + (end - start) * (step / duration).clamp(0, 1), step - duration
    return value


def segments(spec: str | float, key: str = "stddev_schedule") -> tuple[list[float], list[float]]:
    """The levels that a schedule passes through, and the steps from each to the next."""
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
            raise UserError(f"{key} {spec!r} is not a number, linear(a,b,T) or step_linear(a,b,T1,c,T2)")
    if not all(0 <= level < math.inf for level in levels):
        raise UserError(f"{key} {spec!r} has a value that is negative or not finite")
    if not all(0 < duration < math.inf for duration in durations):
        raise UserError(f"{key} {spec!r} has a duration that is not a positive number of steps")
    return levels, durations


def _piecewise_linear(levels: list[float], durations: list[float], step: float) -> float:
    for start, end, duration in zip(levels, levels[1:], durations, strict=False):
        if step < duration:
            mix = step / duration
            return (1 - mix) * start + mix * end
        step -= duration
    return levels[-1]
