"""The examples and texts that a user gives to `predict`: files, DataFrames or plain Python collections."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import user_data
from sweeper.fewshot.data.columns import clean, label_column, labels_of, text_column, texts_of
from sweeper.fewshot.data.names import LABEL_NAMES, Columns, canonical
from sweeper.storage import expanded

_FRAME = Path("The DataFrame")
"""This stands in for a file's path in messages about a DataFrame."""


def read_examples(support: Any, config: DataConfig) -> tuple[dict[str, set[str]], str | None]:
    """Return the texts of each label, and the name of the column that held the labels if there was one."""
    column = None
    if isinstance(support, str | Path):
        data = user_data.read(expanded(support), config)
        members = data.members
        column = data.columns["label"]
    elif _is_frame(support):
        columns = _columns_of(support)
        column = label_column(columns, config.label, _FRAME)
        members = _group(zip(columns[text_column(columns, config.text, _FRAME)], columns[column]))
    elif isinstance(support, Mapping):
        members = _group(_pairs_of(support))
    else:
        members = _group(support)
    if not members:
        raise Refusal("The support set has no labelled example.")
    return dict(sorted(members.items())), column


def _pairs_of(texts_by_label: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Return `(text, label)` pairs from a mapping of each label to one text or to several."""
    pairs = []
    for label, texts in texts_by_label.items():
        if isinstance(texts, str):
            texts = [texts]
        pairs += [(text, label) for text in texts]
    return pairs


def _group(pairs: Iterable[Any]) -> dict[str, set[str]]:
    """Return the texts of each label. Pairs that lack a text or a label are skipped."""
    members: dict[str, set[str]] = {}
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Refusal(f"support must hold (text, label) pairs, not {pair!r:.60}.")
        text, label = map(clean, pair)
        if text and label:
            members.setdefault(label, set()).add(text)
    return members


def read_queries(given: Any, config: DataConfig, support_label: str | None) -> tuple[list[Any], list[list[str]] | None]:
    """Return the texts to label, and the labels that they came with, if any.

    `support_label` is the name of the examples' label column, which the texts may have too.
    """
    if isinstance(given, str | Path):
        path = expanded(given)
        columns = user_data.read_columns(path, config)
        text = text_column(columns, config.text, path)
        texts = texts_of(columns[text], path)
    elif _is_frame(given):
        columns = _columns_of(given)
        text = text_column(columns, config.text, _FRAME)
        texts = columns[text]
    else:
        return list(given), None

    candidates = [canonical(config.label or support_label or "label"), "label"]
    usually_named = [name for name in columns if name in LABEL_NAMES]
    if len(usually_named) == 1:
        candidates += usually_named
    for name in candidates:
        if name in columns and name != text:
            labels, _notes = labels_of(columns[name], config.separator)
            return texts, labels
    return texts, None


def _is_frame(value: Any) -> bool:
    """Return whether the value is a DataFrame, without importing pandas."""
    return hasattr(value, "columns")


def _columns_of(frame: Any) -> Columns:
    """Return a DataFrame's columns by their canonical names."""
    return {canonical(name): list(values) for name, values in frame.items()}
