"""A last look at how a user's file was read: refusing what cannot be right, and summing up the rest."""

import re
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data.corpus import Row
from sweeper.fewshot.data.names import split_mentioned

_SAMPLE = 2000
_SHOWN_CHARACTERS = 70


def check_quotes(texts: Sequence[Any], labels: Collection[str], path: Path) -> None:
    """Refuse a text that is really several rows, which two stray quotes have joined with their labels."""
    for row, text in enumerate(texts, 1):
        if not isinstance(text, str) or "\n" not in text.strip():
            continue
        lines = text.splitlines()
        swallowed_labels = sum(cell in labels for cell in _possible_label_cells(lines))
        if swallowed_labels >= max(1, (len(lines) - 1) / 2):
            raise Refusal(
                f'{path}: text {row} holds {len(lines)} rows with their labels, starting "{lines[0][:40]}". A stray '
                'quote has joined them; double the quotes ("") inside a text. If it is one text, save the file as JSON '
                "Lines or xlsx."
            )


def _possible_label_cells(lines: list[str]) -> list[str]:
    """Return the cells that would hold labels if the lines were rows: those after a text, and those before one."""
    rows = [re.split("[\t,;|]", line) for line in lines]
    after_a_text = [cell for row in rows[:-1] for cell in row[1:]]
    before_a_text = [row[0] for row in rows[1:] if len(row) > 1]
    return after_a_text + before_a_text


def check_columns(rows: Sequence[Row], columns: dict[str, str], path: Path) -> None:
    """Refuse columns that were found without the user's help, if their values cannot be texts and labels."""
    if reason := _why_implausible(rows):
        raise Refusal(
            f"{path} was not understood: with {_origin(columns)}, {reason}. If it is right, name the columns with "
            "data.text and data.label."
        )


def _why_implausible(rows: Sequence[Row]) -> str | None:
    """Return what is wrong with the rows, or None if they are plausible."""
    classes = sorted({row.labels[0] for row in rows})
    splits = {split_mentioned(name) for name in classes}
    if None not in splits and len(splits) > 1:
        return f"its classes would be {', '.join(classes[:6])}, which are splits"

    sample = rows[:: 1 + len(rows) // _SAMPLE]
    texts = [row.text for row in sample]
    labels = [row.labels[0] for row in sample]
    without_letters = sum(not any(map(str.isalpha, text)) for text in texts)
    if without_letters > 0.9 * len(texts):
        return f'its texts would be numbers, such as "{texts[0][:40]}"'
    labels_are_long = statistics.median(map(len, labels)) > 15
    if len(texts) >= 20 and len(set(texts)) < len(set(labels)) / 2 and labels_are_long:
        return f'its texts would be few and its labels many, such as "{labels[0][:40]}"'
    return None


def summary(rows: Sequence[Row], columns: dict[str, str], path: Path) -> str:
    """Return a sentence that says how the file was read, with two rows of different classes."""
    classes = {label for row in rows for label in row.labels}
    first = rows[0]
    second = next((row for row in rows if row.labels != first.labels), rows[-1])
    return (
        f"Read {path.name} as {len(rows):,} rows in {len(classes):,} classes, with {_origin(columns)}: "
        f"{_example(first)}; {_example(second)}."
    )


def _origin(columns: dict[str, str]) -> str:
    """Return a phrase that names the text and the label column."""
    return f'texts from "{columns["text"]}" and labels from "{columns["label"]}"'


def _example(row: Row) -> str:
    """Return a phrase that quotes a row's text and gives its labels."""
    text = row.text
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return f'"{text}" is {" and ".join(row.labels)}'
