"""The names that people usually give to columns and splits."""

import re
from typing import Any

TEXT_NAMES = frozenset({
    "text", "raw", "sentence", "utterance", "content", "body", "message", "review", "headline", "question", "query",
    "comment", "tweet", "document", "tokens",
})  # fmt: skip
LABEL_NAMES = frozenset({
    "label", "labels", "class", "classes", "category", "categories", "intent", "target", "topic", "tag", "tags",
    "aspect", "aspects",
})  # fmt: skip
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}

Columns = dict[str, list[Any]]
"""A table, as the values of each column by the column's canonical name."""


class ColumnName(str):
    """A column's canonical name, which remembers how the file spelt it."""

    written: str


def canonical(name: Any) -> str:
    """Return a column's name without its letter case, stray spaces and invisible characters."""
    visible = " ".join(str(name).replace("\ufeff", "").replace("\u200b", "").split())
    folded = ColumnName(visible.casefold())
    folded.written = visible
    return folded


def as_written(name: str) -> str:
    """Return a column's name as its file spelt it."""
    return name.written if isinstance(name, ColumnName) else name


def split_called(name: str) -> str | None:
    """Return the split that a whole name stands for: "val" for `Dev`, "train" for `trainset`, None for `dev_tools`."""
    return SPLIT_NAMES.get(re.sub("[ _-]?(set|data)$", "", name.lower()))


def split_mentioned(name: str) -> str | None:
    """Return the last split that a name mentions: "train" for `oos_train`, "test" for `test-00000.parquet`."""
    for word in reversed(re.findall("[a-z]+", name.lower())):
        if split := split_called(word):
            return split
    return None
