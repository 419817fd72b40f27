"""Finding the text and the label column of a table, and reading their values."""

import ast
import re
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.fewshot.data.names import LABEL_NAMES, TEXT_NAMES, Columns, canonical

MAX_TEXT = 100_000
_SAMPLE = 5000
_ROW_NUMBER_NAMES = ("id", "idx", "index")
_LABEL_SEPARATORS = "|;,"
_PYTHON_LIST = re.compile(r"""\[\s*(('[^'\\]*'|"[^"\\]*")\s*(,\s*|(?=\])))*\]""")
"""A list of strings, as pandas writes one into a CSV file."""
_NUMBER = r"(?:-?\d+(?:\.\d*)?(?:e-?\d+)?|true|false)"
_NUMBER_LIST = re.compile(rf"(?i)[\[(] ?{_NUMBER}(?:(?:, ?| ){_NUMBER})* ?[\])]")
"""A list of numbers, as Python or NumPy prints one."""
_BARE_FLAGS = re.compile(r"[01](?:[,;| ] ?[01])+")
_FLAG_IS_SET = {"0": False, "0.": False, "0.0": False, "false": False, "1": True, "1.": True, "1.0": True, "true": True}


def clean(value: Any) -> str:
    """Return a cell as one line of normalised text. A list of tokens is joined, and a missing value is empty."""
    if isinstance(value, list):
        value = " ".join(map(str, value))
    is_nan = value != value
    if value is None or is_nan:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    visible = str(value).replace("\ufeff", "").replace("\u200b", "").replace("\0", "")
    text = " ".join(visible.split())
    if text.isascii():
        return text
    # JSON can hold half of a surrogate pair, which could be neither stored nor printed.
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def text_column(columns: Columns, given: str | None, path: Path, besides: str | None = None) -> str:
    """Return the name of the column of texts: the `given` one, or the one that its name or values suggest."""
    if given is not None:
        return _given_column(columns, "text", given, path)
    candidates = _candidates(columns, "text", TEXT_NAMES, _look_like_texts, besides)
    return _only_candidate(candidates, columns, "text", path)


def label_column(columns: Columns, given: str | None, path: Path, besides: str | None = None) -> str:
    """Return the name of the column of labels: the `given` one, or the one that its name or values suggest."""
    if given is not None:
        return _given_column(columns, "label", given, path)
    candidates = _candidates(columns, "label", LABEL_NAMES, _look_like_labels, besides)
    return _only_candidate(candidates, columns, "label", path)


def _given_column(columns: Columns, role: str, given: str, path: Path) -> str:
    """Return the column that the user named, or refuse a name that the table lacks."""
    name = canonical(given)
    if name not in columns:
        raise Refusal(
            f"data.{role}={given}: {path} has no such column. {nearest(name, columns)} "
            f"Its columns are: {', '.join(columns)}."
        )
    return name


def _candidates(
    columns: Columns, role: str, usual_names: Collection[str], suits: Callable[[list[str]], bool], besides: str | None
) -> list[str]:
    """Return the columns that may have the role: by name if possible, else by their values, else the one left."""
    available = [name for name in columns if name not in (besides, "split")]
    if role in available:
        return [role]
    if by_name := [name for name in available if name in usual_names]:
        return by_name
    if by_values := [name for name in available if suits(_filled(columns[name]))]:
        return by_values
    if len(available) == 1 and available[0] not in _ROW_NUMBER_NAMES:
        return available
    return []


def _only_candidate(candidates: list[str], columns: Columns, role: str, path: Path) -> str:
    """Return the one candidate, or refuse if there are several or none."""
    if len(candidates) == 1:
        return candidates[0]
    doubt = f"could be {' or '.join(candidates)}" if candidates else "was not found"
    raise Refusal(
        f"{path}: the {role} column {doubt}. Its columns are: {', '.join(columns)}. Name it with data.{role}=COLUMN."
    )


def _filled(values: list[Any]) -> list[str]:
    """Return the values that are not empty, cleaned."""
    return [text for text in map(clean, values) if text]


