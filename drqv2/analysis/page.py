"""The report as one HTML page that needs no other file."""

import base64
import math
from collections import Counter
from html import escape
from pathlib import Path
from typing import Any

from drqv2.analysis.estimates import Estimate
from drqv2.analysis.figures import Pictures
from drqv2.analysis.published import CREDIT
from drqv2.analysis.study import Study
from drqv2.analysis.tables import Row
from drqv2.analysis.verdict import Outcome

_HEADINGS = {"iqm": "IQM", "cut_short": "cut short by a seed", "peak_pss_mb": "peak PSS, MB"}
_ACROSS_TASKS = {
    "aggregate": "Interquartile mean during training, and performance profiles",
    "intervals": "Interquartile mean, median, mean and optimality gap",
    "improvement": "Probability of improvement over the baseline",
}
_FORMATS = {
    "difference": "+,.1f",
    "hours": ",.2f",
    "success": ".0%",
    "peak_pss_mb": ",.0f",
    "probability_of_improvement": ".2f",
}
_MERGED = ("deviation", "seeds")  # shown in the cell of their mean


def render_page(study: Study, tables: dict[str, list[Row]], pictures: Pictures) -> str:
    parts = [
        _header(study),
        _section(
            "Against the published results",
            "Mean return ± deviation (seeds) at the last frame count that both sides have, and a 95% Welch "
            "interval on the difference. Not distinguishable does not mean equal: "
            "mind the interval's width.",
            _table(tables["verdicts"]),
        ),
        _section(
            "Across tasks",
            "Returns scaled to 1,000, aggregated as in rliable. Outside DeepMind Control, the score is the "
            "success rate, or else the return between the lowest and the highest in this report. "
            "Intervals are from a 95% bootstrap "
            "stratified by task, which needs two seeds on every task. "
            "Each task counts at the last frame that "
            "all the group's seeds reached, so compare groups of different lengths with --baseline.",
            "".join(_image(pictures.get(name), about) for name, about in _ACROSS_TASKS.items())
            + _table(tables["aggregate"]),
        ),
    ]
    if study.baseline and tables["differences"]:
        about = "Each group's mean return minus the baseline's, with a 95% Welch interval."
        parts.append(
            _section(f"Against the baseline, {study.baseline.name}", about, _table(tables["differences"]))
        )
    for index, task in enumerate(study.tasks):
        parts.append(_task_section(task, index, tables, pictures))
    if study.unreadable:
        parts.insert(1, _section("Left out", "These runs could not be read.", _table(tables["left_out"])))
    if study.queued:
        parts.append(_section("Not started", "", _table([{"folder": str(path)} for path in study.queued])))
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>DrQ-v2 report</title><style>{style}</style></head>\n<body><main>\n{''.join(parts)}"
        f"<footer>{escape(CREDIT)} They were made with MuJoCo 2.0, whose physics differ a little from "
        "today's, so they are a reference and not an exact target.</footer></main></body></html>\n"
    )


def _header(study: Study) -> str:
    marked = {run for (_, run), marks in study.marks.items() if marks}
    outcomes = Counter((verdict.outcome, verdict.is_early) for verdict in study.verdicts.values())
    counts = [
        (len(study.runs), "run"),
        (len(study.tasks), "task"),
        (len(study.groups), "group"),
        (len(marked), "marked run"),
    ]
    totals = " · ".join(f"{count} {noun}{'' if count == 1 else 's'}" for count, noun in counts)
    tiles = "".join(
        f'<div class="tile {outcome.name.lower()}"><b>{count}</b>'
        f"{escape(outcome)}{', early' * is_early}</div>"
        for outcome in Outcome
        for is_early in (False, True)
        if (count := outcomes[outcome, is_early])
    )
    links = "".join(f'<a href="#task-{index}">{escape(task)}</a>' for index, task in enumerate(study.tasks))
    return (
        f'<header><h1>DrQ-v2 report</h1><p>{totals}</p><div class="tiles">{tiles}</div>'
        f"<nav>{links}</nav></header>\n"
    )


def _task_section(task: str, index: int, tables: dict[str, list[Row]], pictures: Pictures) -> str:
    body = _image(pictures.get(("task", task)), f"Return, memory and time on {task}")
    body += _image(pictures.get(("success", task)), f"Success rate on {task}")
    for name, title in (("returns", "Returns at chosen frames"), ("runs", "Runs")):
        if rows := [{**row, "task": None} for row in tables[name] if row["task"] == task]:
            shown = " open" if any(row.get("marks") for row in rows) else ""
            body += f"<details{shown}><summary>{title}</summary>{_table(rows)}</details>"
    about = (
        "Thin lines are seeds; the thick line is their mean, and the band, from five seeds, its 95% interval."
    )
    return f'<a id="task-{index}"></a>{_section(task, about, body)}'


def _section(title: str, about: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2><p>{escape(about)}</p>{body}</section>\n"


def _image(path: Path | None, description: str) -> str:
    if path is None:
        return ""
    data = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def _table(rows: list[Row]) -> str:
    """Columns with nothing in them are left out."""
    cells = [_cells(row) for row in rows]
    columns = [name for name in cells[0] if any(row[name] for row in cells)]
    head = "".join(f"<th>{_HEADINGS.get(name, name.replace('_', ' '))}</th>" for name in columns)
    body = "".join(
        "<tr>" + "".join(f'<td class="{name}">{row[name]}</td>' for name in columns) + "</tr>\n"
        for row in cells
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _cells(row: Row) -> dict[str, str]:
    cells = {name: _cell(name, value) for name, value in row.items()}
    for name, value in row.items():
        if name.endswith("mean") and not isinstance(value, Estimate):
            deviation, seeds = (cells.pop(name.removesuffix("mean") + part) for part in _MERGED)
            if seeds:
                cells[name] += f" <small>{deviation and f'± {deviation} '}({seeds})</small>"
    if note := cells.pop("note", ""):
        cells["verdict"] += f"<small>{note}</small>"
    return cells


def _cell(name: str, value: Any) -> str:
    match value:
        case None:
            return ""
        case Outcome():
            return f'<span class="pill {value.name.lower()}">{escape(value)}</span>'
        case Estimate(middle, low, high):
            interval = f" <small>[{_cell(name, low)}, {_cell(name, high)}]</small>"
            return _cell(name, middle) + (interval if math.isfinite(low) else "")
        case list() if name == "marks":
            return " ".join(f'<span class="pill mark">{escape(mark)}</span>' for mark in value)
        case list():
            return escape(", ".join(value))
        case float():
            return format(value, _FORMATS.get(name, ",.1f")) if math.isfinite(value) else ""
        case int():
            return f"{value:,}"
    return escape(str(value))
