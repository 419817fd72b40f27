"""Ordinary few-shot classification: a few examples of every class, and a test set of the same classes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sweeper.fewshot.data.corpus import Corpus, Ints
from sweeper.fewshot.episodes.base import EpisodeKind, Episodes

FOLDS = 4
MOST_VALIDATED_PER_CLASS = 100

Fold = tuple[Ints, Sequence[Ints]]
"""A fold is a support set `[classes, shots]`, and each class's queries."""


class Classify(EpisodeKind):
    """There is one episode: its support set is the seed's draw of the examples, and its queries are a whole split."""

    has_training_classes = False
    defaults_over_family: ClassVar[Mapping[str, Any]] = {
        "episode.shots": 8,
        "eval.optimizer": "adam",
        "eval.lr": 3e-4,
        "eval.steps": 20,
    }

    @property
    def per_class(self) -> int:
        return self.config.shots

    def default_task(self, data: str, tasks: list[str]) -> str:
        return "labels"

    def unused(self, model: str) -> Iterator[tuple[tuple[str, ...], str]]:
        yield (
            ("train.", "select.", "model.dropout"),
            "episode.kind=classify has no classes to train on beforehand; eval.lr and eval.steps say how a model "
            "adapts to the examples",
        )
        yield (
            ("episode.ways", "episode.query", "eval.tasks", "eval.batches", "eval.adapt"),
            "episode.kind=classify scores every test text, among all classes",
        )
        yield ("data.test_classes", "data.val_classes"), "episode.kind=classify trains and tests on the same classes"
        yield from super().unused(model)

    def draw(self, corpus: Corpus, split: str, count: int, seed: int, epoch: int) -> Episodes:
        """Return the one episode, or one a fold where the examples are cross-validated. `count` plays no part."""
        classes = corpus.splits["train"]
        shuffled = [np.random.default_rng([seed, c]).permutation(corpus.members[c]) for c in classes.tolist()]
        folds = self._folds(shuffled, [corpus.members[c] for c in corpus.splits[split]])
        return Episodes(
            classes=np.array([classes] * len(folds)),
            reference=np.zeros(len(folds), np.int64),
            support=np.array([support.ravel() for support, _ in folds]),
            support_labels=np.array([_labels_of(list(support)) for support, _ in folds]),
            query=np.array([np.concatenate(queries) for _, queries in folds]),
            query_labels=np.array([_labels_of(queries) for _, queries in folds]),
        )

    def _folds(self, examples: list[Ints], split_texts: list[Ints]) -> list[Fold]:
        """Choose the queries: the split's texts, else the examples not drawn, else the drawn ones in turn."""
        shots = self.config.shots
        drawn = np.stack([texts[:shots] for texts in examples])
        if any(len(texts) for texts in split_texts):
            return [(drawn, split_texts)]
        spare = [texts[shots:][-MOST_VALIDATED_PER_CLASS:] for texts in examples]
        if shots == 1 or all(len(texts) for texts in spare):
            return [(drawn, spare)]
        count = min(shots, FOLDS)
        held_out = np.arange(shots - shots % count).reshape(count, -1)
        return [(np.delete(drawn, columns, 1), list(drawn[:, columns])) for columns in held_out]


def _labels_of(texts_by_class: Sequence[Ints]) -> Ints:
    """Return the labels of these texts when they are laid end to end."""
    return np.repeat(np.arange(len(texts_by_class)), [len(texts) for texts in texts_by_class])
