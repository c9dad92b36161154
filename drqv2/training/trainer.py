"""The training loop: the one place that knows the environment, the replay, the agent and the logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from drqv2.agent import Agent
from drqv2.config import Config
from drqv2.data.feeder import Feeder
from drqv2.envs import FrameStack, Step
from drqv2.errors import DivergenceError
from drqv2.loggers.metrics import Metrics
from drqv2.loggers.run_logger import RunLog
from drqv2.loggers.video import Video, wants_video
from drqv2.resources.randomness import random_state
from drqv2.resources.replay_settings import at_least_gb
from drqv2.resources.stopping import Watch
from drqv2.runs.folder import RunFolder
from drqv2.training.env_thread import EnvThread
from drqv2.training.evaluations import Evaluations
from drqv2.training.progress import Progress, Stopwatch
from drqv2.training.snapshots import Snapshots
from replay import MemoryMonitor, ReplayBuffer

log = logging.getLogger(__name__)


@dataclass
class Trainer:
    config: Config
    folder: RunFolder
    progress: Progress
    env: EnvThread
    buffer: ReplayBuffer
    feeder: Feeder
    agent: Agent
    metrics: Metrics
    evaluations: Evaluations
    snapshots: Snapshots
    log: RunLog
    monitor: MemoryMonitor
    watch: Watch

    def __post_init__(self) -> None:
        self.timed = Stopwatch(self.progress.frame)

    def run(self) -> None:
        self.at_boundary()
        self.evaluations.continue_from(self.progress.frame)
        while not self.finished:
            with self.training_video() as video:
                self.run_episode(video)
        self.metrics.take_means()  # a NaN in the last, unfinished episode must not pass for a result
        self.evaluations.at(self.progress, self.agent, final=True)
        self.snapshots.write(finished=self.progress.step)
        self.evaluations.tidy(self.snapshots.frames)

    @property
    def finished(self) -> bool:
        return self.config.train_steps is not None and self.progress.step >= self.config.train_steps

    def run_episode(self, video: Video) -> None:
        progress, timed = self.progress, self.timed
        with timed("env"):
            outcome = self.env.reset()
        self.buffer.start_episode(outcome.frame, extras=self.extras(outcome))
        stack = FrameStack(self.config.frame_stack)
        obs, episode_reward, episode_frames = stack.reset(outcome.frame), 0.0, 0
        video.add(outcome.frame)

        while not outcome.last:
            if self.finished:
                return
            self.watch()
            with timed("eval"):
                self.evaluations.at(progress, self.agent)
            with timed("act"):
                action = self.agent.act(obs, progress.step, eval_mode=False)
            # The action is chosen and the step not yet stored, so neither of these two depends on the other.
            wait_for_step = self.env.start_step(action)
            if (
                progress.step >= progress.first_update_step
                and progress.step % self.agent.update_every_steps == 0
            ):
                self.update()
            with timed("env"), self.explaining_divergence():
                outcome = wait_for_step()
            with timed("replay"):
                self.buffer.add(
                    outcome.frame,
                    action,
                    outcome.reward,
                    outcome.discount,
                    outcome.last,
                    extras=self.extras(outcome),
                )
            video.add(outcome.frame)
            obs = stack.push(outcome.frame)
            episode_reward += outcome.reward
            episode_frames += outcome.frames
            progress.step += 1
            self.log.advance(progress.frame)

        video.finish()
        progress.episode += 1
        if progress.updates:
            self.log_episode(episode_reward, episode_frames)
        self.at_boundary()

    def update(self) -> None:
        with self.timed("replay"):
            batch = self.feeder.next()
        with self.timed("update"), self.watch.signals.interruptible():
            self.metrics.add(self.agent.update(batch, self.progress.step), self.progress.step)
        if not self.progress.updates:
            self.monitor.restart_warm_up()
        self.progress.updates += 1

    def log_episode(self, reward: float, frames: int) -> None:
        progress = self.progress
        row = {"frame": progress.frame, "step": progress.step, "episode": progress.episode}
        own = row | {"episode_length": frames, "episode_reward": reward, "buffer_size": len(self.buffer)}
        means = {
            f"agent_{name}" if name in own else name: mean for name, mean in self.metrics.take_means().items()
        }
        self.log.write(
            "train", own | {"total_time": progress.total_time} | means | self.timed.lap(progress.frame)
        )

    def at_boundary(self) -> None:
        stats = self.buffer.stats()
        if stats.shrunken and not self.log.status.get("shrunken"):
            self.log.status["shrunken"] = True
            log.warning(
                f"the replay is full at {stats.transitions:,} of {self.buffer.settings.capacity:,} "
                "transitions, so the oldest episodes leave early; "
                f"replay.memory_gb={at_least_gb(stats.needed_bytes)} would hold them all"
            )
        with self.timed("save"):
            if self.config.save_snapshot:
                state = {"progress": self.progress.state_dict(), "agent": self.agent.state_dict()}
                self.snapshots.capture(state | {"env": self.env.state_dict(), "random": random_state()})
            self.evaluations.tidy(self.snapshots.frames)

    def extras(self, outcome: Step) -> dict[str, np.ndarray]:
        return {name: outcome.extras[name] for name in self.config.replay.extra_fields}

    def training_video(self) -> Video:
        config, frame = self.config, self.progress.frame
        frames = config.episode_steps * config.action_repeat
        is_last = (
            config.train_steps is not None and self.progress.step + config.episode_steps >= config.train_steps
        )
        filmed = config.save_train_video and (is_last or wants_video(config, frame, frames))
        return Video(self.folder.path / "train_video" / f"{frame}.mp4" if filmed else None)

    @contextmanager
    def explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except DivergenceError as error:
            self.metrics.take_means()  # a NaN loss shows first as a NaN action
            raise DivergenceError(f"at step {self.progress.step:,}, {error}") from error
