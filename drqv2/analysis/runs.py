"""Reads what a report needs from a run folder, ours or upstream's."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from drqv2.analysis.curves import Curve
from drqv2.errors import UserError
from drqv2.runs.columns import PHASES, RESULTS, TRAINER_COLUMNS, letters
from drqv2.runs.csv_reading import Row, open_sheet
from drqv2.runs.diagnosis import Diagnosis, Examination
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import ended_dead, is_silent, read_status
from drqv2.runs.stored_config import read_run_config

MEMORY_COLUMNS = ("pss_mb", "replay_used_mb", "gpu_mb")


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    task: str
    seed: str
    config: dict[str, Any]
    status: dict[str, Any]  # empty for upstream's runs
    evaluations: list[Row]
    training: dict[str, Curve]  # the return, the agent's metrics and the health columns
    diagnosis: Diagnosis | None
    stopped_at: int | None  # the frame at which stop_if_dead ended it
    memory: dict[str, Curve]
    hours: float
    hours_by_phase: dict[str, float]
    cut_tables: list[str]  # those whose last line may be half-written

    @cached_property
    def returns(self) -> Curve:
        return Curve.from_rows(self.evaluations, "frame", "episode_reward")

    @cached_property
    def returns_by_hour(self) -> Curve:
        return Curve.from_rows(self.evaluations, "total_time", "episode_reward", x_unit=3600)

    @cached_property
    def success(self) -> Curve:
        """Zero where none is logged, because some environments mention success only when there is one."""
        rows = ({"success": 0.0} | row for row in self.evaluations if "episode_reward" in row)
        return Curve.from_rows(rows, "frame", "success")

    @property
    def episode_frames(self) -> float:
        return max(_column(self.evaluations, "episode_length"), default=0)

    @property
    def commits(self) -> list[str]:
        return [str(commit) for commit in self.status.get("commits") or []]


def has_started(folder: RunFolder) -> bool:
    """A queued job's folder may hold nothing but its status."""
    return any(path.exists() for path in (*folder.tables, folder.config, folder.first_config))


def read_run(folder: RunFolder) -> Run:
    config, status = read_run_config(folder.path), read_status(folder.path)
    with open_sheet(folder.table("eval")) as eval_sheet, open_sheet(folder.table("train")) as train_sheet:
        evaluations, training = ([row for _, row in sheet if row] for sheet in (eval_sheet, train_sheet))
    has_evaluated = evaluations or (status.get("state") == "done" and "eval_reward" in status)
    if has_evaluated and not _column(evaluations, "episode_reward"):
        raise UserError(f"{folder.table('eval')} has no numbers under 'episode_reward'")
    if evaluations and "success" in status and "success" not in eval_sheet.names:
        raise UserError(f"{folder.table('eval')} has lost the column 'success', which the run wrote")
    rows = evaluations + training
    hours = max(_column(rows, "total_time"), default=0) / 3600
    timed = {phase: sum(_column(training, f"{phase}_time")) / 3600 for phase in PHASES}
    stopped_at = None
    if ended_dead(status) and (total := status.get("num_train_frames")):
        last_frame = total - total % config["action_repeat"]
        stopped_at = status["frame"] if status["frame"] < last_frame else None
        # Leaving the run out from there on would favour the survivors.
        evaluations += [
            _results(row, last_frame) for row in evaluations if row.get("frame", -1) == stopped_at
        ]
    columns = [name for name in train_sheet.names if name == "episode_reward" or name not in TRAINER_COLUMNS]
    return Run(
        folder=folder.path,
        task=str(config["task_name"]),
        seed=str(config.get("seed")),
        config=config,
        status=status | {"state": "failed"} if is_silent(status) else status,
        evaluations=_with_configured_names(evaluations, config["eval_conditions"]),
        training={name: curve for name in columns if (curve := Curve.from_rows(training, "frame", name))},
        diagnosis=Examination(config, training).diagnosis,
        stopped_at=stopped_at,
        memory={column: Curve.from_rows(rows, "frame", column) for column in MEMORY_COLUMNS},
        hours=hours,
        hours_by_phase=timed | {"other": max(0, hours - sum(timed.values()))} if any(timed.values()) else {},
        cut_tables=[sheet.path.name for sheet in (eval_sheet, train_sheet) if sheet.unfinished],
    )


def _results(row: Row, frame: int) -> Row:
    return {name: value for name, value in row.items() if name.startswith(RESULTS)} | {"frame": frame}


def _column(rows: list[Row], name: str) -> list[float]:
    return [row[name] for row in rows if math.isfinite(row.get(name, math.nan))]


def _with_configured_names(rows: list[Row], conditions: list[Any]) -> list[Row]:
    """Spell the conditions' columns as the config does, whatever case the header has been given."""
    names = [each["name"] if isinstance(each, dict) else each for each in conditions]
    columns = [f"{result}_{name}" for result in RESULTS for name in names]
    spellings = {letters(column): column for column in columns}
    renamed = {key: spellings.get(letters(key), key) for key in set().union(*rows) - set(columns)}
    return [{renamed.get(key, key): value for key, value in row.items()} for row in rows]
