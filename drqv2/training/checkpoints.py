"""What the loop does between steps and between episodes, so that a run can be stopped and resumed."""

import logging
from collections.abc import Callable

from drqv2.envs.interface import PhysicsDivergenceError
from drqv2.errors import DivergenceError
from drqv2.evaluation.periodic import Evaluations
from drqv2.training.snapshots import Snapshots

log = logging.getLogger(__name__)


class Checkpoints:
    """Keeps snapshots and evaluated policies. As a context manager, it saves when the loop raises.

    Args:
        snapshots: Saves the whole state.
        evaluations: Saves and evaluates policies.
        check_stop: Raises if the run should stop.
        before_copy: Finishes any work that the state must include.
    """

    def __init__(
        self,
        snapshots: Snapshots,
        evaluations: Evaluations,
        check_stop: Callable[[], None],
        before_copy: Callable[[], None],
    ) -> None:
        self._before_copy = before_copy
        self._snapshots, self._evaluations, self._check_stop = snapshots, evaluations, check_stop

    def __enter__(self) -> None:
        self._snapshots.copy_state()
        self._evaluations.resume()

    def before_step(self) -> None:
        """Stop if the run must, and evaluate if that is due."""
        self._check_stop()
        self._evaluations.before_step()

    def after_episode(self) -> None:
        """Copy the state, and write it if a snapshot is due."""
        self._before_copy()
        self._snapshots.copy_state()
        self._evaluations.remove_stale_policies(self._snapshots.frames)

    def finish(self) -> None:
        """Evaluate and save the final policy, and write the last snapshot."""
        self._evaluations.finish()
        self._snapshots.write(finished=True)
        self._evaluations.remove_stale_policies(self._snapshots.frames)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # The snapshots on disk are from before the learning diverged, so they must stay.
        learning_diverged = isinstance(error, DivergenceError) and not isinstance(
            error, PhysicsDivergenceError
        )
        if error and not learning_diverged:
            try:
                self._snapshots.write()
            except Exception as failure:
                log.warning(f"the latest state could not be saved: {failure}")
