"""The results published with DrQ-v2: the small table that ships here, or the authors' full curves."""

import csv
from dataclasses import dataclass
from pathlib import Path

from drqv2.analysis.curves import Curve, Seeds, by_seed, values_at
from drqv2.analysis.estimates import Summary, summarise
from drqv2.errors import UserError
from drqv2.runs.csv_reading import read_rows

TABLE = Path(__file__).with_name("published.csv")
CREDIT = (
    "Published returns are computed from the learning curves of Yarats, Fergus, Lazaric and Pinto, "
    "Mastering Visual Continuous Control (arXiv 2107.09645), in facebookresearch/drqv2 at c0c650b (MIT)."
)


@dataclass(frozen=True)
class Published:
    """One task's results. The curves are there only when they were read from the authors' folder."""

    summaries: dict[int, Summary]  # by frame
    returns: Seeds = ()
    returns_by_hour: Seeds = ()


def read_published_table() -> dict[str, Published]:
    tasks: dict[str, Published] = {}
    lines = TABLE.read_text(encoding="utf-8").splitlines()
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        summary = Summary(float(row["mean"]), float(row["deviation"]), int(row["seeds"]))
        tasks.setdefault(row["task"], Published({})).summaries[int(row["frame"])] = summary
    return tasks


def read_published_curves(folder: Path) -> dict[str, Published]:
    files = sorted(folder.glob("dmc_*.csv"))
    if not files:
        raise UserError(
            f"{folder} holds no dmc_<task>.csv; give the 'curves' folder of upstream's repository"
        )
    return {path.stem.removeprefix("dmc_"): _read_task(path) for path in files}


def from_curves(returns: Seeds, returns_by_hour: Seeds = ()) -> Published:
    frames = sorted({int(frame) for repeats in returns for curve in repeats for frame in curve.x})
    summaries = {frame: summarise(values_at(returns, frame)) for frame in frames}
    return Published(summaries, returns, returns_by_hour)


def _read_task(path: Path) -> Published:
    seeds = by_seed((row["seed"], row) for row in read_rows(path) if "seed" in row)
    published = from_curves(
        [[Curve.from_rows(rows, "frame", "episode_reward")] for rows in seeds],
        [[Curve.from_rows(rows, "hour", "episode_reward")] for rows in seeds],
    )
    if not any(published.summaries):
        raise UserError(f"{path} has no rows with a seed, a frame above 0 and an episode_reward")
    return published
