"""The figures of one task."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from drqv2.analysis.curves import Seeds, band
from drqv2.analysis.drawing import (
    COLUMN_WIDTH,
    GREY,
    TEXT_WIDTH,
    add_legend,
    colour,
    draw_band,
    group_lines,
    say,
)
from drqv2.analysis.estimates import mean_interval
from drqv2.analysis.groups import Group
from drqv2.analysis.marks import return_range
from drqv2.analysis.runs import PHASES
from drqv2.analysis.study import Study

FEWEST_SEEDS_FOR_A_BAND = 5
_PHASE_COLOURS = ("#7fb685", "#f2c14e", "#ef8a62", "#4c6a92", "#b39ddb", "#8d6e63", "#cfd4da")
_MEMORY_LINES: dict[str, tuple[str, Any]] = {
    "pss_mb": ("all processes (PSS)", "-"),
    "replay_used_mb": ("replay in use", "--"),
    "gpu_mb": ("GPU", ":"),
}


def returns_figure(study: Study, task: str) -> Figure:
    """Return against frames, one column wide."""
    figure = Figure(figsize=(COLUMN_WIDTH, 2.2), layout="constrained")
    axes = figure.subplots()
    add_legend(figure, _draw_returns(axes, study, task, by_hour=False))
    axes.set_title(task)
    return figure


def success_figure(study: Study, task: str) -> Figure:
    figure = Figure(figsize=(TEXT_WIDTH, 2.0), layout="constrained")
    axes = figure.subplots()
    for group in study.groups_on(task):
        _draw_seeds(axes, group.success(task), colour(study, group))
    axes.set(title=task, xlabel="frames", ylabel="success rate", xlim=(0, None), ylim=(-0.02, 1.03))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure, group_lines(study, study.groups_on(task)))
    return figure


def task_figure(study: Study, task: str) -> Figure:
    """Return against frames and against hours, memory, and where the time went."""
    groups = study.groups_on(task)
    figure = Figure(figsize=(TEXT_WIDTH, 4 + 0.1 * len(groups)), layout="constrained")
    figure.suptitle(task, x=0.005, ha="left", fontweight="bold")
    (by_frame, memory), (by_hour, time) = figure.subplots(2, 2)
    add_legend(figure, _draw_returns(by_frame, study, task, by_hour=False))
    _draw_returns(by_hour, study, task, by_hour=True)
    _draw_memory(memory, study, task)
    memory.xaxis.set_major_formatter(EngFormatter(sep=""))
    _draw_time(time, groups, task)
    return figure


def _draw_returns(axes: Axes, study: Study, task: str, by_hour: bool) -> dict[str, Line2D]:
    """Returns the entries of the legend."""
    groups, unit = study.groups_on(task), "hours" if by_hour else "frames"
    for group in groups:
        _draw_seeds(axes, group.returns(task, by_hour), colour(study, group))
    if not axes.lines:
        say(axes, "no evaluation yet")
    legend = group_lines(study, groups)
    if sign := _draw_published(axes, study, task, by_hour):
        legend["published (Yarats et al.)"] = sign
    runs = [run for group in groups for run in group.on(task)]
    extremes = [*return_range(runs), *(value for run in runs for value in run.returns.y)]
    axes.set(title=f"Evaluation return against {unit}", xlabel=unit, ylabel="return")
    axes.set(xlim=(0, None), ylim=(min(extremes), max(extremes) + 0.03 * np.ptp(extremes)))
    if not by_hour:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return legend


def _draw_seeds(axes: Axes, seeds: Seeds, colour: str) -> None:
    """The interval of a few seeds would flood the plot, so it is drawn only where enough have got to."""
    has_band = len(seeds) >= FEWEST_SEEDS_FOR_A_BAND
    for curve in (curve for repeats in seeds for curve in repeats if len(curve)):
        marker = "." if len(curve) == 1 else ""
        axes.plot(
            curve.x, curve.y, color=colour, alpha=0.25 if has_band else 0.55, linewidth=0.5, marker=marker
        )
    draw_band(axes, band(seeds, fewest_seeds=FEWEST_SEEDS_FOR_A_BAND), colour)


def _draw_published(axes: Axes, study: Study, task: str, by_hour: bool) -> Line2D | None:
    """Draw the published results only as far as ours go, and return their sign for the legend."""
    published, runs = study.published.get(task), [run for run in study.runs if run.task == task]
    reach = 1.02 * max(run.returns.end for run in runs)
    if published is None or reach < min(published.summaries):
        return None
    if published.returns:
        points = band(published.returns_by_hour if by_hour else published.returns)
        reach = 1.02 * max(run.returns_by_hour.end for run in runs) if by_hour else reach
        draw_band(axes, points[:, points[0] <= reach], GREY, "--")
        return Line2D([], [], color=GREY, linestyle="--")
    if not by_hour:
        shown = {frame: summary for frame, summary in published.summaries.items() if frame <= reach}
        mean, _, high = np.array([mean_interval(summary) for summary in shown.values()]).T
        axes.errorbar(list(shown), mean, yerr=high - mean, fmt="D", color=GREY, ms=3, capsize=2, linewidth=1)
    return Line2D([], [], color=GREY, linestyle="", marker="D", ms=3)


def _draw_memory(axes: Axes, study: Study, task: str) -> None:
    legend = {}
    for column, (label, line) in _MEMORY_LINES.items():
        for group in study.groups_on(task):
            for curve in (run.memory[column] for run in group.on(task) if len(run.memory[column])):
                axes.plot(curve.x, curve.y / 1000, line, color=colour(study, group), linewidth=1, alpha=0.8)
                legend[label] = Line2D([], [], color=GREY, linestyle=line, linewidth=1)
    axes.set(title="Memory", xlabel="frames", ylabel="GB")
    if not legend:
        say(axes, "not logged")
        return
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.25 * axes.dataLim.y1 or 1)
    axes.legend(list(legend.values()), list(legend), ncols=3, loc="upper left", fontsize=6, columnspacing=1)


def _draw_time(axes: Axes, groups: list[Group], task: str) -> None:
    timed = {
        group: hours
        for group in groups
        if (hours := [run.hours_by_phase for run in group.on(task) if run.hours_by_phase])
    }
    axes.set(title="Where the time went", xlabel="hours, mean of the runs")
    if not timed:
        say(axes, "not logged")
        return
    rows, left = np.arange(len(timed)), np.zeros(len(timed))
    for phase, shade in zip((*PHASES, "other"), _PHASE_COLOURS, strict=True):
        widths = np.array([np.mean([run[phase] for run in runs]) for runs in timed.values()])
        axes.barh(rows, widths, height=0.45, left=left, color=shade, label=phase)
        left = left + widths
    for row, group in enumerate(timed):
        axes.text(
            0.01,
            row - 0.26,
            textwrap.shorten(group.name, 60),
            transform=axes.get_yaxis_transform(),
            va="bottom",
        )
    axes.set(yticks=[], ylim=(len(timed) - 0.5, -0.8 - 0.15 * len(timed)))
    axes.legend(ncols=7, loc="upper left", fontsize=6, handlelength=0.8, columnspacing=0.7, handletextpad=0.3)