def _look_like_texts(values: list[str]) -> bool:
    """Return whether most values are distinct, and most are several words or not ASCII."""
    sample = values[:: 1 + len(values) // _SAMPLE]
    wordy = sum(" " in text or not text.isascii() for text in sample)
    return wordy > len(sample) / 2 and len(set(values)) > len(values) / 2


def _look_like_labels(values: list[str]) -> bool:
    """Return whether there are several distinct values, which occur twice or more on average."""
    return 1 < len(set(values)) <= len(values) / 2


def texts_of(values: list[Any], path: Path) -> list[str]:
    """Return a column's values as clean texts, and refuse one that is too long."""
    texts = [clean(value) for value in values]
    for row, text in enumerate(texts, 1):
        if len(text) > MAX_TEXT:
            raise Refusal(f"{path}: text {row} has {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    return texts


def labels_of(values: list[Any], separator: str | None, path: Path) -> tuple[list[list[str]], list[str]]:
    """Return each row's labels, and notes for the user. With no `separator` given, one is looked for."""
    notes: list[str] = []
    if mapping := next((value for value in values if isinstance(value, dict)), None):
        raise Refusal(f"{path}: the label {mapping!r:.60} is a mapping. Give each text a label, or a list of labels.")
    if separator != "":
        values = [_as_number_list(value) for value in values]
        if (positions := _marked_positions(values, path)) is not None:
            return positions, ["Labels are lists of zeros and ones, so each position is a class, counted from 0."]
    if separator is None:
        separator, notes = _find_separator({clean(value) for value in values if not isinstance(value, list)})
    labels = []
    for value in values:
        parts = value if isinstance(value, list) else _split_labels(clean(value), separator)
        labels.append(_filled(parts))
    return labels, notes


def _as_number_list(value: Any) -> Any:
    """Return a cell such as `[0, 1, 0]` or `[3 5]` as a list, and any other as it is."""
    if hasattr(value, "tolist"):  # a DataFrame may hold arrays
        return value.tolist()
    if isinstance(value, str) and _NUMBER_LIST.fullmatch(clean(value)):
        return re.findall(_NUMBER, value.lower())
    return value


def _marked_positions(values: list[Any], path: Path) -> list[list[str]] | None:
    """Return where each row has its ones, if the labels are equally long lists of zeros and ones, and else None."""
    rows = []
    for value in values:
        if isinstance(value, list):
            rows.append([clean(item).lower() for item in value])
        elif _BARE_FLAGS.fullmatch(clean(value)):
            rows.append(re.findall("[01]", value))
        elif clean(value):
            return None
        else:
            rows.append([])
    filled = [row for row in rows if row]
    items = {item for row in filled for item in row}
    widths = {len(row) for row in filled}
    if not filled or min(widths) < 2:
        return None
    if items <= _FLAG_IS_SET.keys() and len(widths) == 1:
        return [[str(place) for place, flag in enumerate(row) if _FLAG_IS_SET[flag]] for row in rows]
    repeats_an_item = any(len(set(row)) < len(row) for row in filled)
    has_fractions = any(re.fullmatch(r"0\.\d*[1-9]\d*", item) for item in items)
    if all(re.fullmatch(_NUMBER, item) for item in items) and (repeats_an_item or has_fractions):
        raise Refusal(
            f"{path}: labels such as [{', '.join(filled[0][:8])}] are neither lists of classes nor one-hot lists of "
            "zeros and ones that are equally long. Give each text its label, or a list of its labels."
        )
    return None


def _split_labels(text: str, separator: str | None) -> list[str]:
    """Return the labels that one cell holds."""
    if _PYTHON_LIST.fullmatch(text):
        return list(ast.literal_eval(text))
    return text.split(separator) if separator else [text]


def _find_separator(values: set[str]) -> tuple[str | None, list[str]]:
    """Return the mark that joins several labels in a cell, if there is one, and notes on that choice.

    A mark joins labels if at least half of the values that hold it consist of labels that also occur alone. It is not
    all of them, because a rare label may never occur alone.
    """

    def is_label(part: str) -> bool:
        return clean(part) in values or clean(part).isdigit()

    notes = []
    for mark in _LABEL_SEPARATORS:
        joined = [value.split(mark) for value in values if mark in value]
        wholly_labels = sum(all(map(is_label, parts)) for parts in joined)
        if joined and wholly_labels >= len(joined) / 2:
            notes.append(f'Labels joined by "{mark}" are read as several; data.separator="" keeps them whole.')
            return mark, notes
        if any(is_label(part) for parts in joined for part in parts):
            notes.append(f'Labels that hold "{mark}" are kept whole; data.separator="{mark}" reads them as several.')
    return None, notes
