"""drqv2-report: turns run folders into a page, figures and CSV files."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from drqv2.analysis.figures import save_figures
from drqv2.analysis.groups import find_group, group_runs, matching_groups
from drqv2.analysis.page import render_page
from drqv2.analysis.published import read_published_curves, read_published_table
from drqv2.analysis.runs import has_started, read_run
from drqv2.analysis.scores import Scores, find_score_files, read_scores
from drqv2.analysis.study import Study
from drqv2.analysis.tables import build_tables, write_csv
from drqv2.errors import UserError
from drqv2.runs.finding import find_runs
from drqv2.runs.folder import MILESTONES, RunFolder

log = logging.getLogger(__name__)


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    frames = _frame_counts(arguments.frames) if arguments.frames is not None else MILESTONES
    study = load_study(arguments.folders, arguments.reference, arguments.baseline, arguments.group)
    try:
        page = write_report(study, frames, arguments.out)
    except OSError as error:
        raise UserError(f"cannot write the report to {arguments.out}: {error.strerror}") from None
    for (task, group), verdict in study.verdicts.items():
        where = f" at {verdict.comparison.frame:,} frames" if verdict.comparison else ""
        print(f"{task}, {group.name}{where}: {verdict.outcome}{', early' * verdict.is_early}")
    for run in (run for run in study.runs if run.diagnosis):
        print(f"{run.folder} is dead, with {run.diagnosis}")
    if marked := study.marked_runs:
        print(f"{len(marked)} of {len(study.runs)} runs are marked; runs.csv says why")
    print(f"Wrote {page}")
    return 0


def load_study(
    roots: list[Path], reference: Path | None = None, baseline: str | None = None, chosen: Sequence[str] = ()
) -> Study:
    """Read the runs and scores at `roots`. With `chosen`, keep the groups that match, and the baseline."""
    published = read_published_table() | (read_published_curves(reference) if reference else {})
    left_out: dict[Path, str] = {}

    @contextmanager
    def leaving_out(path: Path) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            left_out[path] = str(error)

    folders, runs = _find_run_folders(roots), []
    queued = [folder.path for folder in folders if not has_started(folder)]
    for folder in filter(has_started, folders):
        with leaving_out(folder.path):
            runs.append(read_run(folder))
    if not runs:
        raise UserError(next(iter(left_out.values()), f"none of the {len(folders)} runs has started"))
    scores = Scores(runs)
    files = list({path.resolve(): path for root in roots for path in find_score_files(root)}.values())
    for path in files:
        with leaving_out(path):
            scores.add(read_scores(path))
    for path, reason in left_out.items():
        log.warning(f"{path} is left out: {reason}")

    groups = group_runs(runs)
    base = None if baseline is None else find_group(groups, baseline)
    kept = {group for choice in chosen for group in matching_groups(groups, choice)}
    groups = [group for group in groups if not chosen or group in kept or group is base]
    return Study(groups, published, base, queued, left_out, files, scores.evaluations())


def write_report(study: Study, frames: Sequence[int], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tables = build_tables(study, frames)
    for name, rows in tables.items():
        write_csv(folder / f"{name}.csv", rows)
    html = render_page(study, tables, save_figures(study, folder / "figures"))
    page = folder / "report.html"
    page.write_text(html, encoding="utf-8", errors="replace")
    return page


def _find_run_folders(roots: list[Path]) -> list[RunFolder]:
    """Every run at or under the roots, once. A score file stands for the runs that it names."""
    found: list[Path] = []
    for root in roots:
        if root.is_file():
            named = dict.fromkeys(episode.folder for episode in read_scores(root))
            found += [folder for folder in named if has_started(RunFolder(folder))]
        elif not root.is_dir():
            raise UserError(f"{root} is not a folder or a file of scores")
        elif folders := find_runs(root):
            found += folders
        elif not any(find_score_files(root)):
            raise UserError(f"no run folders under {root}")
    if not found:
        raise UserError("the runs that these scores name are not here; give their folder too")
    return [RunFolder(folder) for folder in {folder.resolve(): folder for folder in found}.values()]


def _frame_counts(text: str) -> list[int]:
    frames = []
    for part in text.split(","):
        try:
            value = float(part)
        except ValueError:
            value = -1
        # "100,000" would otherwise pass as frames 100 and 0.
        if value < 0 or not value.is_integer() or (part.startswith("0") and len(part) == 3):
            raise UserError(f"--frames takes frame counts such as 100000,5e5, not {text!r}")
        frames.append(int(value))
    return frames


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="drqv2-report", description="Report on runs, and compare them with the published results."
    )
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="PATH", help="runs, folders above them, or scores")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (default: report)")
    add("--baseline", metavar="GROUP", help="the group to compare with: a name, or overrides such as lr=1e-4")
    add("--group", action="append", default=[], help="report only groups named or typed so; may be repeated")
    add("--reference", type=Path, metavar="DIR", help="upstream's curves folder, to overlay its full curves")
    add("--frames", metavar="N,N,...", help="frame counts for returns.csv (default: 1e5,5e5,1e6,3e6,3e7)")
    return parser
