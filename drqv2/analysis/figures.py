"""Draws a figure per task and one across tasks, each as PNG and PDF."""

import re
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from drqv2.analysis.curves import Seeds, band
from drqv2.analysis.estimates import mean_interval
from drqv2.analysis.groups import Group
from drqv2.analysis.marks import greatest_return
from drqv2.analysis.runs import PHASES
from drqv2.analysis.study import Study

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
_PHASE_COLOURS = ("#7fb685", "#f2c14e", "#ef8a62", "#4c6a92", "#b39ddb", "#8d6e63", "#cfd4da")
_PUBLISHED = "#4a4f57"
_MEMORY_LINES: dict[str, tuple[str, Any]] = {
    "pss_mb": ("all processes (PSS)", "-"),
    "replay_used_mb": ("replay in use", "--"),
    "gpu_mb": ("GPU", ":"),
}
_STYLE: Any = {
    "text.parse_math": False,  # names are plain text, dollar signs included
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ab",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


def save_figures(study: Study, folder: Path) -> tuple[Path, dict[str, Path]]:
    """Returns the PNG across tasks, and each task's."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures: dict[str, Path] = {}
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables still show such names
        for task in study.tasks:
            name = "task_" + re.sub(r"[^a-z0-9_-]", "_", task.lower())[:100]
            while folder / f"{name}.png" in pictures.values():
                name += "_"
            pictures[task] = _save(_task_figure(study, task), folder / name)
        return _save(_aggregate_figure(study), folder / "aggregate"), pictures


def _save(figure: Figure, stem: Path) -> Path:
    figure.savefig(stem.with_suffix(".png"), dpi=130)
    figure.set_layout_engine("none")  # laid out once is enough
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    return stem.with_suffix(".png")


def _colour(study: Study, group: Group) -> str:
    return _COLOURS[study.groups.index(group) % len(_COLOURS)]


def _wrapped(name: str, width: int) -> str:
    return textwrap.fill(name, width, max_lines=3, placeholder=" ...")


def _task_figure(study: Study, task: str) -> Figure:
    groups = study.groups_on(task)
    figure = Figure(figsize=(11, 6.2 + 0.1 * len(groups)), layout="constrained")
    figure.suptitle(task, x=0.005, ha="left", fontweight="bold")
    (by_frame, memory), (by_hour, time) = figure.subplots(2, 2)
    legend = {_wrapped(group.name, 50): Line2D([], [], color=_colour(study, group)) for group in groups}
    for group in groups:
        _draw_seeds(by_frame, group.returns(task), _colour(study, group))
        _draw_seeds(by_hour, group.returns(task, by_hour=True), _colour(study, group))
    if not by_frame.lines:
        _say(by_frame, "no evaluation yet")
    if sample := _draw_published(by_frame, by_hour, study, task):
        legend["published (Yarats et al.)"] = sample
    runs = [run for group in groups for run in group.on(task)]
    extremes = [0, greatest_return(runs), *(value for run in runs for value in run.returns.y)]
    for axes, unit in ((by_frame, "frames"), (by_hour, "hours")):
        axes.set(title=f"Evaluation return against {unit}", xlabel=unit, ylabel="return")
        axes.set_xlim(left=0)
        # The band of a few seeds can be far wider than any return, and must not set the scale.
        axes.set_ylim(min(extremes), 1.03 * max(extremes))
    _draw_memory(memory, study, task)
    _draw_time(time, groups, task)
    for axes in (by_frame, memory):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=3)
    return figure


def _draw_seeds(axes: Axes, seeds: Seeds, colour: str) -> None:
    for curve in (curve for repeats in seeds for curve in repeats if len(curve)):
        axes.plot(curve.x, curve.y, color=colour, alpha=0.3, linewidth=0.6)
    _draw_band(axes, band(seeds), colour)


def _draw_band(axes: Axes, points: np.ndarray, colour: str, line: str = "-") -> None:
    x, mean, low, high = points
    if len(x):
        axes.plot(x, mean, line, color=colour, linewidth=1.7, marker="o" if len(x) == 1 else "")
        axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0)


def _draw_published(by_frame: Axes, by_hour: Axes, study: Study, task: str) -> Line2D | None:
    """Draws the published results only as far as ours go, and returns their sign for the legend."""
    published = study.published.get(task)
    reach = 1.02 * max(run.returns.end for run in study.runs if run.task == task)
    if published is None or reach < min(published.summaries):
        return None
    if published.returns:
        points = band(published.returns)
        _draw_band(by_frame, points[:, points[0] <= reach], _PUBLISHED, "--")
        timed = band(published.returns_by_hour)
        hours = max(run.returns_by_hour.end for run in study.runs if run.task == task)
        _draw_band(by_hour, timed[:, timed[0] <= 1.02 * hours], _PUBLISHED, "--")
        return Line2D([], [], color=_PUBLISHED, linestyle="--")
    shown = {frame: summary for frame, summary in published.summaries.items() if frame <= reach}
    mean, _, high = np.array([mean_interval(summary) for summary in shown.values()]).T
    by_frame.errorbar(list(shown), mean, yerr=high - mean, fmt="D", color=_PUBLISHED, ms=4, capsize=3)
    return Line2D([], [], color=_PUBLISHED, linestyle="", marker="D", ms=4)


def _draw_memory(axes: Axes, study: Study, task: str) -> None:
    legend = {}
    for column, (label, line) in _MEMORY_LINES.items():
        for group in study.groups_on(task):
            for curve in (run.memory[column] for run in group.on(task) if len(run.memory[column])):
                axes.plot(curve.x, curve.y / 1000, line, color=_colour(study, group), linewidth=1, alpha=0.8)
                legend[label] = Line2D([], [], color=_PUBLISHED, linestyle=line, linewidth=1)
    axes.set(title="Memory", xlabel="frames", ylabel="GB")
    if not legend:
        _say(axes, "not logged")
        return
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.25 * axes.dataLim.y1 or 1)
    axes.legend(list(legend.values()), list(legend), ncols=3, loc="upper left")


def _draw_time(axes: Axes, groups: list[Group], task: str) -> None:
    timed = {
        group: hours
        for group in groups
        if (hours := [run.hours_by_phase for run in group.on(task) if run.hours_by_phase])
    }
    axes.set(title="Where the time went", xlabel="hours, mean of the runs")
    if not timed:
        _say(axes, "not logged")
        return
    rows, left = np.arange(len(timed)), np.zeros(len(timed))
    for phase, colour in zip((*PHASES, "other"), _PHASE_COLOURS, strict=True):
        widths = np.array([np.mean([run[phase] for run in runs]) for runs in timed.values()])
        axes.barh(rows, widths, height=0.45, left=left, color=colour, label=phase)
        left = left + widths
    for row, group in enumerate(timed):
        axes.text(
            0.01,
            row - 0.26,
            textwrap.shorten(group.name, 70),
            transform=axes.get_yaxis_transform(),
            va="bottom",
        )
    axes.set(yticks=[], ylim=(len(timed) - 0.5, -0.8 - 0.15 * len(timed)))
    axes.legend(ncols=7, loc="upper left", handlelength=0.9, columnspacing=1, handletextpad=0.4)


def _aggregate_figure(study: Study) -> Figure:
    figure = Figure(figsize=(11, max(3.2, 0.65 * len(study.groups))), layout="constrained")
    during, final = figure.subplots(1, 2)
    for row, group in enumerate(study.groups):
        colour = _colour(study, group)
        points = [(100 * p, *iqm) for p in np.linspace(0, 1, 21) if (iqm := study.iqm(group, p))]
        if points:
            _draw_band(during, np.array(points).T, colour)
            _, value, low, high = points[-1]
            final.plot([low, high], [row, row], color=colour, linewidth=9, alpha=0.35, solid_capstyle="butt")
            final.plot(value, row, "o", color=colour)
    during.set(title="Interquartile mean during training", xlabel="% of its own frames", ylabel="score")
    during.set_xlim(0, 100)
    final.set(title="Interquartile mean at the end", xlabel="score", ylim=(len(study.groups) - 0.5, -0.5))
    names = [f"{_wrapped(group.name, 28)}\n{_extent(study, group)}" for group in study.groups]
    final.set_yticks(range(len(names)), names)
    if not during.lines:
        _say(during, "no evaluation after frame 0 yet")
    return figure


def _extent(study: Study, group: Group) -> str:
    return f"{len(study.horizons(group))} task(s), {study.mean_horizon(group) or 0:,} frames"


def _say(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color=_PUBLISHED)
    axes.set(xticks=[], yticks=[])
