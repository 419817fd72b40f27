"""Readable names for keys and values, from the spec's `labels` and the objective's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeper.records import show


@dataclass(frozen=True)
class Names:
    """Look up what tables and figures call a key, a value or a cell. Whatever has no label keeps its own name."""

    labels: Mapping[str, str]

    def key(self, name: str) -> str:
        """Return the label of a parameter or a score."""
        return self.labels.get(name, name)

    def value(self, name: str, value: Any) -> str:
        """Return the label of a parameter's value, given under `name=value`, `name.value` or, for text, `value`."""
        text = show(value)
        spellings = [f"{name}={text}", f"{name}.{text}"]
        if isinstance(value, str):
            spellings.append(text)
        for spelling in spellings:
            if spelling in self.labels:
                return self.labels[spelling]
        return text

    def cell(self, axes: Mapping[str, Any]) -> str:
        """Return a name for the cell with these axis values, such as "bert, heads=4". Only text goes without a key."""
        parts = []
        for name, value in axes.items():
            if isinstance(value, str):
                parts.append(self.value(name, value))
            else:
                parts.append(f"{self.key(name)}={self.value(name, value)}")
        return ", ".join(parts) or "all"
