"""drqv2-report: turns run folders into a page, figures and CSV files."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from drqv2.analysis.figures import save_figures
from drqv2.analysis.groups import find_group, group_runs, matching_groups
from drqv2.analysis.page import render_page
from drqv2.analysis.published import read_published_curves, read_published_table
from drqv2.analysis.runs import find_run_folders, has_started, read_run
from drqv2.analysis.study import Study
from drqv2.analysis.tables import build_tables, write_csv
from drqv2.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_FRAMES = [100_000, 500_000, 1_000_000, 3_000_000, 30_000_000]


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    frames = _frame_counts(arguments.frames) if arguments.frames is not None else DEFAULT_FRAMES
    study = load_study(arguments.folders, arguments.reference, arguments.baseline, arguments.group)
    try:
        page = write_report(study, frames, arguments.out)
    except OSError as error:
        raise UserError(f"cannot write the report to {arguments.out}: {error.strerror}") from None
    for (task, group), verdict in study.verdicts.items():
        where = f" at {verdict.comparison.frame:,} frames" if verdict.comparison else ""
        print(f"{task}, {group.name}{where}: {verdict.outcome}{', early' * verdict.is_early}")
    if marked := {run for (_, run), marks in study.marks.items() if marks}:
        print(f"{len(marked)} of {len(study.runs)} runs are marked; runs.csv says why")
    print(f"Wrote {page}")
    return 0


def load_study(
    roots: list[Path], reference: Path | None = None, baseline: str | None = None, chosen: Sequence[str] = ()
) -> Study:
    """Read the runs under `roots`. With `chosen`, keep only the groups that match, and the baseline."""
    published = read_published_table() | (read_published_curves(reference) if reference else {})
    folders = find_run_folders(roots)
    queued = [folder for folder in folders if not has_started(folder)]
    runs, unreadable = [], {}
    for folder in (folder for folder in folders if folder not in queued):
        try:
            runs.append(read_run(folder))
        except (UserError, OSError) as error:
            unreadable[folder] = str(error)
    if not runs:
        raise UserError(next(iter(unreadable.values()), f"none of the {len(folders)} runs has started"))
    for folder, reason in unreadable.items():
        log.warning(f"{folder} is left out: {reason}")

    groups = group_runs(runs)
    base = None if baseline is None else find_group(groups, baseline)
    kept = {group for choice in chosen for group in matching_groups(groups, choice)}
    groups = [group for group in groups if not chosen or group in kept or group is base]
    return Study(groups, published, base, queued, unreadable)


def write_report(study: Study, frames: list[int], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tables = build_tables(study, frames)
    for name, rows in tables.items():
        write_csv(folder / f"{name}.csv", rows)
    html = render_page(study, tables, save_figures(study, folder / "figures"))
    page = folder / "report.html"
    page.write_text(html, encoding="utf-8", errors="replace")
    return page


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
    add("folders", nargs="+", type=Path, metavar="DIR", help="a run folder, or any folder above some")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (default: report)")
    add(
        "--baseline",
        metavar="GROUP",
        help="the group to compare with: its name, or overrides such as lr=1e-4",
    )
    add("--group", action="append", default=[], help="report only groups named or typed so; may be repeated")
    add("--reference", type=Path, metavar="DIR", help="upstream's curves folder, to overlay its full curves")
    add("--frames", metavar="N,N,...", help="frame counts for returns.csv (default: 1e5,5e5,1e6,3e6,3e7)")
    return parser
