"""Where the loop's time goes."""

from collections import deque
from time import perf_counter

from drqv2.runs.columns import PHASES

_COLUMNS = ("fps", *(f"{phase}_time" for phase in PHASES))


class _Timer:
    """Adds up the time of the blocks that it is entered for."""

    seconds = 0.0

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += perf_counter() - self._start


class Stopwatch:
    """Has a timer for each phase, as in `with stopwatch.update:`.

    The speed is over as many laps as there are `envs`, because their episodes may all end in one round.
    """

    def __init__(self, frame: int, envs: int) -> None:
        self._starts: deque[tuple[int, float]] = deque(maxlen=envs)  # the frame and the time
        self._timers = [_Timer() for _ in PHASES]
        self.env, self.act, self.replay, self.update, self.eval, self.save = self._timers
        self.restart(frame)

    def lap(self, frame: int) -> dict[str, float]:
        """The speed, and the seconds in each phase since the last lap."""
        first_frame, start = self._starts[0]
        fps = (frame - first_frame) / (perf_counter() - start)
        row = dict(zip(_COLUMNS, [fps, *(round(timer.seconds, 4) for timer in self._timers)], strict=True))
        self._start_lap(frame)
        return row

    def restart(self, frame: int) -> None:
        self._starts.clear()
        self._start_lap(frame)

    def _start_lap(self, frame: int) -> None:
        self._starts.append((frame, perf_counter()))
        for timer in self._timers:
            timer.seconds = 0.0
