"""Where the loop's time goes, measured around its collaborators so that the loop has no timers."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")

PHASES = ("env", "act", "replay", "update", "eval", "save")
COLUMNS = ("fps", *(f"{phase}_time" for phase in PHASES))


class Stopwatch:
    def __init__(self, frame: int) -> None:
        self._restart(frame)

    def timing(self, phase: str, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, with the time of its calls added to `phase`."""

        def timed(*args: Any, **kwargs: Any) -> T:
            start = perf_counter()
            result = function(*args, **kwargs)
            self._seconds[phase] += perf_counter() - start
            return result

        return timed

    def lap(self, frame: int) -> dict[str, float]:
        """The speed, and the seconds in each phase, since the last lap."""
        fps = (frame - self._frame) / (perf_counter() - self._start)
        row = dict(zip(COLUMNS, [fps, *(round(s, 4) for s in self._seconds.values())], strict=True))
        self._restart(frame)
        return row

    def _restart(self, frame: int) -> None:
        self._frame, self._start, self._seconds = frame, perf_counter(), dict.fromkeys(PHASES, 0.0)
