"""Reads train.csv and eval.csv, while they are being written or after a spreadsheet has saved them."""

import csv
import io
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from drqv2.errors import UserError

# The trainer's columns. They are recognised in any letter case, and must hold numbers.
_OWN_COLUMN = re.compile(
    r"frame|step|fps|buffer_size|episode(_length|_reward)?|batch_reward|critic_(target_q|q1|q2|loss)"
    r"|actor_(loss|logprob|ent)|(total|env|act|replay|update|eval|save)_time"
    r"|(rss|pss|gpu|tree_rss|(workers|evaluator)_private|replay_(reserved|used))_mb"
)
_NO_VALUE = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}'\s]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}

_Column = dict[int, str]  # the cells that have a value, by line number


@dataclass
class Sheet:
    """All that a log holds, the user's additions included."""

    preamble: str = ""  # a byte-order mark and any lines above the header
    header: list[str] = field(default_factory=list)  # as spelled in the file
    cells: list[list[str]] = field(default_factory=list)  # per row; numbers have a decimal point
    numbers: list[dict[str, float]] = field(default_factory=list)  # per row; empty if it has only remarks
    unfinished: str = ""  # a half-written last line

    @property
    def rows(self) -> list[dict[str, float]]:
        return [row for row in self.numbers if row]


def read_table(path: str | Path) -> list[dict[str, float]]:
    """Return the rows of a table of numbers with a `frame` column. A missing or empty file has none.

    Empty cells, unnamed columns, columns of remarks and a half-written last line are left out.
    Raises `UserError` with the line and the cause if the file cannot be read.
    """
    return read_sheet(Path(path)).rows


def read_sheet(path: Path, *, trust_last_cell: bool = False) -> Sheet:
    """Read a log whole. With `trust_last_cell`, a last line that lacks only its line end counts as a row."""
    saved = _read_text(path)
    text = re.sub(r"\r+\n?", "\n", saved)
    if "\n" not in text or not text.strip():
        return Sheet(unfinished=text.strip())
    start, delimiter = _find_header(path, text)
    lines = _split(path, text, start, delimiter)
    header = lines.pop(min(lines))
    preamble = re.sub(r"sep=.\n", "", text[:start])  # Excel's hint would be wrong once the file has commas
    sheet = Sheet(preamble, header)

    if lines and not text.endswith("\n"):
        *others, last = lines.values()
        # The trainer writes neither of these, so it cannot be in the middle of this file's last cell.
        is_resaved = delimiter != "," or "\r" in saved
        if not (is_resaved or trust_last_cell) or len(last) < min(map(len, [header, *filter(any, others)])):
            number, _ = lines.popitem()
            sheet.unfinished = text.split("\n", number - 1)[-1].strip()

    for number, cells in lines.items():
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(f"{path}, line {number}: {len(cells)} cells under {len(header)} column names")
        cells[:] = (cells + [""] * len(header))[: len(header)]
    numbers = _read_numbers(path, header, {n: row for n, row in lines.items() if row != header}, delimiter)
    sheet.cells, sheet.numbers = list(lines.values()), [numbers.get(number, {}) for number in lines]
    return sheet


def column_names(header: list[str]) -> list[str]:
    """Return the names that a header's cells stand for, such as `episode_reward` for "Episode Reward"."""
    names = [re.sub(r"^'(?=[\s']*[=+@-])", "", cell.strip()) for cell in header]
    folded = [re.sub(r"[\s-]+", "_", name.lower()) for name in names]
    return [
        own if _OWN_COLUMN.fullmatch(own) and own not in names else name
        for name, own in zip(names, folded, strict=True)
    ]


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode().rstrip("\0")  # a power cut can leave zeros at the end
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None


def _find_header(path: Path, text: str) -> tuple[int, str]:
    """Return where the header starts, which titles may precede, and its delimiter."""
    for line in re.finditer(r"(?im)^\ufeff?(.*frame.*)$", text):
        for delimiter in ",;\t|":
            if "frame" in column_names([cell.strip(' "') for cell in line[1].split(delimiter)]):
                return line.start(1), delimiter
    raise UserError(f"{path} has no header with a 'frame' column; it must be a CSV file in UTF-8")


def _split(path: Path, text: str, start: int, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of the header and of each row, by line number."""
    reader = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines, above = {}, text.count("\n", 0, start)
    number = above + 1
    try:
        for cells in reader:
            lines[number], number = cells, above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: {error}; check its quotation marks") from None
    return lines


def _read_numbers(
    path: Path, header: list[str], lines: dict[int, list[str]], delimiter: str
) -> dict[int, dict[str, float]]:
    """Return each line's numbers, and respell in `lines` those that `float` would misread."""
    names = column_names(header)
    columns = {
        index: {n: cell for n, row in lines.items() if (cell := row[index].strip().lower()) not in _NO_VALUE}
        for index, name in enumerate(names)
        if name
    }
    readings = {index: _readings(column, delimiter) for index, column in columns.items()}
    own = [index for index in columns if _OWN_COLUMN.fullmatch(names[index])]
    file_marks = set(".,").intersection(*(readings[index] for index in own))

    rows: dict[int, dict[str, float]] = {number: {} for number in lines}
    for index, column in columns.items():
        name, marks = names[index], readings[index].keys() & file_marks or readings[index].keys()
        found = [readings[index][mark] for mark in marks]
        if not found or found[0] != found[-1]:
            if index in own:
                raise UserError(f"{path}, {_why_unreadable(name, column)}")
            continue  # the user's remarks
        if column and names.count(name) > 1:
            raise UserError(f"{path} has two columns named {name!r}")
        for number, cell in found[0].items():
            rows[number][name] = float(cell)
            if cell != column[number]:
                lines[number][index] = cell

    for number, row in rows.items():
        if not math.isfinite(row.get("frame", math.nan)):
            if any(map(_OWN_COLUMN.fullmatch, row)):
                raise UserError(f"{path}, line {number}: the row has no frame")
            row.clear()
    return rows


def _readings(column: _Column, delimiter: str) -> dict[str, _Column]:
    """Return the column as `float` spells it, for each decimal mark that suits all its cells."""
    if delimiter == ",":
        with suppress(ValueError):  # as the trainer writes it
            sum(map(float, column.values()))
            return dict.fromkeys("." if "." in "".join(column.values()) else ".,", column)
    readings = {mark: {number: _respell(cell, mark) for number, cell in column.items()} for mark in ".,"}
    return {mark: cells for mark, cells in readings.items() if all(cells.values())}


def _respell(cell: str, decimal_mark: str) -> str:
    """Return a number with a decimal point and no thousands separators, or "" if the cell is not one."""
    cell = cell.replace("\u2212", "-")
    if cell in ("nan", "inf", "-inf"):
        return cell
    if not _NUMBER_BY_DECIMAL_MARK[decimal_mark].fullmatch(cell):
        return ""
    return re.sub(rf"[^\de+{decimal_mark}-]", "", cell).replace(",", ".")


def _why_unreadable(name: str, column: _Column) -> str:
    marks, doubt = set(".,"), ""
    for number, cell in column.items():
        point, comma = (_respell(cell, mark) for mark in ".,")
        marks &= {"." if point else "", "," if comma else ""}
        if not marks:
            return f"line {number}: {name} is {cell!r}, which is not a number like the others"
        if point != comma:
            doubt = doubt or f"line {number}: {name} {cell!r} could be {point} or {comma}"
    return f"{doubt}; save the file without thousands separators and with all its decimals"
