"""Drawing episodes, many at a time, as arrays of text indices.

Each part of an episode has a random stream of its own, and a longer draw extends a shorter one. So one seed gives the
same classes and queries at every support size, and comparisons across sizes are paired.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.config import EpisodeConfig
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Ints

_REDRAWS = 200
FOLDS = 4
MOST_VALIDATED = 100  # of each class


@dataclass(frozen=True)
class Episodes:
    """E episodes. One-class labels are 1 for the reference's class; N-way labels index `classes`."""

    classes: Ints  # [E, N]; one-class: the negative class, then the positive
    reference: Ints  # [E]; unused in N-way episodes
    support: Ints  # [E, S]
    support_labels: Ints  # [E, S]
    query: Ints  # [E, Q]
    query_labels: Ints  # [E, Q]

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, index: slice | Ints) -> "Episodes":
        return Episodes(*(getattr(self, field.name)[index] for field in fields(self)))

    def texts(self, one_class: bool) -> Ints:
        return np.unique(np.concatenate([self.support.ravel(), self.query.ravel(), *[self.reference] * one_class]))

    def support_with_reference(self) -> tuple[Ints, Ints]:
        """A one-class support set and its labels, with the reference as one more positive."""
        positive = np.ones_like(self.reference)
        return np.column_stack([self.support, self.reference]), np.column_stack([self.support_labels, positive])

    def batches(self, size: int) -> Iterator["Episodes"]:
        return (self[start : start + size] for start in range(0, len(self), size))


def draw(corpus: Corpus, config: EpisodeConfig, split: str, count: int, seed: int, epoch: int = 0) -> Episodes:
    """Episodes that break a rule, as overlapping classes can make them, are replaced by later draws."""
    if config.kind == "classify":
        return _classify(corpus, config.shots, split, seed)
    sample = _nway if config.kind == "nway" else _one_class
    kept: Episodes | None = None
    missing = np.arange(count)
    for attempt in range(_REDRAWS):
        key = [seed, SPLITS.index(split), epoch, attempt]
        streams = [np.random.default_rng(child) for child in np.random.SeedSequence(key).spawn(5)]
        episodes, valid = sample(corpus, config, corpus.splits[split], count, streams)
        used = [episodes.support, episodes.query, *([] if config.kind == "nway" else [episodes.reference[:, None]])]
        valid &= (np.diff(np.sort(corpus.sources[np.hstack(used)]), axis=1) != 0).all(1)
        if kept is None:
            kept, missing = episodes, np.flatnonzero(~valid)
        else:
            good = np.flatnonzero(valid)[: len(missing)]
            for field in fields(kept):
                getattr(kept, field.name)[missing[: len(good)]] = getattr(episodes, field.name)[good]
            missing = missing[len(good) :]
        if not len(missing):
            return kept
    raise Refusal(f"The {split} classes share too many texts to fill an episode. Use smaller episodes or more data.")


def distinct(rng: np.random.Generator, sizes: Ints, count: int) -> Ints:
    """`count` different numbers below each size, `[*sizes.shape, count]`, by decoding a random Lehmer code."""
    ranks = np.arange(count).reshape(-1, *[1] * sizes.ndim)
    picks = (rng.random((count, *sizes.shape)) * np.maximum(sizes - ranks, 1)).astype(np.int64)
    for rank in range(count - 2, -1, -1):
        picks[rank + 1 :] += picks[rank + 1 :] >= picks[rank]
    return np.asarray(np.moveaxis(np.minimum(picks, np.maximum(sizes - 1, 0)), 0, -1))


def _balanced(rng: np.random.Generator, count: int, size: int) -> Ints:
    """Labels in random order, as many 1 as 0; a coin gives the odd one its class."""
    return rng.permuted((np.arange(size) + rng.integers(2, size=(count, 1))) % 2, axis=1)


