"""An evaluation's scores, as a CSV file and as a printed summary."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import NotRequired, TypedDict

from drqv2.errors import UserError
from drqv2.runs.files import check_writable, replacing
from drqv2.runs.folder import RunFolder


class Row(TypedDict):
    """One episode. The keys are the CSV file's columns."""

    snapshot: str
    task: str
    frame: int
    seed: int  # the evaluation's
    episode: int
    episode_reward: float
    group: str
    train_seed: int
    success: NotRequired[float]  # 0 or 1, if the environment says
    condition: str


def check_destination(path: Path) -> None:
    """Raise `UserError` if scores cannot be written to `path`, or would replace a file of a run."""
    check_writable(path.parent)
    if not path.exists():
        return
    if not path.is_file():
        raise UserError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    path = path.resolve()
    runs = (RunFolder(parent) for parent in path.parents[:2])
    if path.suffix in (".pt", ".segment") or any(
        run.first_config.exists() and run.owns(path) for run in runs
    ):
        raise UserError(f"the scores would overwrite a run's {path}; choose another out=FILE")


def write_scores(path: Path, rows: Sequence[Row]) -> None:
    text = io.StringIO()
    columns = [name for name in Row.__annotations__ if any(name in row for row in rows)]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    try:
        with replacing(path.resolve()) as file:
            file.write(text.getvalue().encode(errors="surrogateescape"))
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def success_rate(rows: Sequence[Row]) -> str:
    """The end of a summary, or nothing if the task reports no success."""
    successes = [row["success"] for row in rows if "success" in row]
    return f"; success {fmean(successes):.0%}" if successes else ""


def summary(values: Sequence[float], unit: str) -> str:
    """Describe the values' mean and spread. The interval is Student's t."""
    if len(values) == 1:
        return f"mean {values[0]:.1f} over 1 {unit}"
    from scipy.special import stdtrit  # scipy.stats takes several times longer to import

    mean, deviation = fmean(values), stdev(values)
    half_width = stdtrit(len(values) - 1, 0.975) * deviation / len(values) ** 0.5
    return (
        f"mean {mean:.1f} over {len(values)} {unit}s, deviation {deviation:.1f}, range {min(values):.1f} to "
        f"{max(values):.1f}, 95% interval {mean - half_width:.1f} to {mean + half_width:.1f}"
    )


def spelled(path: Path) -> str:
    """Put ./ before a relative path, so that it is not taken for a formula or a home folder."""
    return str(path) if path.is_absolute() else f"./{path}"
