"""drqv2-status: a row for each run under a folder."""

import argparse
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from drqv2.errors import UserError
from drqv2.loggers.console import duration
from drqv2.runs.diagnosis import Diagnosis
from drqv2.runs.finding import find_runs
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.slurm_queue import read_ticket
from drqv2.sweeps.state import STATES, observe

_NUMBERS = (
    *("seed", "frame", "num_train_frames", "snapshot_frame"),
    *("episode_reward", "eval_reward", "success", "fps", "pss_mb", "updated_at"),
)
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "frame": ("frame", "{:,.0f}".format),
    "progress": ("progress", lambda share: f"{math.floor(100 * share)}%"),
    "return": ("episode_reward", "{:.1f}".format),
    "eval": ("eval_reward", "{:.1f}".format),
    "success": ("success", "{:.0%}".format),
    "frames/s": ("fps", "{:,.1f}".format),
    "left": ("seconds_left", duration),
    "MB": ("pss_mb", "{:,.0f}".format),
}


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="drqv2-status", description="Show how each run is doing.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a sweep, a run, or any above")
    parser.add_argument("--json", action="store_true", help="print a list with an object for each run")
    arguments = parser.parse_args(argv)

    names = {}
    for root in (folder.expanduser() for folder in arguments.folders):
        if not root.is_dir():
            raise UserError(f"{root} is not a folder")
        if not (runs := [run for run in find_runs(root) if RunFolder(run).status.exists()]):
            raise UserError(f"no runs under {root}: no folder there has a status.json")
        for run in runs:
            is_short = len(arguments.folders) == 1 and run != root
            names[run.resolve()] = str(run.relative_to(root) if is_short else run)
    folders = sorted(names, key=lambda folder: _natural_order(names[folder]))
    rows = [_row(names[folder], folder, status) for folder, status in observe(folders).items()]
    print(json.dumps(rows, indent=1) if arguments.json else _describe(rows))
    return 0


def table(rows: Sequence[Sequence[str]], numeric: range) -> str:
    """Return aligned columns, with control characters replaced by spaces."""
    rows = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[index]) if index in numeric else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _row(name: str, folder: Path, status: dict[str, Any]) -> dict[str, Any]:
    numbers = {
        key: value if isinstance(value := status.get(key), int | float) and math.isfinite(value) else None
        for key in _NUMBERS
    }
    frame, total, fps = numbers["frame"] or 0, numbers["num_train_frames"], numbers["fps"]
    is_running = status["state"] == "running"
    dead = Diagnosis.from_dict(status.get("dead"))
    is_complete = status["state"] == "done" and not dead
    logs = [str(log) for log in (RunFolder(folder).job_log, RunFolder(folder).log) if log.exists()]
    return {
        "run": name,
        "folder": str(folder),
        "state": status["state"],
        "reason": str(status.get("reason") or ""),
        **{key: status.get(key) for key in ("task", "experiment", "host")},
        **numbers,
        "progress": 1.0 if is_complete else min(frame / total, 1.0) if total else None,
        "seconds_left": max(total - frame, 0) / fps if is_running and total and fps else None,
        "shrunken": bool(status.get("shrunken")),
        "exact": status.get("exact", not status.get("replay_lost")),
        "dead": dead and dead.as_dict(),
        "slurm_job": read_ticket(folder).get("id"),
        "log": logs[0] if logs else None,
    }


def _describe(rows: list[dict[str, Any]]) -> str:
    has_success = any(row["success"] is not None for row in rows)
    columns = {name: column for name, column in _COLUMNS.items() if has_success or name != "success"}
    lines = [["run", "state", *columns, "note"]]
    for row in rows:
        figures = ["-" if row[key] is None else show(row[key]) for key, show in columns.values()]
        notes = [
            row["reason"],
            row["dead"] and f"dead: {Diagnosis.from_dict(row['dead'])}",
            row["shrunken"] and "shrunken buffer",
            "" if row["exact"] else "resumed inexactly",
            row["state"] == "failed" and row["log"] and f"see {row['log']}",
        ]
        lines.append([row["run"], row["state"], *figures, "; ".join(filter(None, notes))])
    counts = Counter(row["state"] for row in rows)
    summary = ", ".join(f"{counts[state]} {state}" for state in (*STATES, "unknown") if counts[state])
    dead = [each.symptom for row in rows if (each := Diagnosis.from_dict(row["dead"]))]
    summary += f"; {len(dead)} dead" if dead else ""
    advice = dict.fromkeys(f"{symptom.name}: {symptom.advice}" for symptom in dead)
    return "\n".join([table(lines, range(2, 2 + len(columns))), summary, *advice])
