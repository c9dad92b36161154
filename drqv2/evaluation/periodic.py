"""Saving policies, having them evaluated, and deleting those that are not kept."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any

from drqv2.agent import Agent
from drqv2.build.agent import make_agent
from drqv2.build.environment import make_environment
from drqv2.config import Config
from drqv2.errors import DivergenceError, Interrupted
from drqv2.evaluation import EvaluationPool, Request, evaluation_seed
from drqv2.loggers.logger import Logger
from drqv2.loggers.video import wants_video
from drqv2.resources.hardware import Hardware
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.folder import MILESTONES, RunFolder
from drqv2.runs.state_copy import copy_state
from drqv2.training.schedule import Schedule

log = logging.getLogger(__name__)

MAX_PENDING = 2
OnEval = Callable[[dict[str, float]], object]


def make_pool(config: Config, hardware: Hardware, check_stop: Callable[[], None]) -> EvaluationPool:
    return EvaluationPool(
        partial(make_agent, config),
        partial(make_environment, config, for_training=False),
        frame_stack=config.frame_stack,
        workers=hardware.eval_workers,
        device="cpu" if config.deterministic else str(hardware.device),  # the choice of device is by timing
        seed=config.seed,
        skip_diverged=config.skip_diverged_episodes,
        proprio=bool(config.proprio),
        check=check_stop,
    )


class Evaluations:
    """Turns saved policies into rows of eval.csv. Training waits while over `MAX_PENDING` are in the pool.

    Args:
        pool: Plays the episodes, or None if the schedule has no evaluations.
        metadata: The run's. Its config and origin are stored in each policy file.
        on_eval: Called with each new row. If it returns true, `before_step` raises `Interrupted`.
    """

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        schedule: Schedule,
        agent: Agent,
        logger: Logger,
        pool: EvaluationPool | None,
        metadata: Mapping[str, Any],
        on_eval: OnEval | None = None,
    ) -> None:
        self._folder, self._schedule, self._agent, self._logger = folder, schedule, agent, logger
        self._config, self._pool = config, pool
        self._metadata = {key: metadata[key] for key in ("config", "origin")}
        self._keep_all, self._on_eval, self._asked_to_stop = config.snapshot.every_policy, on_eval, False
        self._max_pending = MAX_PENDING if pool and pool.pids else 0
        self._milestone_steps = {math.ceil(frame / schedule.action_repeat) for frame in MILESTONES}
        self._pending: deque[Mapping[str, Any]] = deque()  # the progress of each policy in the pool
        self._temporary: set[int] = set()  # the frames of policies that were saved only to be evaluated

    def resume(self) -> None:
        """Delete the policies that will be saved again, and evaluate any other that has no row."""
        self._folder.policy_folder.mkdir(exist_ok=True)
        self._folder.policy("final").unlink(missing_ok=True)
        for frame in self._folder.policy_frames:
            has_row = frame in self._logger.eval_scores
            if frame > self._schedule.frame:
                self._folder.policy(frame).unlink()
            elif not (has_row and self._keep_all):
                try:
                    stored = saved.load(self._folder.policy(frame), saved.POLICY)
                except saved.UnreadableError as error:
                    log.warning(f"{error}{'' if has_row else '; eval.csv will have no row for it'}")
                    continue
                if not stored["kept"]:
                    self._temporary.add(frame)
                if stored["for_evaluation"] and not has_row:
                    self._submit(stored["progress"])

    def before_step(self) -> None:
        self._save_policy(keep=self._schedule.step in self._milestone_steps)
        self._collect(self._max_pending)
        if self._asked_to_stop:
            raise Interrupted("stopped by on_eval")

    def finish(self) -> None:
        """Save the final policy, and wait for every evaluation."""
        self._save_policy(keep=True)
        self._collect(0)
        self._link("final", self._schedule.frame)

    def remove_stale_policies(self, snapshot_frames: Iterable[int]) -> None:
        """Keep the best policy, and whichever would be the best again after a resume from these frames."""
        scores = self._logger.eval_scores
        best = [
            max((frame for frame in scores if frame <= limit), key=scores.__getitem__, default=None)
            for limit in (math.inf, *snapshot_frames)
        ]
        for frame in self._temporary - {*best, *self._pending_frames}:
            self._folder.policy(frame).unlink(missing_ok=True)
            self._temporary.remove(frame)
        if best[0] is not None:
            self._link("best", best[0])

    @property
    def _pending_frames(self) -> list[int]:
        return [progress["frame"] for progress in self._pending]

    def _save_policy(self, keep: bool) -> None:
        """Save the current policy if it is to be kept or evaluated."""
        frame, scheduled = self._schedule.frame, self._schedule.evaluation_is_due
        due = scheduled and frame not in self._logger.eval_scores and frame not in self._pending_frames
        if not (due or keep):
            return
        keep, progress = keep or self._keep_all, self._schedule.state_dict()
        policy = {"policy": copy_state(self._agent.policy_state_dict()), "progress": progress}
        flags = {"for_evaluation": scheduled, "kept": keep}
        saved.save(self._folder.policy(frame), saved.POLICY, {**self._metadata, **policy, **flags})
        self._temporary = self._temporary - {frame} if keep else self._temporary | {frame}
        if due:
            self._submit(progress)

    def _submit(self, progress: Mapping[str, Any]) -> None:
        if self._pool:
            self._collect(self._max_pending - 1)
            self._pending.append(progress)
            self._pool.submit(self._request(progress))

    def _request(self, progress: Mapping[str, Any]) -> Request:
        config, frame = self._config, progress["frame"]
        interval = (config.eval_every_steps or 1) * config.action_repeat
        filmed = wants_video(config.max_videos, self._schedule.total_frames, frame - interval + 1, interval)
        return Request(
            policy=self._folder.policy(frame),
            step=progress["step"],
            episodes=config.num_eval_episodes,
            seed=evaluation_seed(config.seed, frame),
            video=self._folder.video("eval", frame) if config.save_video and filmed else None,
        )

    def _collect(self, max_pending: int) -> None:
        """Log the results that are ready, and wait for more while over `max_pending` are left."""
        while self._pending and self._pool:
            progress = self._pending[0]
            try:
                episodes = self._pool.result(wait=len(self._pending) > max_pending)
            except DivergenceError as error:
                error.step = progress["step"]  # its message has it already
                raise
            if episodes is None:
                return
            row = {name: progress[name] for name in ("frame", "step", "episode")} | {
                "episode_length": fmean(episode.frames for episode in episodes),
                "episode_reward": fmean(episode.reward for episode in episodes),
                "total_time": progress["total_time"],
            }
            if any(episode.success is not None for episode in episodes):
                row["success"] = fmean(episode.success or 0 for episode in episodes)
            if self._schedule.skips_diverged:
                row["diverged_episodes"] = sum(episode.diverged for episode in episodes)
            row = self._logger.write("eval", row)
            self._pending.popleft()
            if self._on_eval:
                with own_randomness(progress["frame"]):
                    self._asked_to_stop |= bool(self._on_eval(row))

    def _link(self, name: str, frame: int) -> None:
        link, target = self._folder.policy(name), self._folder.policy(frame)
        if link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            with suppress(OSError):  # a convenience, which not every file system offers
                link.symlink_to(target.name)
