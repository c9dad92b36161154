"""The report's numbers. The page and the CSV files show the same tables."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drqv2.analysis.aggregates import AGGREGATES
from drqv2.analysis.curves import common_end, values_at
from drqv2.analysis.estimates import Estimate, mean_interval, summarise
from drqv2.analysis.grouping import describe
from drqv2.analysis.groups import Group
from drqv2.analysis.study import Study
from drqv2.analysis.verdict import Comparison
from drqv2.runs.table import as_text

Row = dict[str, Any]  # None where there is no value


def build_tables(study: Study, frames: Sequence[int]) -> dict[str, list[Row]]:
    return {
        "verdicts": _verdicts(study),
        "aggregate": _aggregate(study),
        "differences": _differences(study),
        "returns": _returns(study, frames),
        "conditions": _conditions(study),
        "runs": _runs(study),
        "dead_runs": _dead_runs(study),
        "curves": _curves(study),
        "profiles": [
            {"group": group.name, "score": score, "fraction_above": fraction}
            for group, profile in study.profiles.items()
            for score, fraction in profile.items()
        ],
        "left_out": [{"folder": str(folder), "reason": why} for folder, why in study.left_out.items()],
    }


def write_csv(path: Path, rows: list[Row]) -> None:
    """With no rows, removes what an earlier report left."""
    if not rows:
        path.unlink(missing_ok=True)
        return
    cells = [{name: cell for key, value in row.items() for name, cell in _cells(key, value)} for row in rows]
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, list(cells[0]))
        writer.writeheader()
        writer.writerows(cells)


def _cells(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Estimate):
        names = (name, f"{name}_low", f"{name}_high")
        return [cell for pair in zip(names, value, strict=True) for cell in _cells(*pair)]
    if isinstance(value, list):
        value = "; ".join(value)
    if isinstance(value, float):
        value = round(value, 3) if math.isfinite(value) else None
    return [(name, as_text(value) if isinstance(value, str) else value)]


_NO_ESTIMATE = Estimate(math.nan)


def _compared(comparison: Comparison | None, other: str) -> Row:
    row: Row = {"frame": comparison and comparison.frame}
    sides = (comparison.ours, comparison.theirs) if comparison else ((None,) * 3,) * 2
    for prefix, side in zip(("", f"{other}_"), sides, strict=True):
        row |= zip((f"{prefix}mean", f"{prefix}deviation", f"{prefix}seeds"), side, strict=True)
    return row | {"difference": comparison.difference if comparison else _NO_ESTIMATE}


def _mark_counts(study: Study, group: Group, task: str) -> list[str]:
    counts = Counter(mark for run in group.on(task) for mark in study.marks[group, run])
    return [f"{mark} ({count})" for mark, count in counts.items()]


def _verdicts(study: Study) -> list[Row]:
    return [
        {
            "task": task,
            "group": group.name,
            **_compared(verdict.comparison, "published"),
            "verdict": verdict.outcome,
            "note": verdict.note,
            "marks": _mark_counts(study, group, task),
        }
        for (task, group), verdict in study.verdicts.items()
    ]


def _aggregate(study: Study) -> list[Row]:
    return [
        {
            "group": group.name,
            "changes_from_paper": describe(group.changes),
            "tasks": len(study.horizons(group)),
            "frames_per_task": study.mean_horizon(group),
            "runs": len(group.runs),
            "iqm": study.aggregates.get(group, {}).get("iqm", _NO_ESTIMATE),
            "difference": study.iqm_against_baseline(group) or _NO_ESTIMATE,
            "cut_short": [f"{task} at {frame:,.0f}" for task, frame in study.cut_short(group).items()],
            **{name: study.aggregates.get(group, {}).get(name, _NO_ESTIMATE) for name in AGGREGATES},
            "probability_of_improvement": study.improvements.get(group, _NO_ESTIMATE),
        }
        for group in study.groups
    ]


def _differences(study: Study) -> list[Row]:
    return [
        {"task": task, "group": group.name, **_compared(comparison, "baseline")}
        for task in study.tasks
        for group in study.groups_on(task)
        if (comparison := study.against_baseline(group, task))
    ]


def _returns(study: Study, frames: Sequence[int]) -> list[Row]:
    rows = []
    for task in study.tasks:
        for group in study.groups_on(task):
            seeds = group.returns(task)
            for frame in sorted({*frames, int(common_end(seeds) or 0)}):
                if values := values_at(seeds, frame):
                    summary = summarise(values)
                    place = {"task": task, "group": group.name, "frame": frame, "seeds": summary.seeds}
                    rows.append(place | {"mean": mean_interval(summary), "deviation": summary.deviation})
                    successes = values_at(group.success(task), frame) if study.has_success(task) else []
                    rows[-1]["success"] = summarise(successes).mean if successes else None
    return rows


def _conditions(study: Study) -> list[Row]:
    return [
        {
            "task": task,
            "group": result.group.name,
            "scored": result.scored,
            "condition": result.condition,
            "frame": result.frames[0],
            "last_frame": result.frames[-1] if len(result.frames) > 1 else None,
            "seeds": len(result.returns),
            "mean": result.mean,
            "share_kept": result.share_kept,
            "success": summarise(result.success).mean if result.success else None,
        }
        for task, results in study.conditions.items()
        for result in results
    ]


def _curves(study: Study) -> list[Row]:
    """One row for each evaluation of each run."""
    has_success = {task: study.has_success(task) for task in study.tasks}
    return [
        {
            "group": group.name,
            "task": run.task,
            "seed": run.seed,
            "frame": int(frame),
            "return": float(value),
            "memory": run.memory["pss_mb"].at(frame),
            "folder": str(run.folder),
            "success": run.success.at(frame) if has_success[run.task] else None,
        }
        for group in study.groups
        for run in sorted(group.runs, key=lambda run: (run.task, len(run.seed), run.seed))
        for frame, value in zip(run.returns.x, run.returns.y, strict=True)
    ]


def _dead_runs(study: Study) -> list[Row]:
    return [
        {"task": run.task, "group": group.name, "seed": run.seed}
        | run.diagnosis.as_dict()
        | {"stopped_at": run.stopped_at, "folder": str(run.folder)}
        for group in study.groups
        for run in sorted(group.runs, key=lambda run: (run.task, len(run.seed), run.seed))
        if run.diagnosis
    ]


def _runs(study: Study) -> list[Row]:
    return [
        {
            "task": task,
            "group": group.name,
            "seed": run.seed,
            "state": run.status.get("state"),
            "frame": int(run.stopped_at or run.returns.end) if len(run.returns) else None,
            "return": run.returns.at(run.returns.end),
            "hours": float(run.hours),
            "peak_pss_mb": max(run.memory["pss_mb"].y, default=None),
            "commits": run.commits,
            "marks": study.marks[group, run],
            "folder": str(run.folder),
            "success": run.success.at(run.success.end) if study.has_success(task) else None,
        }
        for task in study.tasks
        for group in study.groups_on(task)
        for run in sorted(group.on(task), key=lambda run: (len(run.seed), run.seed))
    ]
