"""Saves the report's figures, each as PNG and PDF at a paper's size."""

import logging
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from drqv2.analysis import aggregate_figures, condition_figures, health_figure, task_figures
from drqv2.analysis.drawing import STYLE
from drqv2.analysis.study import Study

log = logging.getLogger(__name__)

# By the name of the file. Each returns None if there is nothing to draw.
OF_ALL_TASKS: dict[str, Callable[[Study], Figure | None]] = {
    "aggregate": aggregate_figures.aggregate_figure,
    "intervals": aggregate_figures.intervals_figure,
    "improvement": aggregate_figures.improvement_figure,
}
OF_EACH_TASK: dict[str, Callable[[Study, str], Figure | None]] = {
    "task": task_figures.task_figure,
    "returns": task_figures.returns_figure,
    "success": task_figures.success_figure,
    "health": health_figure.health_figure,
    "conditions": condition_figures.conditions_figure,
    "condition_curves": condition_figures.condition_curves_figure,
    "scenes": condition_figures.scenes_figure,
}


def save_figures(study: Study, folder: Path) -> dict[tuple[str, str], Path]:
    """Return the PNG files by name and task, which is "" for a figure of all tasks."""
    saved = {(name, ""): _save(partial(draw, study), folder / name) for name, draw in OF_ALL_TASKS.items()}
    stems: set[str] = set()
    for task in study.tasks:
        stem = re.sub(r"[^a-z0-9_-]", "_", task.lower())[:100]
        while stem in stems:
            stem += "_"
        stems.add(stem)
        for name, draw_task in OF_EACH_TASK.items():
            saved[name, task] = _save(partial(draw_task, study, task), folder / f"{name}_{stem}")
    return {key: path for key, path in saved.items() if path}


def _save(draw: Callable[[], Figure | None], stem: Path) -> Path | None:
    """Replace or remove an earlier report's files. A figure that fails costs a warning."""
    png, pdf = stem.with_suffix(".png"), stem.with_suffix(".pdf")
    try:
        png.unlink(missing_ok=True)
        pdf.unlink(missing_ok=True)
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables still show such names
            if (figure := draw()) is None:
                return None
            stem.parent.mkdir(exist_ok=True)
            figure.savefig(png, dpi=300)
            figure.set_layout_engine("none")  # the PDF reuses the PNG's layout
            figure.savefig(pdf, metadata={"CreationDate": None})
    except Exception as error:  # the tables and the other figures are still worth having
        log.warning(f"the figure {stem.name} is left out: {error}")
        return None
    return png
