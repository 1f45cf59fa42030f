"""Tells a table's titles, column names and row labels from its data.

pandas and R label with numbers unless told otherwise, so labels can look just like data.
"""

from collections.abc import Sequence

from ssluq.errors import InputError
from ssluq.io.formats.text_cells import Row, is_integer, is_word, number

# A shorter count, such as 0, 1, is common among whole-numbered data.
_TELLING_LENGTH = 3


def without_labels(rows: list[Row]) -> list[Row]:
    names: list[str] = []
    while rows and (all(map(is_word, rows[0].cells)) or _numbers_the_columns(rows)):
        names, rows = rows[0].cells, rows[1:]
    if rows and _counts(names[1:]) and len(names) > len(rows[0].cells):
        raise InputError(f"line {rows[0].line} has no value in the column numbered {names[-1]}")
    if rows and _has_row_labels(names, rows):
        rows = [row._replace(cells=row.cells[1:]) for row in rows]
    return rows


def _numbers_the_columns(rows: list[Row]) -> bool:
    (line, cells, _), body = rows[0], rows[1:]
    if not body:
        return False
    labels = [row.cells[0] for row in body]
    if is_word(cells[0]):  # The corner above the row labels: empty, or the name of the index.
        has_labels = _counts(labels) or (not cells[0] and _could_label(labels))
        return _counts(cells[1:]) and (cells[1] == "0" or len(cells) > 2) and has_labels
    if cells[0] != "0" or not _counts(cells):
        return False
    if len(cells) == len(body[0].cells) - 1:
        return _counts(labels)
    others = [cell for row in body for cell in row.cells]
    return _is_numbering(cells, others, f"line {line}", "column")


def _has_row_labels(names: list[str], rows: list[Row]) -> bool:
    labels, width = [row.cells[0] for row in rows], len(rows[0].cells)
    if width == 1 or not _could_label(labels):
        return False
    has_corner = len(names) == width and (
        not names[0] or (is_word(names[0]) and _counts(names[1:]))
    )
    lacks_corner = len(names) == width - 1 and len(rows) > 1 and _counts(labels)
    if has_corner or lacks_corner or all(row.quotes_first_alone for row in rows):
        return True
    others = [cell for row in rows for cell in row.cells[1:]]
    return _counts(labels) and _is_numbering(labels, others, "the first column", "row")


def _is_numbering(count: list[str], others: list[str], place: str, kind: str) -> bool:
    """Whether a count that nothing marks as labels is labels. In doubt, it raises."""
    values = [number(cell) for cell in others]
    is_long = len(count) >= _TELLING_LENGTH
    # pandas writes every float with a point, even 0.0, and its labels without.
    stands_apart = not any(map(is_integer, others))
    if count[0] == "0":
        has_whole_float = any(isinstance(each, float) and each.is_integer() for each in values)
        is_mask = all(each in (0, 1) for each in values)
        if (stands_apart and (is_long or has_whole_float)) or (is_long and is_mask):
            return True
        is_doubtful = is_long or stands_apart
    else:
        is_doubtful = is_long and (stands_apart or count[0] == "1")
    if is_doubtful:
        raise InputError(
            f"{place} ({', '.join(count[:3])}{', ...' * (len(count) > 3)}) may be {kind} numbers; "
            f"delete it, or write {count[0]}.0 if it is data"
        )
    return False


def _counts(cells: Sequence[str]) -> bool:
    """Integers that rise by one."""
    if not cells or not all(map(is_integer, cells)):
        return False
    return all(int(cell) == int(cells[0]) + index for index, cell in enumerate(cells))


def _could_label(cells: Sequence[str]) -> bool:
    return all(map(is_integer, cells)) or all(cell and is_word(cell) for cell in cells)
