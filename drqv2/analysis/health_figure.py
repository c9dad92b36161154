"""Every seed's training columns against frames, with the dead seeds marked."""

import math
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from drqv2.analysis import drawing
from drqv2.analysis.curves import Curve
from drqv2.analysis.runs import Run
from drqv2.analysis.study import Study
from drqv2.runs.columns import AGENT_COLUMNS, HEALTH_COLUMNS

_FIRST_COLUMNS = ("episode_reward", "batch_reward", "critic_q1", "critic_loss", "actor_loss", *HEALTH_COLUMNS)
_PLOTS_ACROSS, _MOST_METRICS, _MOST_POINTS, _MOST_NAMED = 4, 46, 200, 8
_DEAD_MARKERS = "Xs^DvP*o"


def health_figure(study: Study, task: str) -> Figure | None:
    runs = study.runs_on(task)
    logged = dict.fromkeys(column for run in runs for column in run.training)
    if not logged:
        return None
    users = [column for column in logged if column not in (*_FIRST_COLUMNS, *AGENT_COLUMNS)]
    columns = [column for column in _FIRST_COLUMNS if column in logged] + users[:_MOST_METRICS]
    plots = [("evaluation return", {run: run.returns for run in runs})]
    plots += [(name, {run: run.training[name] for run in runs if name in run.training}) for name in columns]

    rows = math.ceil(len(plots) / _PLOTS_ACROSS)
    figure = drawing.new_figure(0.2 + 1.15 * rows)
    left_out = f" ({len(users) - _MOST_METRICS} more metrics are not drawn)" if users[_MOST_METRICS:] else ""
    figure.suptitle(f"{task}{left_out}", x=0.005, ha="left", fontweight="bold")
    colours = {run: drawing.colour(study, group) for group in study.groups[::-1] for run in group.on(task)}
    markers = dict(zip((run for run in runs if run.diagnosis), cycle(_DEAD_MARKERS)))
    first = None
    for number, (title, curves) in enumerate(plots, 1):
        axes = figure.add_subplot(rows, _PLOTS_ACROSS, number, sharex=first)
        first = first or axes
        for run, curve in curves.items():
            _draw_seed(axes, run, _smoothed(curve), colours[run], markers.get(run))
        _scale(axes, title)
    for axes in figure.axes:
        drawing.label_frames(axes)
        axes.set_xlabel("frames" if axes in figure.axes[-_PLOTS_ACROSS:] else "")
    drawing.add_legend(figure, _legend(study, task, colours, markers))
    return figure


def _draw_seed(axes: Axes, run: Run, curve: Curve, colour: str, marker: str | None) -> None:
    axes.plot(curve.x, curve.y, ".-" if len(curve) == 1 else "-", color=colour, linewidth=0.7, alpha=0.8)
    if run.diagnosis and len(curve) and curve.end >= run.diagnosis.frame:
        start = max(run.diagnosis.frame, curve.x[0])
        x = np.array([start, *curve.x[curve.x > start]])
        axes.plot(x, np.interp(x, curve.x, curve.y), markevery=[0], zorder=3, **_dead_style(colour, marker))


def _dead_style(colour: str, marker: str | None) -> dict:
    line = {"color": "black", "linewidth": 1.3, "linestyle": (0, (2, 1))}
    return line | {"marker": marker, "markersize": 4.5, "markerfacecolor": colour, "markeredgewidth": 0.6}


def _scale(axes: Axes, column: str) -> None:
    axes.set_title(drawing.wrapped(column, 24), fontsize=7)
    axes.tick_params(labelsize=6)
    low, high = axes.dataLim.intervaly
    if column in HEALTH_COLUMNS and column != "value_gap" and 0 <= low <= high <= 1:
        axes.set_ylim(-0.05, 1.05)
    elif "loss" in column and low > 0 and high > 100 * low:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs mathtext, which is off


def _smoothed(curve: Curve) -> Curve:
    """The means of neighbouring points, if there are more than a small plot can show."""
    if len(curve) <= _MOST_POINTS:
        return curve
    x, y = (
        np.array([part.mean() for part in np.array_split(each, _MOST_POINTS)]) for each in (curve.x, curve.y)
    )
    return Curve(x, y)


def _legend(study: Study, task: str, colours: dict[Run, str], markers: dict[Run, str]) -> dict[str, Line2D]:
    legend = drawing.group_lines(study, study.groups_on(task))
    for index, (run, marker) in enumerate(list(markers.items())[:_MOST_NAMED]):
        label = f"seed {run.seed}, {run.diagnosis}" + " " * index  # two groups' entries may read the same
        legend[label] = Line2D([], [], **_dead_style(colours[run], marker))
    if len(markers) > _MOST_NAMED:
        legend[f"{len(markers) - _MOST_NAMED} more dead seeds"] = Line2D([], [], **_dead_style("white", None))
    return legend
