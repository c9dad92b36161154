"""The figures of one task."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from drqv2.analysis import drawing
from drqv2.analysis.curves import band
from drqv2.analysis.drawing import GREY, colour
from drqv2.analysis.estimates import mean_interval
from drqv2.analysis.grouping import describe
from drqv2.analysis.groups import Group
from drqv2.analysis.marks import return_range
from drqv2.analysis.published import Published
from drqv2.analysis.study import Study
from drqv2.runs.columns import PHASES

_PHASE_COLOURS = ("#7fb685", "#f2c14e", "#ef8a62", "#4c6a92", "#b39ddb", "#8d6e63", "#cfd4da")
_MEMORY_LINES = {
    "pss_mb": ("all processes (PSS)", "-"),
    "replay_used_mb": ("replay in use", "--"),
    "gpu_mb": ("GPU", ":"),
}


def returns_figure(study: Study, task: str) -> Figure:
    """Return against frames, one column wide."""
    figure = drawing.new_figure(2.2, drawing.COLUMN_WIDTH)
    drawing.add_legend(figure, _draw_returns(figure.add_subplot(title=task), study, task))
    return figure


def success_figure(study: Study, task: str) -> Figure | None:
    if not study.has_success(task):
        return None
    figure = drawing.new_figure(2.0)
    axes = figure.add_subplot(title=task, ylabel="success rate", ylim=(-0.02, 1.03))
    for group in study.groups_on(task):
        drawing.draw_seeds(axes, group.success(task), colour(study, group))
    drawing.label_frames(axes)
    drawing.add_legend(figure, drawing.group_lines(study, study.groups_on(task)))
    return figure


def task_figure(study: Study, task: str) -> Figure:
    """Return against frames and against hours, memory, and where the time went."""
    figure = drawing.new_figure(4 + 0.1 * len(study.groups_on(task)))
    figure.suptitle(task, x=0.005, ha="left", fontweight="bold")
    (by_frame, memory), (by_hour, time) = figure.subplots(2, 2)
    drawing.add_legend(figure, _draw_returns(by_frame, study, task))
    by_frame.set_title("Evaluation return against frames")
    _draw_returns(by_hour, study, task, by_hour=True)
    by_hour.set(title="Evaluation return against hours", xlabel="hours")
    _draw_memory(memory, study, task)
    _draw_time(time, study.groups_on(task), task)
    return figure


def _draw_returns(axes: Axes, study: Study, task: str, by_hour: bool = False) -> dict[str, Line2D]:
    """Returns the entries of the legend."""
    legend = {}
    for group in study.groups_on(task):
        seeds = group.returns(task, by_hour)
        drawing.draw_seeds(axes, seeds, colour(study, group))
        legend[_label(group, len(seeds))] = Line2D([], [], color=colour(study, group))
    runs = study.runs_on(task)
    extremes = [*return_range(runs), *(value for run in runs for value in run.returns.y)]
    axes.set(ylabel="return", ylim=(min(extremes), max(extremes) + 0.04 * np.ptp(extremes)))
    if not axes.lines:
        drawing.say(axes, "no evaluation yet")
        return legend
    reach = 1.04 * axes.dataLim.x1 or None
    if reach and (published := study.published.get(task)):
        drawing.draw_band(axes, _published_band(published, by_hour, reach), GREY, "--", zorder=1.5)
        seed_count = max(summary.seeds for summary in published.summaries.values())
        legend[f"published (Yarats et al.), {seed_count} seeds"] = Line2D([], [], color=GREY, linestyle="--")
    if not by_hour:
        drawing.label_frames(axes)
    axes.set_xlim(0, reach)
    return legend


def _label(group: Group, seeds: int) -> str:
    """The group's name, its other changes from the paper if they are few, and its number of seeds."""
    others = {key: value for key, value in group.changes.items() if f" {key}=" not in group.name}
    name = f"{group.name} {describe(others) if len(others) < 3 else ''}".strip()
    return f"{name}, {seeds} seed{'s' * (seeds > 1)}"


def _published_band(published: Published, by_hour: bool, reach: float) -> np.ndarray:
    """The published mean and its interval, up to the first point beyond `reach`."""
    if by_hour:
        points = band(published.returns_by_hour)
    else:
        points = np.array([(frame, *mean_interval(each)) for frame, each in published.summaries.items()]).T
    return points[:, : np.searchsorted(points[0], reach) + 1]


def _draw_memory(axes: Axes, study: Study, task: str) -> None:
    legend = {}
    for column, (label, line) in _MEMORY_LINES.items():
        for group in study.groups_on(task):
            for curve in (run.memory[column] for run in group.on(task) if len(run.memory[column])):
                axes.plot(curve.x, curve.y / 1000, line, color=colour(study, group), linewidth=1, alpha=0.8)
                legend[label] = axes.plot([], line, color=GREY, linewidth=1)[0]
    axes.set(title="Memory", ylabel="GB")
    drawing.label_frames(axes)
    if not legend:
        drawing.say(axes, "not logged")
        return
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
        drawing.say(axes, "not logged")
        return
    rows, left = np.arange(len(timed)), np.zeros(len(timed))
    for phase, shade in zip((*PHASES, "other"), _PHASE_COLOURS, strict=True):
        widths = np.array([np.mean([run[phase] for run in runs]) for runs in timed.values()])
        axes.barh(rows, widths, height=0.45, left=left, color=shade, label=phase)
        left = left + widths
    for row, group in enumerate(timed):
        name = textwrap.shorten(group.name, 60)
        axes.text(0.01, row - 0.26, name, transform=axes.get_yaxis_transform(), va="bottom")
    axes.set(yticks=[], ylim=(len(timed) - 0.5, -0.8 - 0.15 * len(timed)))
    axes.legend(ncols=7, loc="upper left", fontsize=6, handlelength=0.8, columnspacing=0.7, handletextpad=0.3)
