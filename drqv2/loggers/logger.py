"""From steps and updates to rows, and from a row to CSV, TensorBoard, the console and the status file."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from drqv2.loggers.console import progress_bar, row_line
from drqv2.loggers.health import Health
from drqv2.loggers.memory_columns import MemoryColumns
from drqv2.loggers.metrics import Metrics
from drqv2.loggers.stopwatch import Stopwatch
from drqv2.loggers.tensorboard import Board
from drqv2.runs.columns import TRAINER_COLUMNS, column_names, return_beside
from drqv2.runs.diagnosis import Examination
from drqv2.runs.folder import KINDS, RunFolder
from drqv2.runs.progress import Progress
from drqv2.runs.status import RunStatus
from drqv2.runs.table import Row, Table

log = logging.getLogger(__name__)


class Logger:
    """Continues the logs in `folder` from the current frame, dropping any later rows.

    Args:
        memory: Measures the columns that end every row.
        total_frames: Where the progress bar ends.
        count_diverged: Whether train.csv has the column `diverged_episodes`.
        best_by: The column of eval.csv that ranks policies.
    """

    def __init__(
        self,
        folder: RunFolder,
        progress: Progress,
        status: RunStatus,
        memory: MemoryColumns,
        health: Health,
        examination: Examination,
        *,
        num_envs: int,
        eval_every_frames: int | None,
        total_frames: int | None,
        tensorboard: bool,
        count_diverged: bool,
        best_by: str,
    ) -> None:
        self.status, self.health, self.stopwatch = status, health, Stopwatch(progress.frame, num_envs)
        self._eval_every_frames, self._discounted_returns = eval_every_frames, dict[int, float]()
        self.eval_scores: dict[int, tuple[float, float]] = {}  # by frame; the greatest is the best
        self._best_by, self._successes = best_by, {kind: set[str]() for kind in KINDS}
        self._progress, self._memory, self._total_frames = progress, memory, total_frames
        self._count_diverged, self.metrics = count_diverged, Metrics(memory.device)
        self.examination = examination
        self._tables = {kind: Table(folder.table(kind)) for kind in KINDS}
        for kind, table in self._tables.items():
            table.continue_from(progress.frame, partial(self._take_note, kind))
        self._board = Board(folder if tensorboard else None)
        self._bar = progress_bar(progress.frame, total_frames)
        status.update(frame=progress.frame, dead=self._diagnosis_as_dict())

    @property
    def transitions(self) -> int:
        return len(self._memory.buffer)

    def log_update(self, metrics: Mapping[str, Any] | None, step: int) -> None:
        self.metrics.add(metrics, step)
        if not self._progress.updates:
            self._memory.monitor.restart_warm_up()

    def log_step(self) -> None:
        if not self._bar.disable:
            self._bar.update(self._progress.frame - self._bar.n)
        self.status.update(frame=self._progress.frame)

    def end_episode(self, reward: float, frames: int, success: Any) -> None:
        """Write the episode's row, once updates have begun. `success` is None if it is not known."""
        if warning := self._memory.shrunken_warning():
            self.status.update(shrunken=True)
            log.warning(warning)
        if self._progress.updates:
            self.write_training_row({"episode_length": frames, "episode_reward": reward}, success)

    def write_training_row(self, episode: Row | None = None, success: Any = None) -> None:
        """Raises `DivergenceError` if a loss since the last row was not finite."""
        progress = self._progress
        row: dict[str, float] = {"frame": progress.frame, "step": progress.step, "episode": progress.episode}
        row |= {**(episode or {}), "buffer_size": self.transitions, "total_time": progress.total_time}
        if success is not None:
            row["success"] = float(success)
        if self._count_diverged:
            row["diverged_episodes"] = progress.diverged_episodes
        means = self.metrics.take_means()
        row |= {_column_name(name, means): mean for name, mean in means.items()}
        row |= self.health.columns(self._settled_return(), metrics=means)
        was_dead = self.examination.diagnosis
        self.write("train", row | self.stopwatch.lap(progress.frame))
        self.status.update(dead=self._diagnosis_as_dict())
        if (dead := self.examination.diagnosis) and dead != was_dead:
            log.warning(f"this run is dead, with {dead}: {dead.symptom.advice}")

    def skip_episode(self, cause: str) -> None:
        self.metrics.take_means()
        self.status.update(diverged_episodes=self._progress.diverged_episodes)
        log.warning(f"{cause}; the episode is dropped ({self._progress.diverged_episodes} so far)")

    def write(self, kind: str, row: Row) -> dict[str, float]:
        """Append a row to "train" or "eval", and return it with its memory columns."""
        row = {**row, **self._memory.measure()}
        for name in self._successes[kind]:  # some environments mention success only when there is one
            if return_beside(name) in row:
                row.setdefault(name, 0.0)
        self._tables[kind].append(row)
        self._board.append(kind, row)
        self._take_note(kind, row)
        log.info(row_line(kind, row, self._total_frames))
        return row

    def sync(self) -> None:
        for table in self._tables.values():
            table.sync()

    def close(self) -> None:
        self._bar.close()
        self._board.close()

    def _diagnosis_as_dict(self) -> dict[str, str | int] | None:
        return self.examination.diagnosis.as_dict() if self.examination.diagnosis else None

    def _settled_return(self) -> float | None:
        """The discounted return of the last evaluation but one, since the last may not have ended."""
        if not (interval := self._eval_every_frames):
            return None
        return self._discounted_returns.get(((self._progress.frame - 1) // interval - 1) * interval)

    def _take_note(self, kind: str, row: Row) -> None:
        self._successes[kind].update(name for name in row if name.partition("_")[0] == "success")
        if kind == "train":
            self.examination.add(row)
            self.status.update(**{key: row[key] for key in ("episode_reward", "fps", "pss_mb") if key in row})
        elif "episode_reward" in row:
            self.eval_scores[int(row["frame"])] = row.get(self._best_by, 0), row["episode_reward"]
            if "discounted_return" in row:
                self._discounted_returns[int(row["frame"])] = row["discounted_return"]
            if "success" in row:
                self.status.update(success=row["success"])
            self.status.update(eval_reward=row["episode_reward"])


def _column_name(metric: str, metrics: Mapping[str, float]) -> str:
    """A metric that has the name of one of the trainer's columns gets a prefix."""
    name = str(metric)
    while column_names([name])[0] in TRAINER_COLUMNS or (name != metric and name in metrics):
        name = f"agent_{name}"
    return name
