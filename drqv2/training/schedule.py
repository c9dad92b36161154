"""When to update, when to evaluate and when to end."""

from dataclasses import dataclass

from drqv2.runs.progress import Progress


@dataclass(kw_only=True)
class Schedule(Progress):
    """A run's counters, with the intervals that say what is due at the current step.

    Attributes:
        total_steps: Where the run ends, or None if it goes on until it is stopped.
        update_every_steps: The interval between updates, which begin at `first_update_step`.
        eval_every_steps: The interval between evaluations, or None for no evaluations.
        skips_diverged: Whether an episode whose physics diverges is dropped, instead of ending the run.
    """

    total_steps: int | None
    update_every_steps: int
    eval_every_steps: int | None = None
    skips_diverged: bool = False

    @property
    def total_frames(self) -> int | None:
        return self.total_steps and self.total_steps * self.action_repeat

    @property
    def finished(self) -> bool:
        return self.total_steps is not None and self.step >= self.total_steps

    @property
    def update_is_due(self) -> bool:
        return self.step >= self.first_update_step and self.step % self.update_every_steps == 0

    @property
    def evaluation_is_due(self) -> bool:
        return self.eval_every_steps is not None and (self.finished or self.step % self.eval_every_steps == 0)

    def skip_episode(self, first_step: int) -> None:
        """Count the episode that began at `first_step` and diverged in the current step."""
        self.step += 1
        self.diverged_episodes += 1
        if first_step < self.first_update_step:  # the replay must still get its seed steps
            self.first_update_step += self.step - first_step
