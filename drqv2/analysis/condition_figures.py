"""The figures of one task's evaluation conditions."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread

from drqv2.analysis import drawing
from drqv2.analysis.conditions import ConditionResult
from drqv2.analysis.marks import return_range
from drqv2.analysis.study import Study
from drqv2.runs.folder import RunFolder, scores_picture


def conditions_figure(study: Study, task: str) -> Figure | None:
    """A bar for each condition and group, with its seeds, its interval and the share that is kept."""
    if not (results := study.conditions[task]):
        return None
    sources = list(dict.fromkeys(result.scored for result in results))
    figure = drawing.new_figure(2.1 * len(sources))
    for axes, scored in zip(_panels(figure, len(sources), 1), sources, strict=True):
        _draw_bars(axes, study, task, [result for result in results if result.scored == scored])
        axes.set(title=f"{task}, scored {scored}", ylabel="return")
    drawing.add_legend(figure, drawing.group_lines(study, {result.group for result in results}))
    return figure


def condition_curves_figure(study: Study, task: str) -> Figure | None:
    """Return against frames, in a panel for each condition that was scored at several."""
    panels: dict[str, list[ConditionResult]] = {}
    for result in study.conditions[task]:
        if any(len(curve) > 1 for repeats in result.curves for curve in repeats):
            panels.setdefault(f"{result.condition}, {result.scored}", []).append(result)
    if not panels:
        return None
    figure = drawing.new_figure(1.8 * math.ceil(len(panels) / 3))
    all_axes = _panels(figure, len(panels), 3)
    for axes, (title, results) in zip(all_axes, panels.items(), strict=True):
        for result in results:
            drawing.draw_seeds(axes, result.curves, drawing.colour(study, result.group))
        axes.set_title(drawing.wrapped(title, 34))
        drawing.label_frames(axes)
    all_axes[0].set_ylabel("return")
    groups = {result.group for results in panels.values() for result in results}
    drawing.add_legend(figure, drawing.group_lines(study, groups))
    return figure


def scenes_figure(study: Study, task: str) -> Figure | None:
    """A sheet of what the agent sees under each condition."""
    found = {result.condition: _picture(study, task, result.condition) for result in study.conditions[task]}
    if not (pictures := {name: imread(path) for name, path in found.items() if path}):
        return None
    aspect = max(picture.shape[0] / picture.shape[1] for picture in pictures.values())
    columns = max(1, min(5, round(5 * aspect)))  # several cameras make a picture wide
    figure = drawing.new_figure(
        math.ceil(len(pictures) / columns) * (drawing.TEXT_WIDTH / columns * aspect + 0.2)
    )
    grid = figure.add_gridspec(math.ceil(len(pictures) / columns), columns)
    for index, (name, picture) in enumerate(pictures.items()):
        axes = figure.add_subplot(grid[index], title=drawing.wrapped(name, 20))
        axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
    return figure


def _picture(study: Study, task: str, condition: str) -> Path | None:
    name, _, other_task = condition.partition(" on ")
    paths = [scores_picture(file, other_task or task, name) for file in study.score_files]
    runs = [RunFolder(run.folder) for run in study.runs_on(other_task or task)]
    return next(filter(Path.is_file, [*(run.condition_picture(name) for run in runs), *paths]), None)


def _panels(figure: Figure, count: int, most_columns: int) -> list[Axes]:
    columns = min(count, most_columns)
    panels = list(figure.subplots(math.ceil(count / columns), columns, squeeze=False, sharey=True).flat)
    for unused in panels[count:]:
        unused.remove()
    return panels[:count]


def _draw_bars(axes: Axes, study: Study, task: str, results: list[ConditionResult]) -> None:
    names = list(dict.fromkeys(result.condition for result in results))
    groups = list(dict.fromkeys(result.group for result in results))
    width = 0.8 / max(len(groups), 2)
    returns = [value for result in study.conditions[task] for value in result.returns]
    extremes = [0, *return_range(study.runs_on(task)), *returns]
    bottom, top = min(extremes), max(extremes)
    for result in results:
        x = names.index(result.condition) + width * (groups.index(result.group) - (len(groups) - 1) / 2)
        shade, (mean, *interval) = drawing.colour(study, result.group), result.mean
        axes.bar(x, mean, 0.9 * width, color=shade, alpha=0.35)
        axes.plot([x, x], np.clip(interval, bottom, top), color=shade, linewidth=0.8)
        axes.plot([x] * len(result.returns), result.returns, ".", color=shade, markersize=4, clip_on=False)
        if math.isfinite(share := result.share_kept.value):
            turn = 90 if len(names) * len(groups) > 20 else 0
            axes.text(x, top + 0.04 * (top - bottom), f"{share:.0%}", color=shade, ha="center", rotation=turn)
    axes.set_xticks(range(len(names)), [drawing.wrapped(name, max(12, 110 // len(names))) for name in names])
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(bottom, top + 0.18 * (top - bottom)))
    axes.grid(axis="x", visible=False)
