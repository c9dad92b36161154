"""Saving policies, having them evaluated, and deleting those that are not kept."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any, Protocol

from drqv2.agent import Agent
from drqv2.build.agent import make_agent
from drqv2.config import Config
from drqv2.errors import DivergenceError, Interrupted
from drqv2.evaluation.pool import EvaluationPool
from drqv2.evaluation.request import (
    PLAIN,
    Request,
    Results,
    Setup,
    derive_seed,
    reports_success,
    with_condition,
)
from drqv2.loggers.logger import Logger
from drqv2.loggers.video import wants_video
from drqv2.resources.hardware import Hardware
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.folder import MILESTONES, RunFolder
from drqv2.runs.state_copy import copy_state
from drqv2.runs.status import read_status

log = logging.getLogger(__name__)

OnEval = Callable[[dict[str, float]], object]


class Schedule(Protocol):
    """What evaluations need of the trainer's schedule."""

    @property
    def frame(self) -> int: ...

    @property
    def evaluation_is_due(self) -> bool: ...

    def state_dict(self) -> Mapping[str, Any]: ...


def make_pool(config: Config, hardware: Hardware, check_stop: Callable[[], None]) -> EvaluationPool:
    """Return a run's pool. It acts on the CPU, and so leaves the card's generator and graphs to training."""
    setup = Setup.from_config(config, partial(make_agent, config, "cpu"))
    return EvaluationPool(setup, hardware.eval_workers, hardware.device.index, check_stop)


class Evaluations:
    """Turns saved policies into rows of eval.csv. Each evaluation ends before the next begins.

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
        self._max_pending = 1 if pool and pool.pids else 0
        self._milestones = {
            math.ceil(each / config.action_repeat) * config.action_repeat for each in MILESTONES
        }
        self._pending: deque[Mapping[str, Any]] = deque()  # the progress of each policy in the pool
        self._temporary: set[int] = set()  # the frames of policies that were saved only to be evaluated
        self._wrappers_changed_at = -1  # the frame after which scores are under today's eval_wrappers

    def resume(self) -> None:
        """Delete the policies that will be saved again, and evaluate any other that has no row."""
        self._wrappers_changed_at = read_status(self._folder.path).get("eval_changed_at", -1)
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
                    # It stores the wrappers that it is scored with, and a resume may have changed those.
                    saved.save(
                        self._folder.policy(frame),
                        saved.POLICY,
                        stored | {"config": self._metadata["config"]},
                    )
                    self._submit(stored["progress"])

    def before_step(self) -> None:
        if (is_milestone := self._schedule.frame in self._milestones) or self._schedule.evaluation_is_due:
            self._save_policy(keep=is_milestone)
        if self._pending:
            self._collect(self._max_pending)
        if self._asked_to_stop:
            raise Interrupted("stopped by on_eval")

    def finish(self) -> None:
        """Save the final policy, and wait for every evaluation."""
        self._save_policy(keep=True)
        self._collect(0)
        self._link("final", self._schedule.frame)

    def remove_stale_policies(self, snapshot_frames: Iterable[int]) -> None:
        """Keep the best policy, and whichever would be the best again after a resume from these frames.

        Scores under earlier `eval_wrappers` rank below all later ones, and the best of them is kept too.
        """
        scores, changed_at = self._logger.eval_scores, self._wrappers_changed_at
        held = [frame for frame in self._folder.policy_frames if frame in scores]  # a row may have no policy
        best = [
            max(
                (frame for frame in held if frame <= limit),
                key=lambda frame: (frame > changed_at, scores[frame]),
                default=None,
            )
            for limit in (math.inf, changed_at, *snapshot_frames)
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
            self._pool.submit(self._request(progress, self._pool))

    def _request(self, progress: Mapping[str, Any], pool: EvaluationPool) -> Request:
        config, folder, frame = self._config, self._folder, progress["frame"]
        interval = (config.eval_every_steps or 1) * config.action_repeat
        total = config.train_steps and config.train_steps * config.action_repeat
        is_filmed = config.save_video and wants_video(
            config.max_videos, total, frame - interval + 1, interval
        )
        is_pictured = config.eval_conditions and not pool.submissions
        videos = {
            name: folder.video("eval", frame, None if name == PLAIN else name) for name in pool.conditions
        }
        return Request(
            policy=folder.policy(frame),
            step=progress["step"],
            episodes=config.num_eval_episodes,
            seed=derive_seed(config.seed, frame),
            videos=videos if is_filmed else {},
            pictures={name: folder.condition_picture(name) for name in pool.conditions if is_pictured},
        )

    def _collect(self, max_pending: int) -> None:
        """Log the results that are ready, and wait for more while over `max_pending` are left."""
        while self._pending and self._pool:
            progress = self._pending[0]
            try:
                if len(self._pending) <= max_pending and not self._pool.is_ready():
                    return
                results = self._pool.result()
            except DivergenceError as error:
                error.step = progress["step"]  # so that at_step adds no second step to the message
                raise
            row = self._logger.write("eval", self._row(progress, results))
            self._pending.popleft()
            if self._on_eval:
                with own_randomness(progress["frame"]):
                    self._asked_to_stop |= bool(self._on_eval(row))

    def _row(self, progress: Mapping[str, Any], results: Results) -> dict[str, float]:
        row = {name: progress[name] for name in ("frame", "step", "episode")}
        row["episode_length"] = fmean(episode.frames for episode in results[PLAIN])
        for condition, episodes in results.items():
            row[with_condition("episode_reward", condition)] = fmean(each.reward for each in episodes)
            row["total_time"] = progress["total_time"]  # it follows episode_reward, as in upstream's files
            if reports_success(results):
                row[with_condition("success", condition)] = fmean(each.success or 0 for each in episodes)
            if self._config.skip_diverged_episodes:
                row[with_condition("diverged_episodes", condition)] = sum(each.diverged for each in episodes)
        row["discounted_return"] = fmean(episode.discounted_return for episode in results[PLAIN])
        return row

    def _link(self, name: str, frame: int) -> None:
        link, target = self._folder.policy(name), self._folder.policy(frame)
        if link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            with suppress(OSError):  # a convenience, which not every file system offers
                link.symlink_to(target.name)
