"""The counters of a run, which its snapshots and policies store."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

_COUNTERS = ("step", "episode", "updates", "first_update_step", "updated_until", "diverged_episodes")


@dataclass
class Progress:
    """A step is one action. It lasts `action_repeat` frames, which are the simulator's steps."""

    action_repeat: int
    first_update_step: int
    step: int = 0
    episode: int = 0
    updates: int = 0
    updated_until: int = 0  # the steps before this one have had their updates
    diverged_episodes: int = 0
    _start_time: float = field(default_factory=time.monotonic)

    @property
    def frame(self) -> int:
        return self.step * self.action_repeat

    @property
    def total_time(self) -> float:
        """Seconds of running, summed over resumes."""
        return time.monotonic() - self._start_time

    def state_dict(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("frame", *_COUNTERS, "total_time")}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        for name in _COUNTERS:
            setattr(self, name, state.get(name, 0))
        self._start_time = time.monotonic() - state["total_time"]
