"""Ordinary few-shot classification: a few examples of every class, and a test set of the same classes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sweeper.fewshot.data.corpus import NO_NAME, Corpus, Ints
from sweeper.fewshot.episodes.base import EpisodeKind, Episodes

FOLDS = 4
MOST_VALIDATED_PER_CLASS = 100

Examples = tuple[Ints, Ints]
"""These are texts, and their labels."""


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
        names = np.full(len(classes), NO_NAME) if corpus.names is None else corpus.names[classes]
        named = np.flatnonzero(names != NO_NAME)
        return Episodes(
            classes=np.array([classes] * len(folds)),
            reference=np.zeros(len(folds), np.int64),
            support=np.array([np.append(texts, names[named]) for (texts, _), _ in folds]),
            support_labels=np.array([np.append(labels, named) for (_, labels), _ in folds]),
            query=np.array([texts for _, (texts, _) in folds]),
            query_labels=np.array([labels for _, (_, labels) in folds]),
        )

    def cross_validates(self, smallest: int, largest: int) -> bool:
        """Return whether validation is by folds, in data without validation rows whose classes have these sizes."""
        shots = self.config.shots
        return min(shots, largest) > 1 and (self.config.folds is not None or smallest <= shots)

    def _folds(self, examples: list[Ints], split_texts: list[Ints]) -> list[tuple[Examples, Examples]]:
        """Return each fold's support set and queries.

        The queries are the split's texts, or the drawn examples in turn, or the examples that were not drawn. Where
        there is one example a class, only the names are left to classify it by.
        """
        sizes = [len(texts) for texts in examples]
        drawn = _end_to_end([texts[: self.config.shots] for texts in examples])
        spare = [texts[self.config.shots :][-MOST_VALIDATED_PER_CLASS:] for texts in examples]
        if any(map(len, split_texts)):
            return [(drawn, _end_to_end(split_texts))]
        if self.cross_validates(min(sizes), max(sizes)):
            texts, labels = drawn
            return [
                ((np.delete(texts, held), np.delete(labels, held)), (texts[held], labels[held]))
                for held in held_out_by_fold(labels, self.config.folds or FOLDS)
            ]
        if any(map(len, spare)):
            return [(drawn, _end_to_end(spare))]
        return [(_end_to_end(spare), drawn)]


def held_out_by_fold(labels: Ints, folds: int) -> Ints:
    """Return the places `[folds, n]` of the examples that each fold holds out. `labels` must be in rising order.

    The examples are dealt out in turn, so no fold takes a whole class. A class's only example is never held out, nor
    are the few that would make the folds unequal, which are taken from the largest classes.
    """
    sizes = np.bincount(labels)
    folds = min(folds, int(sizes.max()))
    held_out = np.where(sizes > 1, sizes, 0)
    for _ in range(held_out.sum() % folds):
        held_out[held_out.argmax()] -= 1
    position_in_class = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.flatnonzero(position_in_class < held_out[labels]).reshape(-1, folds).T


def _end_to_end(texts_by_class: Sequence[Ints]) -> Examples:
    """Return the texts of all classes in one array, and their labels."""
    sizes = [len(texts) for texts in texts_by_class]
    return np.concatenate(texts_by_class), np.repeat(np.arange(len(sizes)), sizes)
