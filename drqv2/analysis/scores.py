"""Reads the files of the evaluate command, and matches their episodes to a report's runs."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from drqv2.analysis.conditions import PLAIN, column
from drqv2.analysis.runs import Run
from drqv2.errors import UserError
from drqv2.runs.columns import RESULTS, letters
from drqv2.runs.csv_reading import Row, open_sheet
from drqv2.runs.folder import RunFolder

_NUMBERS = ("frame", "seed", "episode", "episode_reward", "train_seed")


class Episode(NamedTuple):
    folder: Path  # the run's, as the file spells it
    task: str
    condition: str
    numbers: Row


def find_score_files(root: Path) -> Iterator[Path]:
    """Yield `root` if it is a file, and else the score files under it, hidden ones aside."""
    if root.is_file():
        yield root
    for path in sorted(root.rglob("*.csv")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if not is_hidden and path.is_file() and os.access(path, os.R_OK):
            with path.open(encoding="utf-8", errors="replace") as file:
                if "trainseed" in letters(file.read(4096).replace("\0", "")):
                    yield path


def read_scores(path: Path) -> list[Episode]:
    episodes = []
    with open_sheet(path) as sheet:
        for cells, row in (line for line in sheet if line.row):
            text = {name: cell.strip() for name, cell in zip(sheet.names, cells, strict=True)}
            missing = [name for name in ("snapshot", "task") if not text.get(name)]
            if missing := missing + [name for name in _NUMBERS if name not in row]:
                raise UserError(f"{path} is not a file of drqv2-evaluate: a row has no {missing[0]!r}")
            folder = Path(text["snapshot"]).parent
            folder = folder.parent if RunFolder(folder.parent).policy_folder == folder else folder
            episodes.append(Episode(folder, text["task"], text.get("condition") or PLAIN, row))
    return episodes


class Scores:
    """The scores that were made afterwards, of the runs in a report."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._folders = {run.folder.resolve(): run for run in runs}
        # By run, frame, condition, the evaluation's seed and the episode's number.
        self._episodes: dict[tuple[Run, float, str, float, float], Row] = {}

    def add(self, episodes: list[Episode]) -> None:
        """Add a file's episodes. One that two files have counts once.

        Raises `UserError` and adds none if the files disagree, and after adding the rest if runs are unknown.
        """
        stored = dict.fromkeys((each.folder, each.numbers["train_seed"]) for each in episodes)
        runs = {(folder, seed): self._find_run(folder, seed) for folder, seed in stored}
        added = dict(self._episodes)
        for folder, task, condition, row in episodes:
            if run := runs[folder, row["train_seed"]]:
                name = condition if task == run.task else f"{condition} on {task}"
                known = added.setdefault((run, row["frame"], name, row["seed"], row["episode"]), row)
                if abs(known["episode_reward"] - row["episode_reward"]) > 0.01:
                    raise UserError(
                        f"its {name!r} episodes of {folder} have other returns in another file; "
                        "give conditions that differ names of their own"
                    )
        self._episodes = added
        if unknown := [str(folder) for (folder, _), run in runs.items() if not run]:
            raise UserError(f"its scores of {', '.join(unknown)} belong to no run in this report")

    def evaluations(self) -> dict[Run, list[Row]]:
        """Return each run's mean scores, as the rows that eval.csv would have."""
        played = defaultdict(list)
        for (run, frame, condition, *_), row in self._episodes.items():
            played[run, frame, condition].append(row)
        rows: dict[Run, dict[float, Row]] = defaultdict(dict)
        for (run, frame, condition), episodes in played.items():
            row = rows[run].setdefault(frame, {"frame": frame})
            for result in (result for result in RESULTS if any(result in each for each in episodes)):
                row[column(result, condition)] = fmean(each.get(result, 0) for each in episodes)
        return {run: list(by_frame.values()) for run, by_frame in rows.items()}

    def _find_run(self, folder: Path, seed: float) -> Run | None:
        """The run at that path. If there is none, it was moved: the one run whose path ends most like it."""
        if folder.name and not folder.exists():
            ends = [folder.parts[start:] for start in range(len(folder.parts))]
            for end in ends:
                found = [run for path, run in self._folders.items() if path.parts[-len(end) :] == end]
                if found := [run for run in found if run.config.get("seed") == seed]:
                    return found[0] if len(found) == 1 else None
        return self._folders.get(folder.resolve())
