"""train.csv and eval.csv, as the trainer writes them."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from drqv2.runs.csv_reading import read_table
from drqv2.runs.files import replacing, sync

Row = Mapping[str, float]


def as_text(cell: str) -> str:
    """Return a CSV cell that no spreadsheet runs as a formula: `=1+1` gets a leading apostrophe."""
    return f"'{cell}" if cell.lstrip().lstrip("'").startswith(("=", "+", "-", "@")) else cell


class Table:
    """Rows go to the file as they come. A row may bring new columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: list[str] = []

    def continue_from(self, frame: int) -> list[dict[str, float]]:
        """Drop the rows after `frame`, which the run is about to produce again, and return the others."""
        rows = [row for row in read_table(self._path) if row["frame"] <= frame]
        if rows:
            self._rewrite(rows)
        else:
            self._path.unlink(missing_ok=True)
        return rows

    def append(self, row: Row) -> None:
        if row.keys() - self._columns:
            self._rewrite([*read_table(self._path), row])
        else:
            with self._path.open("ab") as file:
                file.write(self._lines([row]))

    def sync(self) -> None:
        if self._columns:
            sync(self._path)

    def _rewrite(self, rows: list[Row] | list[dict[str, float]]) -> None:
        self._columns = list(dict.fromkeys(name for row in rows for name in row))
        with replacing(self._path) as file:
            file.write(self._lines(rows, header=True))

    def _lines(self, rows: Iterable[Row], header: bool = False) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows({name: repr(float(v)).removesuffix(".0") for name, v in row.items()} for row in rows)
        return text.getvalue().encode()
