"""Saving policies, having them evaluated, and deleting those that are not kept."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

from drqv2.agent import Agent
from drqv2.errors import DivergenceError, Interrupted
from drqv2.evaluation import EvaluationPool, Request
from drqv2.loggers.logger import Logger
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.folder import MILESTONES, RunFolder
from drqv2.runs.state_copy import copy_state
from drqv2.training.schedule import Schedule

log = logging.getLogger(__name__)

MAX_PENDING = 2
OnEval = Callable[[dict[str, float]], object]


class Evaluations:
    """Turns saved policies into rows of eval.csv. Training waits while over `MAX_PENDING` are in the pool.

    Args:
        pool: Plays the episodes, or None if the schedule has no evaluations.
        request: Returns the evaluation of the policy that was saved with the given progress.
        metadata: Stored in each policy file as it is.
        keep_all: Keep every evaluated policy, and not only the best, the last and the milestones.
        on_eval: Called with each new row. If it returns true, `before_step` raises `Interrupted`.
    """

    def __init__(
        self,
        folder: RunFolder,
        schedule: Schedule,
        agent: Agent,
        logger: Logger,
        pool: EvaluationPool | None,
        request: Callable[[Mapping[str, Any]], Request],
        metadata: Mapping[str, Any],
        keep_all: bool = False,
        on_eval: OnEval | None = None,
    ) -> None:
        self._folder, self._schedule, self._agent, self._logger = folder, schedule, agent, logger
        self._pool, self._request, self._metadata = pool, request, metadata
        self._keep_all, self._on_eval, self._asked_to_stop = keep_all, on_eval, False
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
