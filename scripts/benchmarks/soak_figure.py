"""The picture of a soak: memory against transitions written."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

OURS, BASELINE, GREY = "#0b6fa4", "#d1495b", "#5b6470"


def draw(result: dict[str, Any], path: Path) -> None:
    (written, ours), (grown, baseline) = (
        np.array(result[key]).T / [[1e6], [1e3]] for key in ("curve", "baseline")
    )
    capacity, end = result["capacity"] / 1e6, written[-1]
    full = baseline[-1] + np.polyfit(grown, baseline, 1)[0] * (capacity - grown[-1])

    figure = Figure(figsize=(9, 4.4), dpi=160, layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.axvspan(0, capacity, color="#f3f5f7", linewidth=0)
    axes.plot([grown[-1], capacity, end], [baseline[-1], full, full], color=BASELINE, linestyle=(0, (4, 3)))
    axes.plot(grown, baseline, color=BASELINE, linewidth=3, solid_capstyle="round", zorder=4)
    axes.fill_between(written, ours, color=OURS, alpha=0.12, linewidth=0)
    axes.plot(written, ours, color=OURS, linewidth=3)

    def label(y: float, rise: float, text: str, color: str, **style: Any) -> None:
        place = {"xytext": (10, rise), "textcoords": "offset points", "va": "center"}
        axes.annotate(text, (capacity, y), color=color, **place, **style)

    headline = {"fontsize": 14, "fontweight": "bold"}
    label(full, -18, f"Stacked frames in a dict of episodes: {full:.0f} GB", BASELINE, **headline)
    note = f"Our stand-in for upstream's replay. Measured to {baseline[-1]:.0f} GB; dashes are extrapolated."
    label(full, -36, note, GREY, fontsize=9.5)
    label(ours[-1], 34, f"This replay: {ours.max():.1f} GB, flat and lossless", OURS, **headline)
    note = f"{ours[0]:.2f} GB at the start, {ours[-1]:.2f} GB at the end. "
    label(
        ours[-1],
        16,
        f"{note}{result['wrong']} of {result['checked']:,} sampled frames wrong.",
        GREY,
        fontsize=9.5,
    )

    passes = np.arange(round(end / capacity) + 1)
    ticks = [f"{n * capacity:g}M" + {0: "", 1: "\nfull"}.get(n, f"\noverwritten {n - 1}x") for n in passes]
    axes.set_xticks(passes * capacity, ["0", *ticks[1:]])
    axes.set(xlim=(0, end), ylim=(0, 1.06 * max(full, ours.max())))
    axes.yaxis.set_major_formatter("{x:g} GB")
    axes.set_xlabel("Transitions written", color=GREY)
    title = f"Memory for {result['capacity']:,} transitions of {result['task']} (PSS of all processes)"
    axes.set_title(title, loc="left", fontsize=12, color="#22272e", pad=10)
    axes.tick_params(length=0, pad=6, colors=GREY)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    figure.savefig(path)
