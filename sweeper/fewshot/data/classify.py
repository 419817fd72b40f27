"""Data for `episode.kind=classify`: the same classes in training and test, each split with examples of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Pools, Row

HOLD_OUT_ONE_IN = 5
"""Without test data, one in this many examples of each class is held out to test on."""

Example = tuple[str, str]
"""A text and its label."""


def arrange(rows: Iterable[Row], test: Iterable[Row] | None, config: DataConfig) -> tuple[Corpus, list[str]]:
    """Return the corpus and notes for the user. `test` holds the rows of `data.test`, if it was given."""
    notes = []
    rows_of: dict[str, list[Row]] = {split: [] for split in SPLITS}
    for row in rows:
        rows_of[row.split or "train"].append(row)
    if test is not None:
        if rows_of["test"]:
            notes.append("data.test takes the place of the data's own test rows.")
        rows_of["test"] = list(test)

    training, ambiguous = _training_examples(rows_of["train"])
    if ambiguous:
        notes.append(f"Left out {ambiguous:,} training texts that carry several labels.")
    classes = sorted({label for _, label in training})
    if len(classes) < 2:
        raise Refusal(f"data={config.name}: classifying needs training examples of two classes or more.")
    examples = {
        "train": training,
        "val": _scored_examples(rows_of["val"], "val", classes),
        "test": _scored_examples(rows_of["test"], "test", classes),
    }
    if not examples["test"]:
        examples["train"], examples["test"] = _hold_out(training, config.split_seed)
        notes.append(f"No test data was given, so one example in {HOLD_OUT_ONE_IN} serves; data.test names a file.")

    training_texts = {text for text, _ in examples["train"]}
    if leaked := sum(text in training_texts for text, _ in examples["test"]):
        notes.append(f"{leaked:,} test texts are among the training texts too, which flatters the test scores.")
    if config.shuffle_labels:
        rng = np.random.default_rng(config.split_seed)
        examples = {split: _shuffle_labels(examples[split], rng) for split in SPLITS}
        notes.append("Labels are shuffled.")
    sizes = ", ".join(f"{len(examples[split]):,} {split}" for split in SPLITS if examples[split])
    return _to_corpus(examples, classes), [f"{len(classes):,} classes; examples: {sizes}.", *notes]


def _training_examples(rows: list[Row]) -> tuple[list[Example], int]:
    """Return each distinct text that has one label, and the number of texts that have several."""
    labels_of: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        labels_of[row.text].update(row.labels)
    examples = sorted((text, min(labels)) for text, labels in labels_of.items() if len(labels) == 1)
    return examples, len(labels_of) - len(examples)


def _scored_examples(rows: list[Row], split: str, classes: list[str]) -> list[Example]:
    """Return validation or test examples, repeated ones included. Each must have one label that training has too."""
    for row in rows:
        if len(set(row.labels)) > 1:
            raise Refusal(
                f"A {split} text has several labels ({', '.join(row.labels)}), but episode.kind=classify gives each "
                'text one. If that is one label, set data.separator="".'
            )
    if unknown := sorted({row.labels[0] for row in rows} - set(classes)):
        problem = f'The {split} label "{unknown[0]}" has no training example'
        if len(unknown) > 1:
            problem += f", nor have {len(unknown) - 1} more"
        raise Refusal(
            f"{problem}. {nearest(unknown[0], classes)} For classes that training never sees, use episode.kind=nway."
        )
    return sorted((row.text, row.labels[0]) for row in rows)


def _hold_out(examples: list[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Return the examples to train on and those to test on, with at least one of each class in both."""
    sizes = Counter(label for _, label in examples)
    if lone := [label for label, size in sizes.items() if size == 1]:
        raise Refusal(f'Class "{min(lone)}" has one example, so none is left to test on. Name a file with data.test.')
    wanted = {label: max(1, size // HOLD_OUT_ONE_IN) for label, size in sizes.items()}
    training = []
    test = []
    for text, label in sorted(examples, key=lambda example: storage.digest([seed, example])):
        if wanted[label]:
            wanted[label] -= 1
            test.append((text, label))
        else:
            training.append((text, label))
    return sorted(training), sorted(test)


def _shuffle_labels(examples: list[Example], rng: np.random.Generator) -> list[Example]:
    """Return the examples with their labels dealt out at random."""
    labels = [label for _, label in examples]
    return [(text, labels[other]) for (text, _), other in zip(examples, rng.permutation(len(examples)))]


def _to_corpus(examples: dict[str, list[Example]], classes: list[str]) -> Corpus:
    """Return a corpus that lists every class three times, once for each split with that split's examples."""
    index: dict[str, int] = {}
    groups: dict[tuple[str, str], list[int]] = {(split, name): [] for split in SPLITS for name in classes}
    for split in SPLITS:
        for text, label in examples[split]:
            index.setdefault(text, len(index))
            groups[split, label].append(index[text])
    members = Pools.of(groups.values())
    return Corpus(
        texts=list(index),
        classes=classes * len(SPLITS),
        splits=dict(zip(SPLITS, np.arange(len(groups)).reshape(len(SPLITS), -1))),
        members=members,
        references=members,
        carriers=members,
        sources=np.arange(len(index)),
    )
