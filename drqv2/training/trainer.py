"""The training loop: the one place that knows the environment, the agent, the replay and the logs."""

from dataclasses import dataclass

from drqv2.agent import Agent
from drqv2.data import DeviceReplay
from drqv2.envs.interface import PhysicsDivergenceError
from drqv2.errors import DivergenceError
from drqv2.loggers.logger import Logger
from drqv2.training.checkpoints import Checkpoints
from drqv2.training.env_thread import EnvThread
from drqv2.training.schedule import Schedule


@dataclass
class Trainer:
    """Algorithm 1 of the paper. `drqv2.build.build_trainer` makes one from a config.

    Attributes:
        env: Steps in the background, and keeps the stacked observation.
        agent: Acts and learns.
        replay: Stores steps, and samples n-step batches on the agent's device.
        logger: Writes a row for each episode.
        checkpoints: Saves snapshots, and has policies evaluated.
        schedule: Counts steps, and says what is due.
    """

    env: EnvThread
    agent: Agent
    replay: DeviceReplay
    logger: Logger
    checkpoints: Checkpoints
    schedule: Schedule

    def run(self) -> None:
        """Train to the end. Raises `Interrupted`, `DivergenceError` or `UserError`, after saving."""
        with self.checkpoints:
            while not self.schedule.finished:
                first_step = self.schedule.step
                try:
                    self.run_episode()
                except DivergenceError as error:
                    self._skip_episode(first_step, error)
            self.logger.check_losses()
            self.checkpoints.finish()

    def run_episode(self) -> None:
        env, agent, replay, logger, schedule = self.env, self.agent, self.replay, self.logger, self.schedule
        step = env.reset()
        replay.start_episode(step)
        logger.start_episode(step)

        while not step.last:
            if schedule.finished:
                return
            self.checkpoints.before_step()
            action = agent.act(env.observation, schedule.step, eval_mode=False)
            env.start_step(action)  # runs beside the update, which does not depend on it
            if schedule.update_is_due:
                logger.log_update(agent.update(replay.sample(), schedule.step))
                schedule.updates += 1
            step = env.finish_step()
            replay.add(action, step)
            schedule.step += 1
            logger.log_step(step)

        schedule.episode += 1
        logger.end_episode()
        self.checkpoints.after_episode()

    def _skip_episode(self, first_step: int, error: DivergenceError) -> None:
        """Go on past diverged physics if the schedule allows it. Otherwise raise, naming the first cause."""
        self.logger.check_losses()  # a NaN loss shows first as a NaN action
        error.at_step(self.schedule.step)
        if not isinstance(error, PhysicsDivergenceError):
            raise error
        if not self.schedule.skips_diverged:
            raise PhysicsDivergenceError(f"{error}; skip_diverged_episodes=true goes on past it") from error
        self.schedule.skip_episode(first_step)
        self.logger.skip_episode(str(error))
        self.checkpoints.after_episode()
