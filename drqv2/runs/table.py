"""Writes train.csv and eval.csv, and keeps what the user has added to them."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from drqv2.errors import UserError
from drqv2.runs.columns import column_names
from drqv2.runs.csv_reading import open_sheet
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

    def continue_from(self, frame: int, on_row: Callable[[Row], object] = lambda row: None) -> None:
        """Take out the rows after `frame`, which the run will produce again. `on_row` gets the others."""
        self._rewrite((), frame, on_row)

    def append(self, row: Row) -> None:
        if self._written != self._identity():  # edited or deleted during the run
            with suppress(UserError):  # a bad edit is reported by the next reader, and must not end the run
                self._rewrite(row)
        if any(name.strip() not in self._positions for name in row):
            self._rewrite(row)
        cells = [""] * len(self._header)
        for name, value in row.items():
            cells[self._positions[name.strip()]] = repr(float(value)).removesuffix(".0")
        with self._path.open("a", encoding="utf-8") as file:
            file.write(",".join(cells) + "\n")
        self._written = self._identity()

    def sync(self) -> None:
        with suppress(FileNotFoundError):
            sync(self._path)

    def _identity(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_ino, status.st_size
        return None

    def _rewrite(
        self,
        names: Iterable[str],
        last_frame: float = math.inf,
        on_row: Callable[[Row], object] = lambda row: None,
    ) -> None:
        """Write the rows up to `last_frame` with commas and plain line ends, and a column for each name."""
        with open_sheet(self._path) as sheet, ExitStack() as stack:
            header, positions = _columns(sheet.header, names)
            if not header:
                self._path.unlink(missing_ok=True)
                return
            file = stack.enter_context(replacing(self._path))
            kept = stack.enter_context(io.TextIOWrapper(file, encoding="utf-8", newline=""))
            kept.write(sheet.preamble)
            _write(kept, header)
            padding, superseded = [""] * (len(header) - len(sheet.header)), None
            for cells, row in sheet:
                if row.get("frame", -math.inf) > last_frame:
                    superseded = superseded or self._open_superseded(stack, header)
                    _write(superseded, cells + padding)
                    continue
                _write(kept, cells + padding)
                if row:
                    on_row(row)
            if sheet.unfinished:
                (superseded or self._open_superseded(stack, header)).write(f"{sheet.unfinished}\n")
        self._header, self._positions, self._written = header, positions, self._identity()

    def _open_superseded(self, stack: ExitStack, header: list[str]) -> TextIO:
        """Rows that are taken out are kept, because they may carry the user's remarks."""
        path = self._path.with_name(f"{self._path.name}.superseded")
        file = stack.enter_context(path.open("a", encoding="utf-8", newline=""))
        _write(file, header)
        return file


def _columns(header: list[str], names: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """Return the header with a cell for each name that it lacks, and the position of each name."""
    header = [cell if cell.startswith("'") else as_text(cell) for cell in header]
    positions: dict[str, int] = {}
    for spelling in ([cell.strip() for cell in header], column_names(header)):
        positions |= {name: index for index, name in enumerate(spelling)}
    for name in map(str.strip, names):
        if positions.setdefault(name, len(header)) == len(header):
            header.append(as_text(name))
    return header, positions


def _write(file: TextIO, cells: list[str]) -> None:
    csv.writer(file, lineterminator="\n").writerow(cells)
