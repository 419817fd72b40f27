"""Labels that are spelt almost alike, such as `Billing` and `billing`, are merged or kept apart only on request."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from sweeper.errors import Refusal
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data.corpus import Row

_SHOWN_GROUPS = 5


def groups(labels: Iterable[str]) -> list[list[str]]:
    """Return the groups of labels that differ only in case, width, what joins their words, or final punctuation."""
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".,;:")
        folded = re.sub(r"^(\d+)\.0$", r"\1", folded)  # pandas writes whole numbers so, in a column with gaps
        spellings[re.sub(r"(?<=[^\W_])[ _-]+(?=[^\W_])", " ", folded)].append(label)
    return [group for group in spellings.values() if len(group) > 1]


def refuse(labels: Iterable[str], config: DataConfig) -> None:
    """Refuse classes that are spelt alike, unless `data.alike_labels` says that they differ."""
    found = groups(labels)
    if found and config.alike_labels != "keep":
        shown = "; ".join(" and ".join(f'"{label}"' for label in group) for group in found[:_SHOWN_GROUPS])
        raise Refusal(
            f"Some labels are spelt almost alike: {shown}. Set data.alike_labels=merge if they are one class, or "
            "data.alike_labels=keep if they are not."
        )


def merged(rows: Sequence[Row], others: Sequence[Row] = ()) -> list[Row]:
    """Return the rows with each label in the spelling that is commonest among them and the `others`."""
    counts = Counter(label for row in (*rows, *others) for label in row.labels)
    usual = {label: max(group, key=counts.__getitem__) for group in groups(counts) for label in group}
    return [row._replace(labels=list(dict.fromkeys(usual.get(label, label) for label in row.labels))) for row in rows]


def spelt_as(labels_by_row: list[list[str]], classes: Collection[str]) -> list[list[str]]:
    """Return each row's labels, with those that are spelt almost like one of the classes in that class's spelling."""
    spelling: dict[str, str] = {}
    for group in groups([*classes, *(label for labels in labels_by_row for label in labels)]):
        spelling |= dict.fromkeys(group, max(group, key=lambda label: label in classes))
    return [[spelling.get(label, label) for label in labels] for labels in labels_by_row]
