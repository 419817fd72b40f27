"""Data for `episode.kind=classify`: the same classes in training and test, each split with examples of its own."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Pools
from sweeper.fewshot.data.own import Row

HELD_OUT = 5  # without test data, one example in this many

Example = tuple[str, str]


def arrange(rows: Iterable[Row], test: Iterable[Row] | None, config: DataConfig) -> tuple[Corpus, list[str]]:
    """In the corpus each class stands three times, once a split. Test rows count as often as they occur."""
    notes = []
    parts: dict[str, list[Row]] = {split: [] for split in SPLITS}
    for row in rows:
        parts[row.split or "train"].append(row)
    if test is not None:
        notes += ["data.test takes the place of the data's own test rows."] * bool(parts["test"])
        parts["test"] = list(test)
    labels: dict[str, set[str]] = {}
    for row in parts["train"]:
        labels.setdefault(row.text, set()).update(row.labels)
    examples = {"train": sorted((text, min(found)) for text, found in labels.items() if len(found) == 1)}
    if several := len(labels) - len(examples["train"]):
        notes.append(f"Left out {several:,} training texts that carry several labels.")
    classes = sorted({label for _, label in examples["train"]})
    if len(classes) < 2:
        raise Refusal(f"data={config.name}: classifying needs training examples of two classes or more.")
    examples |= {split: _scored(parts[split], split, classes) for split in ("val", "test")}
    if not examples["test"]:
        examples["train"], examples["test"] = _hold_out(examples["train"], config)
        notes.append(f"No test data was given, so one example in {HELD_OUT} serves; data.test names a file.")
    known = {text for text, _ in examples["train"]}
    if leaked := sum(text in known for text, _ in examples["test"]):
        notes.append(f"{leaked:,} test texts are among the training texts too, which flatters the test scores.")
    if config.shuffle_labels:
        rng = np.random.default_rng(config.split_seed)
        for split, found in examples.items():
            examples[split] = [(text, found[other][1]) for (text, _), other in zip(found, rng.permutation(len(found)))]
        notes.append("Labels are shuffled.")
    sizes = ", ".join(f"{len(examples[split]):,} {split}" for split in SPLITS if examples[split])
    return _corpus(examples, classes), [f"{len(classes):,} classes; examples: {sizes}.", *notes]


def _scored(rows: list[Row], split: str, classes: list[str]) -> list[Example]:
    if several := next((row for row in rows if len(set(row.labels)) > 1), None):
        raise Refusal(
            f"A {split} text has several labels ({', '.join(several.labels)}), but episode.kind=classify gives each "
            'text one. If that is one label, set data.separator="".'
        )
    if unknown := sorted({row.labels[0] for row in rows} - set(classes)):
        more = f", nor have {len(unknown) - 1} more" * (len(unknown) > 1)
        raise Refusal(
            f'The {split} label "{unknown[0]}" has no training example{more}. {nearest(unknown[0], classes)} For '
            "classes that training never sees, use episode.kind=nway."
        )
    return sorted((row.text, row.labels[0]) for row in rows)


def _hold_out(examples: list[Example], config: DataConfig) -> tuple[list[Example], list[Example]]:
    sizes = Counter(label for _, label in examples)
    if lone := [label for label, size in sizes.items() if size == 1]:
        raise Refusal(f'Class "{min(lone)}" has one example, so none is left to test on. Name a file with data.test.')
    left = {label: max(1, size // HELD_OUT) for label, size in sizes.items()}
    kept: list[Example] = []
    held: list[Example] = []
    for text, label in sorted(examples, key=lambda example: storage.digest([config.split_seed, example])):
        left[label] -= 1
        (held if left[label] >= 0 else kept).append((text, label))
    return sorted(kept), sorted(held)


def _corpus(examples: dict[str, list[Example]], classes: list[str]) -> Corpus:
    index: dict[str, int] = {}
    groups: dict[tuple[str, str], list[int]] = {(split, name): [] for split in SPLITS for name in classes}
    for split in SPLITS:
        for text, label in examples[split]:
            groups[split, label].append(index.setdefault(text, len(index)))
    members, splits = Pools.of(groups.values()), dict(zip(SPLITS, np.arange(len(groups)).reshape(len(SPLITS), -1)))
    return Corpus(list(index), classes * len(SPLITS), splits, members, members, members, np.arange(len(index)))
