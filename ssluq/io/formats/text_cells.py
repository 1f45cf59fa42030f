"""The rows of a text table, and what a cell may hold."""

import re
from typing import NamedTuple

# Lost values, which must not pass for a comment or a title: #DIV/0!, #N/A, NA, n/a.
LOST_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/?A\b", re.IGNORECASE)
# Numbers in a spreadsheet's dress, which must not either: 1,234.5, (2.5), 12%.
_DRESSED = re.compile(r"[-+−(]?\d[\d\s.,']*[-)%]?")
_TRUTH = {"true": 1.0, "false": 0.0}


class Row(NamedTuple):
    line: int
    cells: list[str]
    quotes_first_alone: bool = False  # As R writes a row's name.


def number(cell: str) -> float | complex | None:
    cell = cell.replace(",", ".").replace("−", "-")
    is_complex = re.search(r"[\d.][ij]\)?$", cell)  # A bare i or j is a column's name.
    try:
        return complex(cell.replace("i", "j")) if is_complex else float(cell)
    except ValueError:
        return _TRUTH.get(cell.lower())


def is_word(cell: str) -> bool:
    return number(cell) is None and not (LOST_VALUE.match(cell) or _DRESSED.fullmatch(cell))


def is_integer(cell: str) -> bool:
    """Written as one: 3, and not 3.0."""
    return cell.removeprefix("-").isdecimal()
