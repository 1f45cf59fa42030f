"""A matrix as UTF-8 text, separated by tabs, semicolons, commas or spaces."""

import csv
import re
from pathlib import Path

import numpy as np

from ssluq.errors import InputError
from ssluq.io.formats.stored import Stored
from ssluq.io.formats.text_cells import LOST_VALUE, Row, number
from ssluq.io.formats.text_labels import without_labels

_HAS_VALUE = re.compile(r"\d|\b(true|false)\b", re.IGNORECASE)


def read(path: Path, key: str | None) -> Stored:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as CSV UTF-8") from None
    rows = without_labels(_split(lines))
    if not rows:
        raise InputError("holds no rows of numbers")
    _check_commas(rows)
    _check_points(rows)
    _check_decimal_column([lines[row.line - 1].strip() for row in rows])
    first_line, width = rows[0].line, len(rows[0].cells)
    for line, cells, _ in rows:
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} values, line {first_line} has {width}")
    return Stored(np.array([_values(row.line, row.cells) for row in rows]))


def _split(lines: list[str]) -> list[Row]:
    """The cells of every line that has any, without comments or a spreadsheet's empty margins."""
    lines = ["" if _is_comment(line.lstrip()) else line for line in lines]
    sample = next((line.strip() for line in reversed(lines) if _HAS_VALUE.search(line)), "")
    sample = re.sub('".*?"', "", sample)
    delimiter = next((mark for mark in ";\t," if mark in sample), " ")
    rows = []
    for index, line in enumerate(lines, start=1):
        line = line.strip() if delimiter == " " else line
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        cells = [field.strip() for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(index, cells, line.startswith('"') and line.count('"') == 2))
    while rows and not any(row.cells[0] for row in rows):
        rows = [row._replace(cells=row.cells[1:]) for row in rows]
    return rows


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%")) and not LOST_VALUE.match(line)


def _check_commas(rows: list[Row]) -> None:
    """A comma within a cell is a decimal comma, unless it could be marking thousands."""
    marked = [(line, cell) for line, cells, _ in rows for cell in cells if "," in cell]
    if marked and all(re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", cell) for _, cell in marked):
        line, cell = marked[0]
        raise InputError(
            f"line {line}: the comma in {cell!r} may mark decimals or thousands; "
            "save it with decimal points and no thousands marks"
        )


def _check_points(rows: list[Row]) -> None:
    """Where commas mark decimals, the point in 1.234 may mark thousands."""
    cells = [(row.line, cell) for row in rows for cell in row.cells]
    if any("," in cell and "." not in cell for _, cell in cells):
        for line, cell in cells:
            if re.fullmatch(r"[-+−]?[1-9]\d{0,2}\.\d{3}", cell):
                raise InputError(
                    f"line {line}: the point in {cell!r} may mark decimals or thousands; "
                    "save it with decimal points and no thousands marks"
                )


def _check_decimal_column(lines: list[str]) -> None:
    """Lines like 0,25 are one column or two. Only a mask's zeros and ones leave no doubt."""
    if all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines):
        for line in lines:
            if line.partition(",")[2] not in ("", "0", "1"):
                raise InputError(f"{line!r} may be one number or two; write decimal points")


def _values(line: int, cells: list[str]) -> np.ndarray:
    values = [number(cell) for cell in cells]
    if None in values:
        column = values.index(None)
        raise InputError(f"line {line}, column {column + 1}: {cells[column]!r} is not a number")
    return np.array(values)
