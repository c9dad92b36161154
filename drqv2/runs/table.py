"""Writes train.csv and eval.csv, and keeps what the user has added to them."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from drqv2.errors import UserError
from drqv2.runs.csv_reading import Sheet, column_names, read_sheet
from drqv2.runs.files import replacing, sync

Row = Mapping[str, float]


def as_text(cell: str) -> str:
    """Return a CSV cell that no spreadsheet runs as a formula: `=1+1` gets a leading apostrophe."""
    return f"'{cell}" if cell.lstrip("' \t\r\n").startswith(("=", "+", "-", "@")) else cell


class Table:
    """A CSV log at `path`. Rows go to the file as they come, and a row may bring new columns.

    The user's titles, columns and remarks stay. Rows that are taken out are added to `<path>.superseded`.
    Methods raise `UserError` for a file that `read_table` refuses, and `OSError` if writing fails.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._header: list[str] = []
        self._positions: dict[str, int] = {}  # of the columns, by name
        self._written: tuple[int, int] | None = None  # the file's inode and size after our last write

    def continue_from(self, frame: int) -> list[dict[str, float]]:
        """Take out the rows after `frame`, which the run is about to produce again, and return the others."""
        sheet = read_sheet(self._path)
        if sheet.unfinished:
            # Rows are synced before a snapshot, so up to its frame only an editor removes a line end.
            with suppress(UserError):
                whole = read_sheet(self._path, trust_last_cell=True)
                sheet = whole if whole.rows and whole.rows[-1]["frame"] <= frame else sheet
        self._rewrite(sheet, last_frame=frame)
        return [row for row in sheet.rows if row["frame"] <= frame]

    def append(self, row: Row) -> None:
        if self._written != self._identity():  # edited or deleted during the run
            with suppress(UserError):  # a bad edit is reported by the next reader, and must not end the run
                self._rewrite(read_sheet(self._path), row)
        if any(name.strip() not in self._positions for name in row):
            self._rewrite(read_sheet(self._path), row)
        cells = [""] * len(self._header)
        for name, value in row.items():
            cells[self._positions[name.strip()]] = repr(float(value)).removesuffix(".0")
        with self._path.open("ab") as file:
            file.write(_csv([cells]))
        self._written = self._identity()

    def sync(self) -> None:
        with suppress(FileNotFoundError):
            sync(self._path)

    def _identity(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_ino, status.st_size
        return None

    def _rewrite(self, sheet: Sheet, names: Iterable[str] = (), last_frame: float = math.inf) -> None:
        """Write the rows up to `last_frame` with commas and plain line ends, and a column for each name."""
        header = [cell if cell.startswith("'") else as_text(cell) for cell in sheet.header]
        positions: dict[str, int] = {}
        for spelling in ([cell.strip() for cell in header], column_names(header)):
            positions |= {name: index for index, name in enumerate(spelling)}
        for name in map(str.strip, names):
            if positions.setdefault(name, len(header)) == len(header):
                header.append(as_text(name))

        kept, later = [header], list[list[str]]()
        for cells, numbers in zip(sheet.cells, sheet.numbers, strict=True):
            is_later = numbers.get("frame", -math.inf) > last_frame
            (later if is_later else kept).append(cells + [""] * (len(header) - len(cells)))
        if later or sheet.unfinished:  # they may carry the user's remarks
            with self._path.with_name(f"{self._path.name}.superseded").open("ab") as file:
                file.write(_csv([header, *later]) + f"{sheet.unfinished}\n".lstrip().encode())
        if header:
            with replacing(self._path) as file:
                file.write(sheet.preamble.encode() + _csv(kept))
        else:
            self._path.unlink(missing_ok=True)
        self._header, self._positions, self._written = header, positions, self._identity()


def _csv(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
