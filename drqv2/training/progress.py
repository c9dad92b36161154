"""How far a run has come, and where its time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PHASES = ("env", "act", "replay", "update", "eval", "save")


@dataclass
class Progress:
    action_repeat: int
    first_update_step: int
    step: int = 0
    episode: int = 0
    updates: int = 0
    earlier_seconds: float = 0.0  # of the processes before this one

    def __post_init__(self) -> None:
        self._started = time.monotonic()

    @property
    def frame(self) -> int:
        return self.step * self.action_repeat

    @property
    def total_time(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._started

    def state_dict(self) -> dict[str, float]:
        counters = ("frame", "step", "episode", "updates", "first_update_step", "total_time")
        return {name: getattr(self, name) for name in counters}

    def load_state_dict(self, state: dict[str, float]) -> None:
        for name in ("step", "episode", "updates", "first_update_step"):
            setattr(self, name, state[name])
        self.earlier_seconds, self._started = state["total_time"], time.monotonic()


class Stopwatch:
    def __init__(self, frame: int) -> None:
        self._restart(frame)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - start

    def lap(self, frame: int) -> dict[str, float]:
        """The speed, and the seconds in each phase, since the last lap."""
        row = {"fps": (frame - self._frame) / (time.perf_counter() - self._start)}
        row |= {f"{phase}_time": round(seconds, 4) for phase, seconds in self._seconds.items()}
        self._restart(frame)
        return row

    def _restart(self, frame: int) -> None:
        self._frame, self._start, self._seconds = frame, time.perf_counter(), dict.fromkeys(PHASES, 0.0)
