"""The examples and texts that a user gives to `predict`: files, DataFrames or plain Python collections."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, printable
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import alike, user_data
from sweeper.fewshot.data.columns import clean, label_column, labels_of, text_column, texts_of
from sweeper.fewshot.data.corpus import Row
from sweeper.fewshot.data.names import LABEL_NAMES, Columns, as_written, canonical
from sweeper.storage import expanded

_FRAME = Path("The DataFrame")
"""This stands in for a file's path in messages about a DataFrame."""


@dataclass(frozen=True)
class Queries:
    """The texts to label, with what came with them."""

    texts: list[Any]
    labels: list[list[str]] | None = None
    others: Columns | None = None
    """Every column but the texts', under its name as it was written."""


def read_examples(support: Any, config: DataConfig) -> tuple[dict[str, set[str]], str | None]:
    """Return the texts of each label, and the name of the column that held the labels if there was one.

    A label that a mapping lists without texts is kept, since its name may stand for it.
    """
    column = None
    members: dict[str, set[str]] = {}
    if isinstance(support, str | Path):
        reading = user_data.read_rows(expanded(support), config)
        rows = reading.rows
        column = reading.columns["label"]
    elif _is_frame(support):
        columns = _columns_of(support)
        column = label_column(columns, config.label, _FRAME)
        labels, _notes = labels_of(columns[column], config.separator, _FRAME)
        texts = columns[text_column(columns, config.text, _FRAME)]
        rows = _rows((text, label) for text, names in zip(texts, labels) for label in names)
    elif isinstance(support, Mapping):
        rows = _rows(_pairs_of(support))
        members = {label: set() for label in set(map(clean, support)) - {row.labels[0] for row in rows} if label}
    else:
        rows = _rows(support)
    for row in alike.merged(rows) if config.alike_labels == "merge" else rows:
        for label in row.labels:
            members.setdefault(label, set()).add(row.text)
    if not members:
        raise Refusal("The support set has no labelled example.")
    alike.refuse(members, config)
    return dict(sorted(members.items())), column


def _pairs_of(texts_by_label: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Return `(text, label)` pairs from a mapping of each label to one text or to several."""
    pairs = []
    for label, texts in texts_by_label.items():
        if isinstance(texts, str):
            texts = [texts]
        pairs += [(text, label) for text in texts]
    return pairs


def _rows(pairs: Iterable[Any]) -> list[Row]:
    """Return a row for each `(text, label)` pair. Pairs that lack a text or a label are skipped."""
    rows = []
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Refusal(f"support must hold (text, label) pairs, not {pair!r:.60}.")
        text, label = map(clean, pair)
        if text and label:
            rows.append(Row(text, [label], None))
    return rows


def read_queries(given: Any, config: DataConfig, support_label: str | None) -> Queries:
    """Return the texts to label, with their labels and their other columns if they have any.

    `support_label` is the name of the examples' label column, which the texts may have too.
    """
    if isinstance(given, str | Path):
        path = expanded(given)
        columns = user_data.read_columns(path, config)
        text = text_column(columns, config.text, path)
        texts = texts_of(columns[text], path)
        if user_data.header_is_doubtful(path, list(columns), config):
            note = (
                f'The first row of {path.name} ("{as_written(text)}") is taken for the header, and gets no label. '
                f"If it is a text, give its column by number, as in data.text={list(columns).index(text) + 1}."
            )
            print(printable(note), file=sys.stderr)
    elif _is_frame(given):
        path = _FRAME
        columns = _columns_of(given)
        text = text_column(columns, config.text, path)
        texts = columns[text]
    else:
        return Queries(list(given))

    others = {as_written(name): values for name, values in columns.items() if name != text}
    candidates = [canonical(config.label or support_label or "label"), "label"]
    usually_named = [name for name in columns if name in LABEL_NAMES]
    if len(usually_named) == 1:
        candidates += usually_named
    for name in candidates:
        if name in columns and name != text:
            labels, _notes = labels_of(columns[name], config.separator, path)
            return Queries(texts, labels, others)
    return Queries(texts, None, others)


def _is_frame(value: Any) -> bool:
    """Return whether the value is a DataFrame, without importing pandas."""
    return hasattr(value, "columns")


def _columns_of(frame: Any) -> Columns:
    """Return a DataFrame's columns by their canonical names."""
    return {canonical(name): list(values) for name, values in frame.items()}
