"""What the loop does between steps, so that a run is evaluated, and can be stopped and resumed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from drqv2.envs import PhysicsDivergenceError
from drqv2.errors import DivergenceError
from drqv2.evaluation.periodic import Evaluations
from drqv2.loggers.logger import Logger
from drqv2.resources.stopping import StopCheck
from drqv2.training.schedule import Schedule
from drqv2.training.snapshots import Snapshots

log = logging.getLogger(__name__)

_STEP_GRACE_SECONDS = 3


@dataclass
class Checkpoints:
    """Keeps snapshots and evaluated policies. As a context manager, it saves when the loop raises."""

    snapshots: Snapshots
    evaluations: Evaluations
    check_stop: StopCheck
    schedule: Schedule
    logger: Logger
    stop_if_dead: bool = False
    _is_in_step = False

    def __enter__(self) -> None:
        # A snapshot at the start stores the overrides just given, and shows at once that saving works.
        self.snapshots.save()
        self.evaluations.resume()

    def end_if_dead(self) -> None:
        """Make this step the schedule's last, if the run is dead and the user asked for that."""
        if self.stop_if_dead and self.logger.examination.diagnosis and not self.schedule.finished:
            log.info(f"Stopping at frame {self.schedule.frame:,}, because of stop_if_dead=true")
            self.schedule.total_steps = self.schedule.step

    def before_step(self) -> None:
        """Save if that is due, stop if the run must, and evaluate if that is due."""
        if self.snapshots.is_due:
            with self.logger.stopwatch.save:
                self.snapshots.keep_up()
                self.evaluations.remove_stale_policies(self.snapshots.frames)
        with self.logger.stopwatch.eval:
            self.check_stop()
            self.evaluations.before_step()

    def guard(self, step: Callable[[], None]) -> None:
        """Take a step. No snapshot can be made within one, so a signal waits a few seconds for its end."""
        self._is_in_step = True
        try:
            with self.check_stop.signals.interruptible(_STEP_GRACE_SECONDS):
                step()
        except DivergenceError as error:
            self.logger.metrics.check_losses()  # a NaN loss shows first as a NaN action
            raise error.at_step(self.schedule.step) from error.__cause__
        self._is_in_step = False

    def finish(self) -> None:
        """Evaluate and save the final policy, and write the last snapshot."""
        self.logger.metrics.check_losses()
        self.evaluations.finish()
        self.snapshots.save(finished=True)
        self.evaluations.remove_stale_policies(self.snapshots.frames)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # The snapshots on disk are from before the learning diverged, so they must stay.
        if not error or (
            isinstance(error, DivergenceError) and not isinstance(error, PhysicsDivergenceError)
        ):
            return
        try:
            self.snapshots.write() if self._is_in_step else self.snapshots.save()
        except Exception as failure:
            log.warning(f"the latest state could not be saved: {failure}")
