"""What the figures share: sizes, colours, and the drawing of bands and legends."""

import math
import textwrap
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from drqv2.analysis.curves import Seeds, band
from drqv2.analysis.groups import Group
from drqv2.analysis.study import Study

COLUMN_WIDTH, TEXT_WIDTH = 3.25, 6.75  # inches, in a two-column paper
FEWEST_SEEDS_FOR_A_BAND = 5
GREY = "#4a4f57"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
STYLE: Any = {
    "text.parse_math": False,  # names are plain text, dollar signs included
    "text.usetex": False,
    "font.size": 7,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ab",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


def colour(study: Study, group: Group) -> str:
    return _COLOURS[study.groups.index(group) % len(_COLOURS)]


def wrapped(name: str, width: int) -> str:
    return textwrap.fill(name, width, max_lines=3, placeholder=" ...")


def new_figure(height: float, width: float = TEXT_WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def label_frames(axes: Axes) -> None:
    axes.set(xlabel="frames", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_band(axes: Axes, points: np.ndarray, colour: str, line: str = "-", zorder: float = 2) -> None:
    """`points` has four rows: x, the value, and the ends of its interval. A few points get markers."""
    x, value, low, high = points
    if len(x):
        marker = "o" if len(x) <= 12 else ""
        axes.plot(x, value, line, color=colour, linewidth=1.4, marker=marker, markersize=3, zorder=zorder)
        axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0)


def draw_seeds(axes: Axes, seeds: Seeds, colour: str) -> None:
    """The interval of a few seeds would flood the plot, so it is drawn only where enough have got to."""
    alpha = 0.25 if len(seeds) >= FEWEST_SEEDS_FOR_A_BAND else 0.55
    for curve in (curve for repeats in seeds for curve in repeats if len(curve)):
        axes.plot(
            curve.x, curve.y, ".-" if len(curve) == 1 else "-", color=colour, alpha=alpha, linewidth=0.5
        )
    draw_band(axes, band(seeds, fewest_seeds=FEWEST_SEEDS_FOR_A_BAND), colour)


def group_lines(study: Study, groups: Collection[Group]) -> dict[str, Line2D]:
    return {
        group.name: Line2D([], [], color=colour(study, group)) for group in study.groups if group in groups
    }


def add_legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    """Put a legend under the figure, which grows to make room for it."""
    labels, width = [wrapped(name, 50) for name in lines], figure.get_figwidth()
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, int(width / (0.5 + 0.06 * longest)))
    height = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.15 * height)
    figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=columns)


def say(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color=GREY)
    axes.set(xticks=[], yticks=[])
