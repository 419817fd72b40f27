"""Readable names for keys and values, from the spec's `labels` and the objective's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeper.records import show


@dataclass(frozen=True)
class Names:
    labels: Mapping[str, str]

    def key(self, name: str) -> str:
        return self.labels.get(name, name)

    def value(self, name: str, value: Any) -> str:
        """Labelled as `key=value`, as `value` under the key, or, if it is text, by itself."""
        text = show(value)
        ways = (f"{name}={text}", f"{name}.{text}", *[text] * isinstance(value, str))
        return next((self.labels[way] for way in ways if way in self.labels), text)

    def cell(self, axes: Mapping[str, Any]) -> str:
        """Text says what it is; a number needs its key."""
        parts = (
            self.value(n, v) if isinstance(v, str) else f"{self.key(n)}={self.value(n, v)}" for n, v in axes.items()
        )
        return ", ".join(parts) or "all"
