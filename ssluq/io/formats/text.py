"""A matrix as UTF-8 text, separated by tabs, semicolons, commas or spaces."""

import csv
import re
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats.stored import Stored

Row = tuple[int, list[str]]  # A line's number and its cells.

# Lost values, which must not pass for a comment or a title: #DIV/0!, #N/A, NA, n/a.
LOST_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A\b", re.IGNORECASE)


def read(path: Path, key: str | None) -> Stored:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as CSV UTF-8") from None
    rows = _without_labels(_split(lines))
    if not rows:
        raise InputError("holds no rows of numbers")
    _check_commas(rows)
    _check_decimal_column([lines[line - 1].strip() for line, _ in rows])
    first_line, width = rows[0][0], len(rows[0][1])
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} values, line {first_line} has {width}")
    return Stored(np.array([_values(line, cells) for line, cells in rows]))


def _split(lines: list[str]) -> list[Row]:
    """The cells of every line that has any, without comments or a spreadsheet's empty margins."""
    lines = ["" if _is_comment(line.lstrip()) else line for line in lines]
    sample = next((line.strip() for line in reversed(lines) if re.search(r"\d", line)), "")
    sample = re.sub('".*?"', "", sample)
    delimiter = next((mark for mark in ";\t," if mark in sample), " ")
    rows = []
    for number, line in enumerate(lines, start=1):
        line = line.strip() if delimiter == " " else line
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        cells = [field.strip() for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    while rows and not any(cells[0] for _, cells in rows):
        rows = [(number, cells[1:]) for number, cells in rows]
    return rows


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%")) and not LOST_VALUE.match(line)


def _without_labels(rows: list[Row]) -> list[Row]:
    """Drop titles and column names, and the row labels that pandas and R write."""
    while rows:
        (line, cells), body = rows[0], rows[1:]
        counting = [str(index) for index in range(len(cells))]
        is_words = all(_number(cell) is None and not LOST_VALUE.match(cell) for cell in cells)
        if cells[0] == "" and (is_words or cells[1:] == counting[:-1]):
            labels = [row[0] for _, row in body]
            if _are_row_labels(labels):
                return [(number, row[1:]) for number, row in body]
        if len(cells) > 2 and cells == counting and any("." in "".join(row) for _, row in body):
            raise InputError(
                f"line {line} (0, 1, 2, ...) may be column numbers; "
                "delete it, or write 0.0 if it is data"
            )
        if not is_words:
            break
        rows = body
    return rows


def _are_row_labels(cells: list[str]) -> bool:
    counts = ([str(start + index) for index in range(len(cells))] for start in (0, 1))
    return cells in counts or all(cell and _number(cell) is None for cell in cells)


def _check_commas(rows: list[Row]) -> None:
    """A comma within a cell is a decimal comma, unless it could be marking thousands."""
    marked = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if marked and all(re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", cell) for _, cell in marked):
        line, cell = marked[0]
        raise InputError(
            f"line {line}: the comma in {cell!r} may mark decimals or thousands; "
            "save it with decimal points and no thousands marks"
        )


def _check_decimal_column(lines: list[str]) -> None:
    """Lines like 0,25 are one column or two. Only a mask's zeros and ones leave no doubt."""
    if all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines):
        for line in lines:
            if line.partition(",")[2] not in ("", "0", "1"):
                raise InputError(f"{line!r} may be one number or two; write decimal points")


def _number(cell: str) -> float | complex | None:
    cell = cell.replace(",", ".").replace("−", "-")
    try:
        return complex(cell.replace("i", "j")) if cell.endswith(("i", "j", "j)")) else float(cell)
    except ValueError:
        return None


def _values(line: int, cells: list[str]) -> np.ndarray:
    values = [_number(cell) for cell in cells]
    if None in values:
        column = values.index(None)
        raise InputError(f"line {line}, column {column + 1}: {cells[column]!r} is not a number")
    return np.array(values)