def _one_class(
    corpus: Corpus, config: EpisodeConfig, pool: Ints, count: int, streams: Sequence[np.random.Generator]
) -> tuple[Episodes, np.ndarray]:
    of_classes, of_positives, of_negatives, of_query, of_support = streams
    classes = pool[distinct(of_classes, np.full(count, len(pool)), 2)]
    negative, positive = classes.T
    members, references, each = corpus.members, corpus.references, config.per_class - 1
    reference = references.items[references.starts[positive] + of_classes.integers(references.sizes[positive])]
    drawn = members.items[members.starts[positive, None] + distinct(of_positives, members.sizes[positive], each + 1)]
    positives = np.take_along_axis(drawn, np.argsort(drawn == reference[:, None], axis=1, kind="stable"), 1)[:, :each]

    barred = _barred(corpus, negative, positive)
    sizes = members.sizes[negative]
    for episode, positions in barred.items():
        sizes[episode] -= len(positions)
    picks = distinct(of_negatives, sizes, each)
    for episode, positions in barred.items():  # step over the barred members
        picks[episode] += np.searchsorted(positions - np.arange(len(positions)), picks[episode], side="right")
    negatives = members.items[members.starts[negative, None] + np.minimum(picks, members.sizes[negative, None] - 1)]

    if config.draw == "paper":
        labels = _balanced(of_query, count, config.query + config.support)
    else:
        labels = np.hstack([_balanced(of_query, count, config.query), _balanced(of_support, count, config.support)])
    rank = np.where(labels, labels.cumsum(1), (1 - labels).cumsum(1)) - 1
    texts = np.where(labels, np.take_along_axis(positives, rank, 1), np.take_along_axis(negatives, rank, 1))
    cut = config.query
    return Episodes(classes, reference, texts[:, cut:], labels[:, cut:], texts[:, :cut], labels[:, :cut]), sizes >= each


def _barred(corpus: Corpus, negative: Ints, positive: Ints) -> dict[int, Ints]:
    """By episode: the positions, in the negative class, of texts that carry the positive label too."""
    several = np.bincount(corpus.carriers.items, minlength=len(corpus.texts)) > 1
    shared = {c: np.flatnonzero(several[corpus.members[c]]) for c in np.unique(negative).tolist()}
    known: dict[tuple[int, int], Ints] = {}
    barred = {}
    for episode, pair in enumerate(zip(negative.tolist(), positive.tolist())):
        if len(candidates := shared[pair[0]]):
            if pair not in known:
                known[pair] = candidates[np.isin(corpus.members[pair[0]][candidates], corpus.carriers[pair[1]])]
            if len(known[pair]):
                barred[episode] = known[pair]
    return barred


def _nway(
    corpus: Corpus, config: EpisodeConfig, pool: Ints, count: int, streams: Sequence[np.random.Generator]
) -> tuple[Episodes, np.ndarray]:
    of_classes, of_texts, of_query, of_support, _ = streams
    ways, members = config.ways, corpus.unambiguous
    classes = pool[distinct(of_classes, np.full(count, len(pool)), ways)]
    texts = members.items[members.starts[classes, None] + distinct(of_texts, members.sizes[classes], config.per_class)]
    # The first query's label is random, so that a tie broken towards label 0 earns nothing.
    query_labels = (np.arange(config.query) + of_query.integers(ways, size=(count, 1))) % ways
    query = texts[np.arange(count)[:, None], query_labels, np.arange(config.query) // ways]
    order = of_support.permuted(np.tile(np.arange(ways * config.shots), (count, 1)), axis=1)
    support = np.take_along_axis(texts[:, :, -config.shots :].reshape(count, -1), order, 1)
    episodes = Episodes(classes, np.zeros(count, np.int64), support, order // config.shots, query, query_labels)
    return episodes, np.ones(count, bool)


def _classify(corpus: Corpus, shots: int, split: str, seed: int) -> Episodes:
    """One episode, whose support is the seed's draw of the training examples and whose queries are a whole split.

    Without validation data, the examples that were not drawn serve. Where a class has none left, the draw is
    cross-validated, an episode a fold.
    """
    classes = corpus.splits["train"]
    shuffled = [np.random.default_rng([seed, c]).permutation(corpus.members[c]) for c in classes.tolist()]
    drawn = np.stack([texts[:shots] for texts in shuffled])
    asked = [corpus.members[c] for c in corpus.splits[split]]
    parts = [(drawn, asked)]
    if not any(map(len, asked)):
        spare = [texts[shots:][-MOST_VALIDATED:] for texts in shuffled]
        parts = [(drawn, spare)]
        if shots > 1 and not all(map(len, spare)):
            folds = np.arange(shots - shots % min(shots, FOLDS)).reshape(min(shots, FOLDS), -1)
            parts = [(np.delete(drawn, fold, 1), list(drawn[:, fold])) for fold in folds]

    def labels(groups: Sequence[Ints]) -> Ints:
        return np.repeat(np.arange(len(classes)), list(map(len, groups)))

    rows = [(classes, 0, known.ravel(), labels(list(known)), np.concatenate(new), labels(new)) for known, new in parts]
    return Episodes(*map(np.array, zip(*rows)))
