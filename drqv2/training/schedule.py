"""When to update, when to evaluate and when to end."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from drqv2.runs.progress import Progress


@dataclass(kw_only=True)
class Schedule(Progress):
    """A run's counters, with the intervals that say what is due at the current step.

    Attributes:
        total_steps: Where the run ends, or None if it goes on until it is stopped.
        update_every_steps: The interval between updates, which begin at `first_update_step`. Update
            number `n` belongs to the step `floor(n * update_every_steps)`, so 0.25 gives each step four.
        eval_every_steps: The interval between evaluations, or None for no evaluations.
        skips_diverged: Whether an episode whose physics diverges is dropped, instead of ending the run.
    """

    total_steps: int | None
    update_every_steps: float
    eval_every_steps: int | None = None
    skips_diverged: bool = False

    def __post_init__(self) -> None:
        self._steps, self._updates = Fraction(self.update_every_steps).limit_denominator().as_integer_ratio()
        self._next_evaluation = 0

    @property
    def total_frames(self) -> int | None:
        return self.total_steps and self.total_steps * self.action_repeat

    @property
    def finished(self) -> bool:
        return self.total_steps is not None and self.step >= self.total_steps

    @property
    def evaluation_is_due(self) -> bool:
        return self.eval_every_steps is not None and (self.step == self._next_evaluation or self.finished)

    def take_updates(self, steps: int) -> list[int]:
        """The step of each update that is due in the next `steps` steps, and has not been taken yet."""
        start, end = max(self.step, self.first_update_step, self.updated_until), self.step + steps
        self.updated_until = end
        first, last = (-(-step * self._updates // self._steps) for step in (start, end))
        return [number * self._steps // self._updates for number in range(first, last)]

    def advance(self) -> None:
        """Count one step."""
        self.step += 1
        if self.eval_every_steps and self.step > self._next_evaluation:
            self._next_evaluation += self.eval_every_steps

    def skip_episode(self, steps: int) -> None:
        """Count an episode that diverged in the current step, the last of its `steps`."""
        self.diverged_episodes += 1
        if self.step - steps + 1 < self.first_update_step or not self.updates:
            self.first_update_step += steps  # the replay must still get its seed steps

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        super().load_state_dict(state)
        if interval := self.eval_every_steps:
            self._next_evaluation = -(-self.step // interval) * interval
