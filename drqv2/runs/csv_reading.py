"""Reads train.csv and eval.csv, while they are being written or after a spreadsheet has saved them."""

import contextlib
import csv
import io
import re
from pathlib import Path

from drqv2.errors import UserError

_DELIMITERS = ",;\t|"
_NO_VALUE = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NOT_FINITE = {"nan", "inf", "-inf"}
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}
_NUMBER_START = re.compile(r"[+-]?([.,]?\d|nan$|inf$)")
_PLAIN_CHARACTERS = str.maketrans({"\u2212": "-", "\u00a0": " "})

_Line = tuple[int, dict[str, str]]  # a line's number, and its cells by column


def read_table(path: str | Path) -> list[dict[str, float]]:
    """The rows of a table of numbers with a `frame` column. A missing or empty file has none.

    Empty cells, unnamed columns, columns of remarks and a half-written last line are left out.
    """
    path = Path(path)
    text, _ = _whole_lines(path)
    if not text.strip():
        return []
    try:
        delimiter, lines = _split(path, text)
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}") from None
    return _numbers(path, _without_remarks(lines), delimiter)


def ends_mid_line(path: str | Path) -> bool:
    """Whether `read_table` leaves out this file's last line as half-written."""
    return bool(_whole_lines(Path(path))[1].strip())


def _whole_lines(path: Path) -> tuple[str, str]:
    """The file's text, split where an unfinished last line begins."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return "", ""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    text = re.sub(r"\r+\n?", "\n", text.rstrip("\0"))  # a power cut can leave zeros at the end
    # What only a spreadsheet writes shows that no trainer is in the middle of a line.
    if any(sign in text for sign in ';\t"'):
        return text, ""
    end = text.rfind("\n") + 1
    return text[:end], text[end:]


def _plain(cell: str) -> str:
    return cell.translate(_PLAIN_CHARACTERS).strip().lower()


def _column_names(cells: list[str]) -> list[str]:
    if cells[:2] == ["frame", "step"]:  # as the trainer wrote it, so an agent's own names are left alone
        return cells
    return [re.sub(r"[\s-]+", "_", _plain(cell)) for cell in cells]


def _find_header(path: Path, text: str) -> tuple[int, str]:
    """The header's index among the lines, which titles may precede, and its delimiter."""
    for index, line in enumerate(text.split("\n")):
        for delimiter in _DELIMITERS:
            if "frame" in _column_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                return index, delimiter
    raise UserError(f"{path} has no header with a 'frame' column")


def _split(path: Path, text: str) -> tuple[str, list[_Line]]:
    start, delimiter = _find_header(path, text)
    reader = csv.reader(io.StringIO(text.split("\n", start)[-1]), delimiter=delimiter, skipinitialspace=True)
    names = _column_names(next(reader))
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}")
    lines = []
    for cells in reader:
        number = start + reader.line_num
        cells = [_plain(cell) for cell in cells]
        if not any(cells) or "frame" in cells:
            continue
        if any(cells[len(names) :]):
            raise UserError(f"{path}, line {number}: {len(cells)} cells under {len(names)} column names")
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell not in _NO_VALUE}
        if row.get("frame", "nan") in _NOT_FINITE:
            raise UserError(f"{path}, line {number}: the row has no frame")
        lines.append((number, row))
    return delimiter, lines


def _without_remarks(lines: list[_Line]) -> list[_Line]:
    """Drops the columns in which no cell even begins like a number."""
    numeric = {"frame"}
    for _, cells in lines:
        numeric.update([name for name in cells.keys() - numeric if _NUMBER_START.match(cells[name])])
    return [(number, {name: cells[name] for name in cells if name in numeric}) for number, cells in lines]


def _numbers(path: Path, lines: list[_Line], delimiter: str) -> list[dict[str, float]]:
    if delimiter == ",":
        with contextlib.suppress(ValueError):  # as the trainer writes it
            return [{name: float(cell) for name, cell in cells.items()} for _, cells in lines]
    marks = _decimal_marks(path, lines)
    rows = []
    for number, cells in lines:
        row = {}
        for name, cell in cells.items():
            row[name], *others = (_number(cell, mark) for mark in sorted(marks[name], reverse=True))
            if others and cell not in _NOT_FINITE and others[0] != row[name]:
                raise UserError(
                    f"{path}, line {number}: {name} {cell!r} could be {row[name]:g} or {others[0]:g}; "
                    "save the file without thousands separators and with all its decimals"
                )
        rows.append(row)
    return rows


def _decimal_marks(path: Path, lines: list[_Line]) -> dict[str, set[str]]:
    """Per column, the decimal marks that suit all its cells; where they can, those that suit the file."""
    marks: dict[str, set[str]] = {}
    for number, cells in lines:
        for name, cell in cells.items():
            marks[name] = {mark for mark in marks.get(name, ".,") if _is_number(cell, mark)}
            if not marks[name]:
                raise UserError(
                    f"{path}, line {number}: {name} is {cell!r}, which is not a number like the others"
                )
    shared = set(".,").intersection(*marks.values())
    return {name: shared or own for name, own in marks.items()}


def _is_number(cell: str, decimal_mark: str) -> bool:
    pattern = _NUMBER_BY_DECIMAL_MARK[decimal_mark]
    return cell in _NOT_FINITE or bool(_NUMBER_START.match(cell) and pattern.fullmatch(cell))


def _number(cell: str, decimal_mark: str) -> float:
    thousands = "," if decimal_mark == "." else "."
    return float(cell.replace(thousands, "").replace(" ", "").replace("'", "").replace(",", "."))
