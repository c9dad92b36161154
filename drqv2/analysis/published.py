"""The results published with DrQ-v2: the small table that ships here, or the authors' full curves."""

import csv
from dataclasses import dataclass
from pathlib import Path

from drqv2.analysis.curves import Curve, Seeds, values_at
from drqv2.analysis.estimates import Summary, summarise
from drqv2.errors import UserError
from drqv2.runs.csv_reading import read_table

TABLE = Path(__file__).with_name("published.csv")
CREDIT = (
    "Published returns are computed from the learning curves of Yarats, Fergus, Lazaric and Pinto, "
    "Mastering Visual Continuous Control (arXiv 2107.09645), in facebookresearch/drqv2 at c0c650b (MIT)."
)
_TABLE_FRAMES = (100_000, 500_000, 1_000_000, 2_000_000, 10_000_000, 20_000_000)  # and each task's last


@dataclass(frozen=True)
class Published:
    """One task's results. The curves are there only when they were read from the authors' folder."""

    summaries: dict[int, Summary]  # by frame
    returns: Seeds = ()
    returns_by_hour: Seeds = ()


def read_published_table(path: Path = TABLE) -> dict[str, Published]:
    tasks: dict[str, Published] = {}
    lines = path.read_text(encoding="utf-8").splitlines()
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        summary = Summary(float(row["mean"]), float(row["deviation"]), int(row["seeds"]))
        tasks.setdefault(row["task"], Published({})).summaries[int(row["frame"])] = summary
    return tasks


def format_published_table(tasks: dict[str, Published]) -> str:
    lines = [
        f"# {CREDIT}",
        "# Written by scripts/benchmarks/published_table.py.",
        "task,frame,mean,deviation,seeds",
    ]
    for task, published in sorted(tasks.items()):
        for frame, (mean, deviation, seeds) in published.summaries.items():
            if frame in _TABLE_FRAMES or frame == max(published.summaries):
                lines.append(f"{task},{frame},{mean:.2f},{deviation:.2f},{seeds}")
    return "\n".join(lines) + "\n"


def read_published_curves(folder: Path) -> dict[str, Published]:
    files = sorted(folder.glob("dmc_*.csv"))
    if not files:
        raise UserError(
            f"{folder} holds no dmc_<task>.csv; give the 'curves' folder of upstream's repository"
        )
    return {path.stem.removeprefix("dmc_"): _read_task(path) for path in files}


def from_curves(returns: Seeds, returns_by_hour: Seeds = ()) -> Published:
    frames = sorted(
        {int(frame) for repeats in returns for curve in repeats for frame in curve.x if frame > 0}
    )
    summaries = {frame: summarise(values_at(returns, frame)) for frame in frames}
    return Published(summaries, returns, returns_by_hour)


def _read_task(path: Path) -> Published:
    seeds: dict[float, list[dict[str, float]]] = {}
    for row in read_table(path):
        if "seed" in row:
            seeds.setdefault(row["seed"], []).append(row)
    published = from_curves(
        [[Curve.from_rows(rows, "frame", "episode_reward")] for rows in seeds.values()],
        [[Curve.from_rows(rows, "hour", "episode_reward")] for rows in seeds.values()],
    )
    if not published.summaries:
        raise UserError(f"{path} has no rows with a seed, a frame above 0 and an episode_reward")
    return published
