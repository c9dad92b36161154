"""The figures across tasks."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from drqv2.analysis import drawing
from drqv2.analysis.drawing import colour, wrapped
from drqv2.analysis.estimates import Estimate
from drqv2.analysis.groups import Group
from drqv2.analysis.study import Study

_TITLES = {
    "iqm": "Interquartile mean",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
}


def aggregate_figure(study: Study) -> Figure | None:
    """The interquartile mean during training, and the performance profiles at the end."""
    if not study.profiles:
        return None
    figure = drawing.new_figure(2.3)
    during, profiles = figure.subplots(1, 2)
    for group, profile in study.profiles.items():
        curve = [(100 * part, *iqm) for part in np.linspace(0, 1, 21) if (iqm := study.iqm(group, part))]
        for axes, rows in ((during, curve), (profiles, [(x, *y) for x, y in profile.items()])):
            points = np.array(rows).T
            if len(group.runs) < drawing.FEWEST_SEEDS_FOR_A_BAND:
                points[2:] = np.nan
            drawing.draw_band(axes, points, colour(study, group))
    during.set(title="Interquartile mean during training", xlabel="% of its own frames", ylabel="score")
    during.set_xlim(0, 100)
    profiles.set(title="Performance profile", xlabel="score", ylabel="fraction of runs above it")
    drawing.add_legend(figure, drawing.group_lines(study, study.profiles))
    return figure


def intervals_figure(study: Study) -> Figure | None:
    """Each aggregate at the end."""
    if not study.aggregates:
        return None
    figure = drawing.new_figure(0.8 + 0.4 * len(study.aggregates))
    for axes, (name, title) in zip(figure.subplots(1, 4, sharey=True), _TITLES.items(), strict=True):
        _draw_intervals(axes, study, {group: each[name] for group, each in study.aggregates.items()})
        axes.set(title=title, xlabel="score")
    return figure


def improvement_figure(study: Study) -> Figure | None:
    """Each group's probability of improvement over the baseline."""
    if not (study.baseline and study.improvements):
        return None
    figure = drawing.new_figure(0.8 + 0.4 * len(study.improvements))
    axes = figure.subplots()
    _draw_intervals(axes, study, study.improvements)
    axes.axvline(0.5, color=drawing.GREY, linewidth=0.7, linestyle="--")
    baseline = wrapped(study.baseline.name, 50)
    axes.set(title=f"Probability of improvement over {baseline}", xlabel="probability", xlim=(-0.02, 1.02))
    return figure


def _draw_intervals(axes: Axes, study: Study, estimates: Mapping[Group, Estimate]) -> None:
    names = []
    for row, (group, (value, low, high)) in enumerate(estimates.items()):
        shade = colour(study, group)
        axes.plot([low, high], [row, row], color=shade, linewidth=7, alpha=0.35, solid_capstyle="butt")
        axes.plot(value, row, "o", color=shade, markersize=4)
        extent = f"{len(study.horizons(group))} task(s), {study.mean_horizon(group):,} frames"
        names.append(f"{wrapped(group.name, 28)}\n{extent}")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
