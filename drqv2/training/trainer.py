"""The training loop."""

from dataclasses import dataclass

from drqv2.training.checkpoints import Checkpoints
from drqv2.training.collector import Collector, OfflineCollector
from drqv2.training.learner import Learner
from drqv2.training.schedule import Schedule


@dataclass
class Trainer:
    """Algorithm 1 of the paper. `drqv2.build.trainer.build_trainer` makes one from a config.

    Attributes:
        collector: Acts in the environments, and stores their steps in the replay.
        learner: Updates the agent on batches from a source.
        checkpoints: Saves snapshots, has policies evaluated, and stops the run when it must.
        schedule: Counts steps, and says what is due.
    """

    collector: Collector | OfflineCollector
    learner: Learner
    checkpoints: Checkpoints
    schedule: Schedule

    def run(self) -> None:
        """Train to the end. Raises `Interrupted`, `DivergenceError` or `UserError`, after saving."""
        with self.checkpoints:
            self.checkpoints.end_if_dead()  # a resumed run may be dead already
            while not self.schedule.finished:
                self.checkpoints.before_step()
                self.checkpoints.guard(self.step)
                self.checkpoints.end_if_dead()
            self.checkpoints.finish()

    def step(self) -> None:
        """Advance the schedule by one step of one environment."""
        under_way = self.collector.start_steps()
        self.learner.learn(under_way)  # beside the environments, whose steps do not depend on it
        self.learner.end_step(self.collector.finish_step())
