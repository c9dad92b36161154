"""One row, sent everywhere: CSV, TensorBoard, the console and the status file."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from drqv2.config import Config
from drqv2.loggers.console import progress_bar, row_line
from drqv2.loggers.tensorboard import Board
from drqv2.runs.table import Row, Table

log = logging.getLogger(__name__)


class RunLog:
    def __init__(
        self,
        config: Config,
        folder: Path,
        frame: int,
        status: dict[str, Any],
        measure_memory: Callable[[], Row],
    ) -> None:
        """Continue the folder's logs from `frame`."""
        self.status = status
        self.eval_returns: dict[int, float] = {}  # by frame
        self._total_frames, self._measure_memory = config.num_train_frames, measure_memory
        self._tables = {kind: Table(folder / f"{kind}.csv") for kind in ("train", "eval")}
        kept = {kind: table.continue_from(frame) for kind, table in self._tables.items()}
        self._board = Board(folder / "tb") if config.use_tb else None
        for kind, rows in kept.items():
            for row in rows:
                self._note(kind, row)
        self._bar = progress_bar(frame, self._total_frames)
        self.advance(frame)

    def write(self, kind: str, row: Row) -> None:
        row = {**row, **self._measure_memory()}
        self._tables[kind].append(row)
        self._note(kind, row)
        log.info(row_line(kind, row, self._total_frames))

    def advance(self, frame: int) -> None:
        self._bar.update(frame - self._bar.n)
        self.status["frame"] = frame

    def sync(self) -> None:
        for table in self._tables.values():
            table.sync()

    def close(self) -> None:
        self._bar.close()
        if self._board:
            self._board.close()

    def _note(self, kind: str, row: Row) -> None:
        if self._board:
            self._board.append(kind, row)
        if kind == "train":
            self.status |= {key: row[key] for key in ("episode_reward", "fps", "pss_mb") if key in row}
        elif "episode_reward" in row:
            self.status["eval_reward"] = self.eval_returns[int(row["frame"])] = row["episode_reward"]
