"""Finding a table's header among titles and blank rows, or finding that it has none."""

import re
from collections import Counter
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.fewshot.data.names import LABEL_NAMES, TEXT_NAMES, Columns, canonical

SAMPLE_ROWS = 200
"""A file's layout is judged by this many of its first rows."""
HEADER_ROWS = 20
"""A header with familiar names is looked for in this many of the first rows."""
_MOST_WORDS_IN_A_NAME = 3
_NUMBER = re.compile(r"[\d,.]+")
# In Chinese and Japanese, about two characters make a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")

Rows = list[list[str]]


def to_columns(rows: Rows, path: Path, named_columns: set[str]) -> Columns:
    """Return the values under the header, by column. Columns without a name are numbered from 1."""
    header, body_start = _find_header(rows, path, named_columns)
    names = [canonical(cell) or str(number) for number, cell in enumerate(header, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise Refusal(f'{path} has two columns named "{name}". Rename one.')

    columns: Columns = {name: [] for name in names}
    for number, row in enumerate(rows[body_start:], body_start + 1):
        if any(cell.strip() for cell in row[len(names) :]):
            raise Refusal(
                f"{path}, row {number}: {len(row)} values under {len(names)} columns. Put quotes around texts that "
                "hold the separator."
            )
        repeats_header = row == header and any(header)
        if not repeats_header:
            for column, name in enumerate(names):
                columns[name].append(row[column] if column < len(row) else "")
    return columns


def find_named(rows: Rows, named_columns: set[str]) -> int | None:
    """Return the index of the first row that names the most of the text and label columns, or None if none does."""
    counts = [_roles_named(row, named_columns) for row in rows[:HEADER_ROWS]]
    return counts.index(max(counts)) if any(counts) else None


def _roles_named(row: list[str], named_columns: set[str]) -> int:
    """Return how many of the text and the label column a row names. Holding the user's own names counts as both."""
    cells = {canonical(cell) for cell in row}
    by_number = any(name.isdigit() for name in named_columns)
    if named_columns and named_columns <= cells and not by_number:
        return 2
    return sum(not cells.isdisjoint(names) for names in (TEXT_NAMES, LABEL_NAMES))


def _find_header(rows: Rows, path: Path, named_columns: set[str]) -> tuple[list[str], int]:
    """Return the header, and the index of the first row of data. A table without a header gets one of empty names."""
    widths = [sum(1 for cell in row if cell.strip()) for row in rows[:SAMPLE_ROWS]]
    if not any(widths):
        raise Refusal(f"{path} has no values in its first {SAMPLE_ROWS} rows.")
    usual_width = Counter(width for width in widths if width).most_common(1)[0][0]
    full_rows = [index for index, width in enumerate(widths) if width >= usual_width]

    named = find_named(rows, named_columns)
    if named is not None:
        names_both = _roles_named(rows[named], named_columns) == 2
        # A title may stand above the header, but in a single column it could not be told from a text.
        possible_headers = full_rows[:2] if usual_width > 1 else full_rows[:1]
        if names_both or (named in possible_headers and not _recurs_below(rows, named)):
            return rows[named], named + 1

    first = full_rows[0]
    if usual_width > 1 and not _is_data(rows, first, named_columns):
        return rows[first], first + 1
    # A title fills one cell, whereas a row of data fills at least a text and a label.
    body_start = next(index for index, width in enumerate(widths) if width >= min(usual_width, 2))
    return [""] * len(rows[first]), body_start


def _is_data(rows: Rows, index: int, named_columns: set[str]) -> bool:
    """Return whether a row holds values, rather than the names of columns."""
    cells = {canonical(cell) for cell in rows[index]}
    columns_given_by_number = any(name.isdigit() and name not in cells for name in named_columns)
    return columns_given_by_number or _recurs_below(rows, index) or _resembles_data(rows, index, named_columns)


def _recurs_below(rows: Rows, index: int) -> bool:
    """Return whether one of a row's values comes again in its column, as a label does and a column's name does not."""
    other_rows = [row for row in rows[index + 1 :] if row != rows[index]]
    for column, cell in enumerate(rows[index]):
        if not cell.strip():
            continue
        labels = {cell}
        if " " not in cell:
            labels.update(part for part in re.split("[|;]", cell) if part)
        if any(column < len(row) and row[column] in labels for row in other_rows):
            return True
    return False


def _resembles_data(rows: Rows, index: int, named_columns: set[str]) -> bool:
    """Return whether a row holds a sentence, or a number above numbers. A column's name is neither."""
    row = rows[index]
    rows_below = rows[index + 1 : index + SAMPLE_ROWS]
    names_nothing = not named_columns and not _roles_named(row, named_columns)
    for column, cell in enumerate(row):
        below = [other[column] for other in rows_below if column < len(other) and other[column].strip()]
        if below and all(_NUMBER.fullmatch(value) for value in [cell, *below]):
            return not _is_pandas_numbering(row)
        if names_nothing and len(_WORD.findall(cell)) > _MOST_WORDS_IN_A_NAME:
            return True
    return False


def _is_pandas_numbering(row: list[str]) -> bool:
    """Return whether a row is the header 0, 1, 2, … that pandas writes for columns without names."""
    return all(cell.strip() == str(column) for column, cell in enumerate(row))
