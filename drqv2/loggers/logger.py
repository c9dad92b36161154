"""From steps and updates to rows, and from a row to CSV, TensorBoard, the console and the status file."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from drqv2.envs import Step
from drqv2.loggers import memory_columns, stopwatch
from drqv2.loggers.console import progress_bar, row_line
from drqv2.loggers.metrics import Metrics
from drqv2.loggers.tensorboard import Board
from drqv2.loggers.video import Video
from drqv2.runs.progress import Progress
from drqv2.runs.status import RunStatus
from drqv2.runs.table import Row, Table

log = logging.getLogger(__name__)

_OWN_COLUMNS = {
    *("frame", "step", "episode", "episode_length", "episode_reward", "buffer_size", "total_time"),
    *("diverged_episodes", "success", *stopwatch.COLUMNS, *memory_columns.COLUMNS),
}


class Logger:
    """Continues the logs in `folder` from the current frame, dropping any later rows.

    Args:
        total_frames: Where the progress bar ends.
        memory: Measures the columns that end every row.
        train_video: Returns the file for a video of the episode that starts at a frame, or None.
        count_diverged: Whether train.csv has the column `diverged_episodes`.
        best_by: The column of eval.csv that ranks policies.
    """

    def __init__(
        self,
        folder: Path,
        progress: Progress,
        status: RunStatus,
        memory: memory_columns.MemoryColumns,
        *,
        total_frames: int | None,
        tensorboard: bool,
        train_video: Callable[[int], Path | None],
        count_diverged: bool,
        best_by: str,
    ) -> None:
        self.status, self.stopwatch = status, stopwatch.Stopwatch(progress.frame)
        self.eval_scores: dict[int, tuple[float, float]] = {}  # by frame; the greatest is the best
        self._best_by, self._with_success = best_by, set[str]()
        self._progress, self._memory, self._total_frames = progress, memory, total_frames
        self._train_video, self._count_diverged = train_video, count_diverged
        self._metrics, self._video = Metrics(memory.device), Video(None)
        self._tables = {kind: Table(folder / f"{kind}.csv") for kind in ("train", "eval")}
        kept = {kind: table.continue_from(progress.frame) for kind, table in self._tables.items()}
        self._board = Board(folder / "tb" if tensorboard else None)
        for kind, rows in kept.items():
            for row in rows:
                self._publish(kind, row)
        self._bar = progress_bar(progress.frame, total_frames)
        status.update(frame=progress.frame)

    def start_episode(self, step: Step) -> None:
        self._reward, self._frames = 0.0, 0
        self._video = Video(self._train_video(self._progress.frame))
        self._video.add(step.frame)

    def log_update(self, metrics: Mapping[str, Any] | None) -> None:
        self._metrics.add(metrics, self._progress.step)
        if not self._progress.updates:
            self._memory.monitor.restart_warm_up()

    def log_step(self, step: Step) -> None:
        self._reward += step.reward
        self._frames += step.frames
        self._success = step.extras.get("success")
        self._video.add(step.frame)
        self._bar.update(self._progress.frame - self._bar.n)
        self.status.update(frame=self._progress.frame)

    def end_episode(self) -> None:
        """Write the episode's row, once updates have begun. Raises `DivergenceError` for a NaN loss."""
        progress = self._progress
        self._video.finish()
        if warning := self._memory.shrunken_warning():
            self.status.update(shrunken=True)
            log.warning(warning)
        if not progress.updates:
            return
        row: dict[str, float] = {"frame": progress.frame, "step": progress.step, "episode": progress.episode}
        row |= {"episode_length": self._frames, "episode_reward": self._reward}
        row |= {"buffer_size": len(self._memory.buffer), "total_time": progress.total_time}
        if self._success is not None:
            row["success"] = float(self._success)
        if self._count_diverged:
            row["diverged_episodes"] = progress.diverged_episodes
        means = self._metrics.take_means()
        row |= {_column_name(name, means): mean for name, mean in means.items()}
        self.write("train", row | self.stopwatch.lap(progress.frame))

    def skip_episode(self, cause: str) -> None:
        self._video.finish()
        self.status.update(diverged_episodes=self._progress.diverged_episodes)
        log.warning(f"{cause}; the episode is dropped ({self._progress.diverged_episodes} so far)")

    def check_losses(self) -> None:
        """Raise `DivergenceError` if a loss since the last row was not finite. Starts the means anew."""
        self._metrics.take_means()

    def write(self, kind: str, row: Row) -> dict[str, float]:
        """Append a row to "train" or "eval", and return it with its memory columns."""
        row = {**row, **self._memory.measure()}
        if kind in self._with_success:  # some environments mention success only when there is one
            row.setdefault("success", 0.0)
        self._tables[kind].append(row)
        self._publish(kind, row)
        log.info(row_line(kind, row, self._total_frames))
        return row

    def sync(self) -> None:
        for table in self._tables.values():
            table.sync()

    def close(self) -> None:
        self._video.finish()
        self._bar.close()
        self._board.close()

    def _publish(self, kind: str, row: Row) -> None:
        self._board.append(kind, row)
        if "success" in row:
            self._with_success.add(kind)
        if kind == "train":
            self.status.update(**{key: row[key] for key in ("episode_reward", "fps", "pss_mb") if key in row})
        elif "episode_reward" in row:
            self.eval_scores[int(row["frame"])] = row.get(self._best_by, 0), row["episode_reward"]
            if "success" in row:
                self.status.update(success=row["success"])
            self.status.update(eval_reward=row["episode_reward"])


def _column_name(metric: str, metrics: Mapping[str, float]) -> str:
    """A metric that has the name of one of the trainer's columns gets a prefix."""
    name = str(metric)
    while name.strip().lower() in _OWN_COLUMNS or (name != metric and name in metrics):
        name = f"agent_{name}"
    return name
