"""When to evaluate, and which policies to keep. The saved policy files are the evaluator's queue."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from drqv2.agent import Agent
from drqv2.config import Config
from drqv2.evaluation.evaluator import Evaluator
from drqv2.evaluation.process import EvaluatorProcess
from drqv2.loggers.run_logger import RunLog
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.state_copy import copy_state
from drqv2.training.progress import Progress

log = logging.getLogger(__name__)

MILESTONES = (100_000, 500_000, 1_000_000, 3_000_000, 30_000_000)
LONGEST_QUEUE = 2


class Evaluations:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        evaluator: Evaluator | EvaluatorProcess | None,
        run_log: RunLog,
        origin: Mapping[str, Any],
        watch: Callable[[], None],
    ) -> None:
        self._config, self._folder, self._evaluator = config, folder, evaluator
        self._log, self._origin, self._watch = run_log, origin, watch
        self._milestone_steps = {math.ceil(frame / config.action_repeat) for frame in MILESTONES}
        self._queue: deque[int] = deque()
        self._temporary: set[int] = set()  # frames of the policies that were saved only to be evaluated

    def continue_from(self, frame: int) -> None:
        """Drop the policies after `frame`, which will be saved again, and evaluate any that has no row."""
        self._folder.policy_folder.mkdir(exist_ok=True)
        self._folder.policy("final").unlink(missing_ok=True)
        for earlier in self._folder.policy_frames:
            has_row = earlier in self._log.eval_returns
            if earlier > frame:
                self._folder.policy(earlier).unlink()
            elif not (has_row and self._config.snapshot.every_policy):
                try:
                    stored = saved.load(self._folder.policy(earlier), saved.POLICY)
                except saved.UnreadableError as error:
                    log.warning(f"{error}{'' if has_row else '; eval.csv will have no row for it'}")
                    continue
                if not stored["kept"]:
                    self._temporary.add(earlier)
                if stored["for_evaluation"] and not has_row:
                    self._evaluate(earlier)

    def at(self, progress: Progress, agent: Agent, *, final: bool = False) -> None:
        """Call before every step, and once more at the end."""
        frame, every = progress.frame, self._config.eval_every_steps
        scheduled = every is not None and (final or progress.step % every == 0)
        due = scheduled and frame not in self._log.eval_returns and frame not in self._queue
        kept = final or progress.step in self._milestone_steps or (due and self._config.snapshot.every_policy)
        if due or kept:
            about = {"config": self._config.values, "origin": self._origin, "progress": progress.state_dict()}
            contents = {
                "policy": copy_state(agent.policy_state_dict()),
                "for_evaluation": scheduled,
                "kept": kept,
            }
            saved.save(self._folder.policy(frame), saved.POLICY, about | contents)
            self._temporary = self._temporary - {frame} if kept else self._temporary | {frame}
        if due:
            self._evaluate(frame)
        self._collect(until=0 if final else LONGEST_QUEUE)
        if final:
            self._link("final", frame)

    def tidy(self, snapshot_frames: Iterable[int]) -> None:
        """Keep the best policy, and whichever would be the best again after a resume from these frames."""
        returns = self._log.eval_returns
        best = [
            max((frame for frame in returns if frame <= limit), key=returns.__getitem__, default=None)
            for limit in (math.inf, *snapshot_frames)
        ]
        for frame in self._temporary - {*best, *self._queue}:
            self._folder.policy(frame).unlink(missing_ok=True)
            self._temporary.remove(frame)
        if best[0] is not None:
            self._link("best", best[0])

    def _evaluate(self, frame: int) -> None:
        if isinstance(self._evaluator, EvaluatorProcess):
            self._collect(until=LONGEST_QUEUE - 1)
            self._evaluator.submit(frame)
            self._queue.append(frame)
        elif self._evaluator:
            self._log.write("eval", self._evaluator.evaluate(frame, self._watch))

    def _collect(self, until: int) -> None:
        """Log the results that are ready, and wait for more while over `until` are outstanding."""
        while self._queue and isinstance(self._evaluator, EvaluatorProcess):
            must_wait = len(self._queue) > until
            if row := self._evaluator.result(timeout=0.1 if must_wait else 0):
                self._log.write("eval", row)
                self._queue.popleft()
            elif not must_wait:
                return
            self._watch()

    def _link(self, name: str, frame: int) -> None:
        link, target = self._folder.policy(name), self._folder.policy(frame)
        if link.resolve() != target.resolve():
            link.unlink(missing_ok=True)
            with suppress(OSError):  # a convenience, which not every file system offers
                link.symlink_to(target.name)
