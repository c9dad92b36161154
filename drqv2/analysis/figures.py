"""Saving the report's figures, each as PNG and PDF at a paper's size."""

import logging
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from drqv2.analysis.aggregate_figures import aggregate_figure, improvement_figure, intervals_figure
from drqv2.analysis.drawing import STYLE
from drqv2.analysis.study import Study
from drqv2.analysis.task_figures import returns_figure, success_figure, task_figure

log = logging.getLogger(__name__)

Pictures = dict[str | tuple[str, str], Path | None]  # by name, or by kind and task


def save_figures(study: Study, folder: Path) -> Pictures:
    """Returns each figure's PNG. One that fails costs a warning, and is None."""
    pictures: Pictures = {"aggregate": _save(partial(aggregate_figure, study), folder / "aggregate")}
    for name, draw, has_data in (
        ("intervals", intervals_figure, study.aggregates),
        ("improvement", improvement_figure, study.improvements),
    ):
        pictures[name] = _save(partial(draw, study) if has_data else None, folder / name)
    names: set[str] = set()
    for task in study.tasks:
        name = re.sub(r"[^a-z0-9_-]", "_", task.lower())[:100]
        while name in names:
            name += "_"
        names.add(name)
        for kind, draw_task in (("task", task_figure), ("returns", returns_figure)):
            pictures[kind, task] = _save(partial(draw_task, study, task), folder / f"{kind}_{name}")
        success = partial(success_figure, study, task) if study.has_success(task) else None
        pictures["success", task] = _save(success, folder / f"success_{name}")
    return pictures


def _save(draw: Callable[[], Figure] | None, stem: Path) -> Path | None:
    """Replace an earlier report's files, or with no `draw` only remove them."""
    png, pdf = stem.with_suffix(".png"), stem.with_suffix(".pdf")
    try:
        png.unlink(missing_ok=True)
        pdf.unlink(missing_ok=True)
        if draw is None:
            return None
        stem.parent.mkdir(exist_ok=True)
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables still show such names
            figure = draw()
            figure.savefig(png, dpi=300)
            figure.set_layout_engine("none")  # laid out once is enough
            figure.savefig(pdf, metadata={"CreationDate": None})
    except Exception as error:  # the tables and the other figures are still worth having
        log.warning(f"the figure {stem.name} is left out: {error}")
        return None
    return png
