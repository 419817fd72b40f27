"""Readable names for keys and values, from the spec's `labels` and the objective's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.records import show


@dataclass(frozen=True)
class Names:
    """Look up what tables, sentences and figures call a key, a value or a cell.

    `keys` are the parameters that vary in the sweep, among which a shortened name must be unique.
    """

    labels: Mapping[str, str]
    keys: Sequence[str] = ()

    def key(self, name: str) -> str:
        """Return the label of a parameter or a score. Without one, `model.heads` is "heads"."""
        return self.labels.get(name) or self.short_key(name)

    def short_key(self, name: str) -> str:
        """Return a varied parameter's name without its groups, unless another has the same last part."""
        last_part = name.rpartition(".")[2]
        if name in self.keys and last_part.isidentifier():
            namesakes = [key for key in self.keys if key.rpartition(".")[2] == last_part]
            if len(namesakes) == 1:
                return last_part
        return name

    def in_sentence(self, name: str) -> str:
        """Return a key's label as it stands inside a sentence."""
        return uncapitalised(self.key(name)) if name in self.labels else self.key(name)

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

    def setting(self, name: str, value: Any) -> str:
        """Return one setting as people say it: "BERT", "12 heads", "1 head", "no dropout" or "lr 0.01"."""
        key = self.in_sentence(name)
        text = self.value(name, value)
        if isinstance(value, str) or text != show(value):
            return text
        if value is True:
            return key
        if value is False or value is None:
            return f"no {key}"
        is_plural = (key.endswith("s") and not key.endswith(("ss", "us", "is", "ias", "eps"))) or key.endswith("steps")
        if isinstance(value, int) and is_plural:
            return f"{text} {key.removesuffix('s') if value == 1 and not key.endswith('es') else key}"
        return f"{key} {text}"

    def cell(self, axes: Mapping[str, Any]) -> str:
        """Return a name for the cell with these axis values, such as "BERT, 4 heads"."""
        return ", ".join(self.setting(name, value) for name, value in axes.items()) or "all"


def uncapitalised(text: str) -> str:
    """Return `text` with a lower-case start, unless its first word has other capitals or digits, as a name does."""
    first_word = text.split(" ")[0]
    if first_word == first_word.capitalize() and first_word.replace("-", "").isalpha():
        return text[0].lower() + text[1:]
    return text
