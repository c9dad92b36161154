"""Regenerates the table of published returns from the `curves` folder of upstream's repository."""

import argparse
import re
import sys
from pathlib import Path

from drqv2.analysis.published import CREDIT, TABLE, Published, read_published_curves
from drqv2.errors import UserError


def format_published_table(tasks: dict[str, Published]) -> str:
    """Keeps each task's last frame, and round ones such as 40,000, 300,000 and 1,500,000."""
    lines = [
        f"# {CREDIT}",
        "# Written by scripts/benchmarks/published_table.py.",
        "task,frame,mean,deviation,seeds",
    ]
    for task, published in sorted(tasks.items()):
        for frame, (mean, deviation, seeds) in published.summaries.items():
            if re.fullmatch(r"(\d|15|25)0*", str(frame)) or frame == max(published.summaries):
                lines.append(f"{task},{frame},{mean:.2f},{deviation:.2f},{seeds}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path, help="the folder of dmc_<task>.csv files")
    parser.add_argument("--out", type=Path, default=TABLE, help="default: the table that the reports use")
    arguments = parser.parse_args()
    try:
        arguments.out.write_text(format_published_table(read_published_curves(arguments.curves)), "utf-8")
    except (UserError, OSError) as error:
        sys.exit(str(error))
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
