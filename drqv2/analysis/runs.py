"""Finds run folders, ours or upstream's, and reads what a report needs from them."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drqv2.analysis.curves import Curve
from drqv2.errors import UserError
from drqv2.runs.csv_reading import open_sheet
from drqv2.runs.finding import find_runs
from drqv2.runs.status import is_silent
from drqv2.runs.stored_config import read_run_config

PHASES = ("env", "act", "replay", "update", "eval", "save")
MEMORY_COLUMNS = ("pss_mb", "replay_used_mb", "gpu_mb")
_TABLES = ("eval.csv", "train.csv")


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    task: str
    seed: str
    config: dict[str, Any]
    status: dict[str, Any]  # empty for upstream's runs
    returns: Curve
    returns_by_hour: Curve
    success: Curve  # empty unless the task reports it
    memory: dict[str, Curve]
    hours: float
    hours_by_phase: dict[str, float]
    episode_frames: float  # 0 before the first evaluation
    cut_tables: list[str]

    @property
    def commits(self) -> list[str]:
        return [str(commit) for commit in self.status.get("commits") or []]


def find_run_folders(roots: Iterable[Path]) -> list[Path]:
    """Every run folder at or under the roots, once."""
    found: dict[Path, Path] = {}
    for root in roots:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder")
        folders = find_runs(root)
        if not folders:
            raise UserError(f"no run folders under {root}: none has eval.csv, train.csv or status.json")
        found |= {folder.resolve(): folder for folder in folders}
    return list(found.values())


def has_started(folder: Path) -> bool:
    """A queued job's folder may hold nothing but its status."""
    return any((folder / name).exists() for name in (*_TABLES, "config.yaml", ".hydra/config.yaml"))


def read_run(folder: Path) -> Run:
    config = read_run_config(folder)
    tables, cut_tables = [], []
    for name in _TABLES:
        with open_sheet(folder / name) as sheet:
            tables.append([line.row for line in sheet if line.row])
        cut_tables += [name] if sheet.unfinished else []
    evaluations, episodes = tables
    if evaluations and not any("episode_reward" in row for row in evaluations):
        raise UserError(f"{folder / 'eval.csv'} has no numbers under 'episode_reward'")
    rows = evaluations + episodes
    hours = max(_column(rows, "total_time"), default=0) / 3600
    return Run(
        folder=folder,
        task=str(config["task_name"]),
        seed=str(config.get("seed")),
        config=config,
        status=_read_status(folder / "status.json"),
        returns=Curve.from_rows(evaluations, "frame", "episode_reward"),
        returns_by_hour=Curve.from_rows(evaluations, "total_time", "episode_reward", x_unit=3600),
        success=Curve.from_rows(evaluations, "frame", "success"),
        memory={column: Curve.from_rows(rows, "frame", column) for column in MEMORY_COLUMNS},
        hours=hours,
        hours_by_phase=_hours_by_phase(episodes, hours),
        episode_frames=max(_column(evaluations, "episode_length"), default=0),
        cut_tables=cut_tables,
    )


def _column(rows: list[dict[str, float]], name: str) -> list[float]:
    return [row[name] for row in rows if math.isfinite(row.get(name, math.nan))]


def _hours_by_phase(episodes: list[dict[str, float]], hours: float) -> dict[str, float]:
    timed = {phase: sum(_column(episodes, f"{phase}_time")) / 3600 for phase in PHASES}
    return {**timed, "other": max(0, hours - sum(timed.values()))} if any(timed.values()) else {}


def _read_status(path: Path) -> dict[str, Any]:
    try:
        status = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        status = None
    if not isinstance(status, dict):
        return {"state": "status.json is unreadable"}
    return status | {"state": "failed"} if is_silent(status) else status
