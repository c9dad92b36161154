"""Acts in the training environments, and stores their steps in the replay."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from drqv2.agent import Agent, act_all
from drqv2.envs import PhysicsDivergenceError
from drqv2.loggers.logger import Logger
from drqv2.training.episodes import EpisodeRecorder
from drqv2.training.schedule import Schedule

_RESET_TRIES = 100  # a reset that diverges takes no step, so a run could otherwise try for ever


class Collector:
    """Starts a step in every environment at once, and takes the results one by one, in a fixed order.

    Each result is one step of the schedule, so nothing depends on which environment is quickest.

    Args:
        envs: One for each environment.
        repeats: Whether an episode follows from its first state and its actions, as far as is known.
        overlap: Whether the update may run while environments are stepping.
    """

    def __init__(
        self,
        envs: Sequence[EpisodeRecorder],
        agent: Agent,
        schedule: Schedule,
        logger: Logger,
        repeats: bool,
        overlap: bool,
    ) -> None:
        self._envs, self._agent, self._schedule, self._logger = envs, agent, schedule, logger
        self._repeats, self._overlap = repeats, overlap
        self._stepping: deque[EpisodeRecorder] = deque()

    def start_steps(self) -> int:
        """Act in every environment, unless steps are under way. Returns the number under way."""
        if not self._stepping:
            # After a resume, some may have had their actions chosen already.
            waiting = {env: action for env in self._envs if (action := env.waiting_action) is not None}
            for env, action in (waiting or self._act()).items():
                env.start_step(action)
                self._stepping.append(env)
            for env in () if self._overlap else self._stepping:
                with self._logger.stopwatch.env:
                    env.env.wait()
        return len(self._stepping)

    def finish_step(self) -> bool:
        """Store the oldest step that is under way, and count it. Returns whether its episode has ended."""
        env, stopwatch = self._stepping.popleft(), self._logger.stopwatch
        try:
            with stopwatch.env:
                step = env.env.result()
        except PhysicsDivergenceError as error:
            self._drop_episode(env, error, env.steps + 1)
            self._schedule.advance()
            return True
        with stopwatch.replay:
            env.store(step)
        self._schedule.advance()
        self._logger.log_step()
        if step.last:
            self._schedule.episode += 1
            self._logger.end_episode(env.reward, env.frames, env.success)
        return step.last

    @property
    def can_be_saved(self) -> bool:
        return not self._repeats or all(env.can_be_saved for env in self._envs)

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": [env.state_dict() for env in self._envs]}

    def restore(self, snapshot: Mapping[str, Any]) -> bool:
        """Bring each environment to where it was, and return whether all of them repeated their episodes."""
        pairs = zip(self._envs, snapshot["episodes"], strict=False)  # an offline run has stored none
        return all([env.restore(state, self._repeats) for env, state in pairs])  # noqa: C419

    def close(self) -> None:
        for env in self._envs:
            env.finish_video()

    def _act(self) -> dict[EpisodeRecorder, Any]:
        if not all(env.is_open for env in self._envs):
            with self._logger.stopwatch.env:
                self._reset_ended()
        with self._logger.stopwatch.act:
            actions = act_all(self._agent, [env.observation for env in self._envs], self._schedule.step)
        return dict(zip(self._envs, actions, strict=True))

    def _reset_ended(self) -> None:
        for tries_left in reversed(range(_RESET_TRIES)):
            ended = [env for env in self._envs if not env.is_open]
            for env in ended:
                env.start_reset(self._schedule.frame)
            for env in ended:
                try:
                    env.finish_reset()
                except PhysicsDivergenceError as error:
                    if not tries_left:
                        raise
                    self._drop_episode(env, error, steps=0)
            if all(env.is_open for env in ended):
                return

    def _drop_episode(self, env: EpisodeRecorder, error: PhysicsDivergenceError, steps: int) -> None:
        """Go on past physics that diverged after `steps`, if the schedule allows it."""
        self._logger.metrics.check_losses()  # a NaN loss may be the first cause
        where = f" in environment {env.number}" if len(self._envs) > 1 else ""
        cause = f"{error.at_step(self._schedule.step)}{where}"
        if not self._schedule.skips_diverged:
            error.args = (f"{cause}; skip_diverged_episodes=true goes on past it",)
            raise error
        self._schedule.skip_episode(steps)
        env.drop()
        self._logger.skip_episode(cause)


@dataclass
class OfflineCollector:
    """Stands in for the collector of a run that has no environment: a step only advances the schedule."""

    schedule: Schedule
    logger: Logger
    steps_per_row: int
    can_be_saved = True

    def start_steps(self) -> int:
        return 1

    def finish_step(self) -> bool:
        rows = self.schedule.step // self.steps_per_row
        self.schedule.advance()
        self.logger.log_step()
        if self.schedule.step // self.steps_per_row > rows:
            self.logger.write_training_row()
        return False

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": []}

    def restore(self, snapshot: Mapping[str, Any]) -> bool:
        return True
