"""Reads train.csv and eval.csv row by row, while they are written or after a spreadsheet has saved them."""

import csv
import io
import itertools
import math
import pickle
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TextIO

from drqv2.errors import UserError
from drqv2.runs.columns import RESULTS, column_names, is_own_column, readings
from drqv2.runs.status import read_status

Row = dict[str, float]
_NO_VALUE = {"", "na", "n/a", "#n/a", "null", "none", "-"}


def read_rows(path: str | Path) -> Iterator[Row]:
    """Yield the rows of a table of numbers with a `frame` column. A missing or empty file has none.

    Empty cells, unnamed columns, remarks and what may be half-written are left out.
    Raises `UserError` with the line and the cause if the file cannot be read.
    """
    with open_sheet(Path(path)) as sheet:
        yield from (line.row for line in sheet if line.row)


def read_table(path: str | Path) -> list[Row]:
    return list(read_rows(path))


def check_table(path: Path) -> None:
    """Raise `UserError` if the file cannot be read."""
    deque(read_rows(path), maxlen=0)


def read_later(path: Path) -> Callable[[], list[Row]]:
    """Read the rows now, and return a function that gives them. They wait pickled, to save memory."""
    rows, batches = read_rows(path), []
    while batch := list(itertools.islice(rows, 1000)):
        batches.append(pickle.dumps(batch))
    return partial(_unpickled, batches)


def _unpickled(batches: list[bytes]) -> list[Row]:
    return [row for batch in batches for row in pickle.loads(batch)]


@contextmanager
def open_sheet(path: Path) -> Iterator["Sheet"]:
    try:
        file = path.open(encoding="utf-8", newline="") if path.exists() else io.StringIO()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            yield Sheet(path, file)
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None


class Line(NamedTuple):
    cells: list[str]  # one for each cell of the header; numbers have a decimal point
    row: Row  # empty if the line has only remarks


class Sheet:
    """All that a log holds, the user's additions included. It can be iterated once.

    Attributes:
        preamble: A byte-order mark and any lines above the header.
        header: As it is spelled in the file.
        names: What the header's cells stand for.
        unfinished: A last line that may be half-written, once it has been reached.
    """

    def __init__(self, path: Path, file: TextIO) -> None:
        self.preamble, self.unfinished = "", ""
        self.path, self._file, self._delimiter = path, file, ","
        self._line, self._line_number = "", 0
        # Read before the rows: a run that had ended by then has no row under way.
        self._may_be_torn = read_status(path.parent).get("state") not in (None, "done", "interrupted")
        self.header = next(self._records(self._line))[1] if self._find_header() else []
        self.names = column_names(self.header)
        self._own = [name for name in self.names if is_own_column(name, self.names)]
        if twice := [name for name in self._own if self._own.count(name) > 1]:
            raise UserError(f"{path} has two columns named {twice[0]!r}")

    def __iter__(self) -> Iterator[Line]:
        width = fewest = len(self.header)
        for number, cells in self._records() if self.header else ():
            if not self._line.endswith(("\n", "\r")) and not self._keep_last_line(cells, fewest):
                return
            if len(cells) != width:
                if any(cell.strip() for cell in cells[width:]):
                    raise UserError(
                        f"{self.path}, line {number}: {len(cells)} cells under {width} column names"
                    )
                fewest = min(fewest, len(cells)) if any(cells) else fewest
                cells[:] = (cells + [""] * width)[:width]
            yield Line(cells, {} if cells == self.header else self._row(number, cells))

    def _keep_last_line(self, cells: list[str], fewest_cells: int) -> bool:
        """Whether a line without a line end is a row. Empties its last cell if that may lack digits."""
        is_short = len(cells) < fewest_cells
        could_be_cut = self._delimiter == "," and re.fullmatch(r"[\d.e+\-infa]*", cells[-1])
        if not (is_short or (self._may_be_torn and could_be_cut)):
            return True
        self.unfinished, cells[-1] = self._line, ""
        last_column = self.names[min(len(cells), len(self.names)) - 1]
        return not is_short and not last_column.startswith(("frame", *RESULTS))

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline().rstrip("\0"):  # a power cut can leave zeros
            self._line, self._line_number = line, self._line_number + 1
            yield line
            if not line.endswith(("\n", "\r")):
                return  # the rest of it may have been written since

    def _find_header(self) -> bool:
        """Read as far as the header's first line, which titles may precede. False if the file is empty."""
        for line in self._lines():
            if self._line_number == 1 and not line.endswith(("\n", "\r")):
                self.unfinished = line.strip()
                return False
            if line.startswith("\ufeff"):
                self.preamble, self._line = self.preamble + line[0], line[1:]
            for delimiter in ",;\t|":
                if "frame" in column_names([cell.strip('"\r\n ') for cell in self._line.split(delimiter)]):
                    self._delimiter = delimiter
                    return True
            # Drop Excel's "sep=;" line, because the file is rewritten with commas.
            if not re.fullmatch(r"sep=.\s+", self._line):
                self.preamble += self._line.rstrip("\r\n") + "\n"
            if self._line_number > 1000:
                break
        if self.preamble.strip("\ufeff \n"):
            raise UserError(
                f"{self.path} has no header with a 'frame' column; it must be a CSV file in UTF-8"
            )
        return False

    def _records(self, *first: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the number of each record's first line, and its cells."""
        number, lines = self._line_number + 1 - len(first), itertools.chain(first, self._lines())
        try:
            for cells in csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True):
                if cells:
                    yield number, cells
                number = self._line_number + 1
        except csv.Error as error:
            raise UserError(f"{self.path}, line {number}: {error}; check its quotation marks") from None

    def _row(self, number: int, cells: list[str]) -> Row:
        row = None
        if self._delimiter == ",":
            with suppress(ValueError):  # as the trainer writes it
                names = itertools.compress(self.names, cells)
                row = dict(zip(names, map(float, filter(None, cells)), strict=True))
        if row is None:
            row = dict(self._respell(number, cells))
        row.pop("", None)
        if math.isfinite(row.get("frame", math.nan)):
            return row
        if any(name in self._own for name in row):
            raise UserError(f"{self.path}, line {number}: the row has no frame")
        return {}

    def _respell(self, number: int, cells: list[str]) -> Iterator[tuple[str, float]]:
        """Yield each name and number, and rewrite in `cells` those that `float` would misread."""
        for index, (name, cell) in enumerate(zip(self.names, cells, strict=True)):
            if not name or (text := cell.strip().lower()) in _NO_VALUE:
                continue
            found = readings(text, self._delimiter)
            spellings = set(found.values())
            if len(spellings) > 1 and len(self._decimal_marks) == 1:
                spellings = {found[mark] for mark in self._decimal_marks}
            if len(spellings) == 1:
                cells[index] = spelling if (spelling := spellings.pop()) != text else cell
                yield name, float(spelling)
            elif name in self._own:
                cause = f"is {text!r}, which is not a number"
                if spellings:
                    cause = f"{text!r} could be {found['.']} or {found[',']}; "
                    cause += "save the file without thousands separators and with all its decimals"
                raise UserError(f"{self.path}, line {number}: {name} {cause}")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the file's unambiguous numbers."""
        own, marks = [name in self._own for name in self.names], set[str]()
        with open_sheet(self.path) as again:
            for _, cells in again._records():
                for cell in itertools.compress(cells, own):
                    if len(found := readings(cell.strip().lower(), self._delimiter)) == 1:
                        marks.update(found)
        return marks
