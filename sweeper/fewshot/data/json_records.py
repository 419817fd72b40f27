"""Reading JSON and JSON Lines into columns, in the layouts that data sets are published in."""

import json
import re
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data.names import LABEL_NAMES, TEXT_NAMES, Columns, canonical, split_mentioned

_NEXT_VALUE = re.compile(r"[^\s\ufeff]")


def parse(text: str, path: Path) -> Columns:
    """Return a column for each key of the records. It holds None where a record lacks that key."""
    values = _parse_values(text, path)
    records = values[0] if len(values) == 1 else values
    if isinstance(records, dict):
        records = _records_of(records)
    elif _is_list_of_pairs(records):
        records = [{"1": first, "2": second} for first, second in records]
    if not isinstance(records, list) or not records or not all(isinstance(record, dict | None) for record in records):
        raise Refusal(f'{path} should hold records such as {{"text": "…", "label": "…"}}.')

    columns: Columns = {}
    for index, record in enumerate(records):
        for key, value in (record or {}).items():
            name = canonical(key)
            if name not in columns:
                columns[name] = [None] * len(records)
            columns[name][index] = value
    return columns


def _parse_values(text: str, path: Path) -> list[Any]:
    """Return the JSON values that follow each other in the text: one for JSON, many for JSON Lines."""
    # Numbers stay as written, so that a label 1.10 is not 1.1.
    decoder = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None, strict=False)
    values = []
    position = 0
    try:
        while start := _NEXT_VALUE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise Refusal(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise Refusal(f"{path} is nested too deeply, or holds too long a number, to be a table.") from None
    return values


def _is_list_of_pairs(rows: Any) -> bool:
    """Return whether the value is a list of `[text, label]` or `[label, text]` pairs."""
    if not isinstance(rows, list) or not rows:
        return False
    return all(isinstance(row, list) and len(row) == 2 and not isinstance(row[1], list | dict) for row in rows)


def _records_of(content: dict[str, Any]) -> list[Any]:
    """Return the records of a JSON object, by the first layout that fits it."""
    for layout in _LAYOUTS:
        records = layout(content)
        if records is not None:
            return records
    return _texts_by_class(content)


def _objects_by_split(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"train": {…}, "test": {…}}`, where each split has a layout of its own."""
    if not all(split_mentioned(key) and isinstance(value, dict) for key, value in content.items()):
        return None
    records: list[Any] = []
    for key, value in content.items():
        records += [{"split": split_mentioned(key), **record} for record in _records_of(value)]
    return records


def _header_and_rows(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"columns": […], "data": [[…], …]}`, as pandas writes it."""
    if not (isinstance(content.get("columns"), list) and isinstance(content.get("data"), list)):
        return None
    return [dict(zip(content["columns"], row)) for row in content["data"] if isinstance(row, list)]


def _lists_of_records(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"data": [{…}, …]}`; or several such lists, one for each split or, as in FewRel, for each class."""
    lists = {key: rows for key, rows in content.items() if isinstance(rows, list) and rows and type(rows[0]) is dict}
    if not lists:
        return None
    if len(lists) == 1:
        return next(iter(lists.values()))
    by_split = any(_has_label(rows[0]) for rows in lists.values()) or all(split_mentioned(key) for key in lists)
    column = "split" if by_split else "label"
    records = []
    for key, rows in lists.items():
        records += [{column: key, **row} for row in rows if isinstance(row, dict)]
    return records


def _has_label(record: dict[str, Any]) -> bool:
    """Return whether a record holds its text's label. A list of `tags` labels its tokens instead."""
    for key, value in record.items():
        tags_tokens = canonical(key) == "tags" and isinstance(value, list)
        if canonical(key) in LABEL_NAMES and not tags_tokens:
            return True
    return False


def _pairs_by_split(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"train": [[text, label], …], …}`, as in CLINC150."""
    lists = {key: rows for key, rows in content.items() if isinstance(rows, list) and rows}
    if not lists or not all(split_mentioned(key) and _is_list_of_pairs(rows) for key, rows in lists.items()):
        return None
    records = []
    for key, pairs in lists.items():
        records += [{"split": split_mentioned(key), "1": first, "2": second} for first, second in pairs]
    return records


def _records_by_id(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"0": {"text": …}, "1": {"text": …}}`."""
    if all(isinstance(record, dict) and _has_text(record) for record in content.values()):
        return list(content.values())
    return None


def _has_text(record: dict[str, Any]) -> bool:
    """Return whether one of the keys is a usual name for texts."""
    return any(canonical(key) in TEXT_NAMES for key in record)


def _single_record(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"text": "…", "label": "…"}`, which is JSON Lines with one line."""
    if all(isinstance(value, list | dict) for value in content.values()):
        return None
    return [content]


def _values_by_column(content: dict[str, Any]) -> list[Any] | None:
    """Read `{"text": […], "label": […]}`, or `{"text": {"0": …}, …}` as pandas writes it."""
    equally_long = len({len(values) for values in content.values()}) == 1
    if not (_has_text(content) and equally_long):
        return None
    columns = [values.values() if isinstance(values, dict) else values for values in content.values()]
    return [dict(zip(content, row)) for row in zip(*columns)]


def _texts_by_class(content: dict[str, Any]) -> list[Any]:
    """Read `{class: [text, …]}`, or `{class: [[tokens, classes], …]}` as in FewAsp."""
    records = []
    for label, rows in content.items():
        for row in rows:
            if isinstance(row, list) and len(row) == 2 and isinstance(row[1], list):
                tokens, other_labels = row
                records.append({"text": tokens, "label": [label, *other_labels]})
            else:
                records.append({"text": row, "label": label})
    return records


# Each returns None where it does not fit, and may assume that the ones before it did not.
_LAYOUTS = (
    _objects_by_split,
    _header_and_rows,
    _lists_of_records,
    _pairs_by_split,
    _records_by_id,
    _single_record,
    _values_by_column,
)
