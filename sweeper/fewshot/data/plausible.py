"""A last look at how a user's file was read: what to tell them, and what cannot be right."""

import re
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal
from sweeper.fewshot.data import tables

SAMPLE = 2000
OVERRULE = "If it is right, name the columns with data.text and data.label."


def refuse_swallowed_rows(values: Sequence[Any], labels: Collection[str], path: Path) -> None:
    """Between two stray quotes, whole rows become one text, with their separators and labels."""
    for row, value in enumerate(values, 1):
        lines = value.splitlines() if isinstance(value, str) and "\n" in value.strip() else []
        parts = [re.split("[\t,;|]", line) for line in lines]
        ends = [cell for cells in parts[:-1] for cell in cells[1:]] + [cells[0] for cells in parts[1:] if cells[1:]]
        if sum(cell in labels for cell in ends) >= max(1, (len(lines) - 1) / 2):
            raise Refusal(
                f'{path}: text {row} holds {len(lines)} rows with their labels, starting "{lines[0][:40]}". A stray '
                'quote has joined them; double the quotes ("") inside a text.'
            )


def refuse_unless_plausible(texts: Sequence[str], labels: Sequence[str], columns: dict[str, str], path: Path) -> None:
    """Of columns that were found, not named."""
    every = 1 + len(texts) // SAMPLE
    texts, sample, classes = texts[::every], labels[::every], sorted(set(labels))
    reason = None
    if len(classes) > 1 and all(map(tables.split_named, classes)) and len({*map(tables.split_named, classes)}) > 1:
        reason = f"its classes would be {', '.join(classes[:6])}, which are splits"
    elif sum(not any(map(str.isalpha, text)) for text in texts) > 0.9 * len(texts):
        reason = f'its texts would be numbers, such as "{texts[0][:40]}"'
    elif len(texts) >= 20 and len(set(texts)) < len(set(sample)) / 2 and statistics.median(map(len, sample)) > 15:
        reason = f'its texts would be few and its labels many, such as "{sample[0][:40]}"'
    if reason:
        read = f'texts from "{columns["text"]}" and labels from "{columns["label"]}"'
        raise Refusal(f"{path} was not understood: with {read}, {reason}. {OVERRULE}")


def understood(rows: Sequence[tuple[str, list[str], Any]], columns: dict[str, str], path: Path) -> str:
    def example(text: str, labels: list[str], _: Any) -> str:
        return f'"{text[:70]}{"…" * (len(text) > 70)}" is {" and ".join(labels)}'

    classes = len({label for _, labels, _ in rows for label in labels})
    second = next((row for row in rows if row[1] != rows[0][1]), rows[-1])
    return (
        f'Read {path.name} as {len(rows):,} rows in {classes:,} classes, with texts from "{columns["text"]}" and '
        f'labels from "{columns["label"]}": {example(*rows[0])}; {example(*second)}.'
    )
