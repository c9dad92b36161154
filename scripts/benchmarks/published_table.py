"""Regenerates the table of published returns from the `curves` folder of upstream's repository."""

import argparse
import sys
from pathlib import Path

from drqv2.analysis.published import TABLE, format_published_table, read_published_curves
from drqv2.errors import UserError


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
