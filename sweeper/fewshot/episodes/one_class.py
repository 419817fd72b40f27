"""One-class episodes, after Hu et al.: is each text of the reference's class, or of one other class?"""

import math
from collections.abc import Iterator

import numpy as np

from sweeper.fewshot.data.corpus import Corpus, Ints
from sweeper.fewshot.episodes.base import Episodes
from sweeper.fewshot.episodes.sampling import Sample, SampledKind, distinct


class OneClass(SampledKind):
    """An episode has a reference text, and a support set and queries drawn from its class and from one other."""

    has_reference = True
    support_key = "episode.support"
    selects_epoch_on = "val/f1"
    default_model = "bica"

    @property
    def per_class(self) -> int:
        support, query = self.config.support, self.config.query
        if self.config.draw == "paper":
            return 1 + math.ceil((support + query) / 2)
        return 1 + math.ceil(support / 2) + math.ceil(query / 2)

    @property
    def texts(self) -> int:
        return self.config.support + self.config.query

    def asked_labels(self, episodes: Episodes) -> Ints:
        """Return label 1 for every query, so that scores by class count it under the reference's class."""
        return np.ones_like(episodes.query_labels)

    def unused(self, model: str) -> Iterator[tuple[tuple[str, ...], str]]:
        yield ("episode.ways", "episode.shots"), f"model={model} runs one-class episodes; see episode.support"
        yield ("data.test", "episode.folds"), "it needs episode.kind=classify"
        yield ("model.label_names",), "one-class episodes name no class; it needs episode.kind=classify or nway"

    def sample(self, corpus: Corpus, classes: Ints, count: int, streams: list[np.random.Generator]) -> Sample:
        class_rng, positive_rng, negative_rng, query_rng, support_rng = streams
        pairs = classes[distinct(class_rng, np.full(count, len(classes)), 2)]
        negative, positive = pairs.T
        references = corpus.references
        reference = references.items[references.starts[positive] + class_rng.integers(references.sizes[positive])]

        each = self.per_class - 1
        positives = _draw_positives(corpus, positive, reference, each, positive_rng)
        negatives, enough = _draw_negatives(corpus, negative, positive, each, negative_rng)

        # The queries come first, so that they stay the same when the support set grows.
        query, support = self.config.query, self.config.support
        if self.config.draw == "paper":
            labels = _balanced_labels(query_rng, count, query + support)
        else:
            labels = np.hstack(
                [_balanced_labels(query_rng, count, query), _balanced_labels(support_rng, count, support)]
            )
        rank = np.where(labels, labels.cumsum(1), (1 - labels).cumsum(1)) - 1
        texts = np.where(labels, np.take_along_axis(positives, rank, 1), np.take_along_axis(negatives, rank, 1))
        episodes = Episodes(
            classes=pairs,
            reference=reference,
            support=texts[:, query:],
            support_labels=labels[:, query:],
            query=texts[:, :query],
            query_labels=labels[:, :query],
        )
        return Sample(episodes, enough)


def _balanced_labels(rng: np.random.Generator, count: int, size: int) -> Ints:
    """Return `[count, size]` labels in random order, as many 1 as 0. A coin gives the odd one its class."""
    return rng.permuted((np.arange(size) + rng.integers(2, size=(count, 1))) % 2, axis=1)


def _draw_positives(corpus: Corpus, positive: Ints, reference: Ints, each: int, rng: np.random.Generator) -> Ints:
    """Draw `each` texts of every episode's positive class, none of them its reference."""
    members = corpus.members
    drawn = members.items[members.starts[positive, None] + distinct(rng, members.sizes[positive], each + 1)]
    # One text too many was drawn. Moving the reference to the end, where it was drawn, makes it the one to go.
    reference_last = np.argsort(drawn == reference[:, None], axis=1, kind="stable")
    return np.take_along_axis(drawn, reference_last, 1)[:, :each]


def _draw_negatives(
    corpus: Corpus, negative: Ints, positive: Ints, each: int, rng: np.random.Generator
) -> tuple[Ints, np.ndarray]:
    """Draw `each` negatives without the positive label for every episode, and say where there were enough."""
    members = corpus.members
    barred = _barred_positions(corpus, negative, positive)
    sizes = members.sizes[negative]
    for episode, positions in barred.items():
        sizes[episode] -= len(positions)
    picks = distinct(rng, sizes, each)
    for episode, positions in barred.items():  # step over the barred members
        picks[episode] += np.searchsorted(positions - np.arange(len(positions)), picks[episode], side="right")
    picks = np.minimum(picks, members.sizes[negative, None] - 1)
    return members.items[members.starts[negative, None] + picks], sizes >= each


def _barred_positions(corpus: Corpus, negative: Ints, positive: Ints) -> dict[int, Ints]:
    """Return, by episode, the positions in the negative class of the texts that carry the positive label too."""
    has_several_labels = np.bincount(corpus.carriers.items, minlength=len(corpus.texts)) > 1
    suspects = {c: np.flatnonzero(has_several_labels[corpus.members[c]]) for c in np.unique(negative).tolist()}
    by_pair: dict[tuple[int, int], Ints] = {}
    barred = {}
    for episode, pair in enumerate(zip(negative.tolist(), positive.tolist())):
        negative_class, positive_class = pair
        positions = suspects[negative_class]
        if not len(positions):
            continue
        if pair not in by_pair:
            texts = corpus.members[negative_class][positions]
            by_pair[pair] = positions[np.isin(texts, corpus.carriers[positive_class])]
        if len(by_pair[pair]):
            barred[episode] = by_pair[pair]
    return barred
