"""Scoring new texts against a user's labelled examples, with any kind of model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from sweeper.fewshot.config import AdaptConfig
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.models.base import Weights
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.trainer import Trainer

REFERENCES = 3
"""A one-class model's score for a class is the mean over this many of its examples as the reference."""
TEXTS_AT_ONCE = 256
BASELINE_SHARPNESS = 10
"""A baseline's cosines lie close together. This factor spreads their probabilities, and changes no label."""


def probabilities(trainer: Trainer, members: Sequence[Ints], query: Ints, adapted: Weights | None = None) -> np.ndarray:
    """Return `[queries, classes]`, given the examples of each class, or the weights that are `adapted` to them."""
    if not len(query):
        return np.zeros((0, len(members)))
    if adapted:
        return _softmax(trainer.scores_under(adapted, _episode(len(members), *_support_set(members), query)))
    model = trainer.model
    model.expect(np.concatenate([*members, query]))
    if isinstance(model, Baseline):
        return _by_baseline(model, members, query)
    if kind_of(trainer.config.episode).has_reference:
        return _one_against_rest(trainer, members, query)
    if isinstance(model, MatchingNetwork):
        return _by_matching(trainer, members, query)
    # The model adapts once, to all classes, and splits the queries into batches itself.
    support, labels = _support_set(members)
    return _softmax(_score(trainer, trainer.config.eval, len(members), support, labels, query))


def _by_baseline(model: Baseline, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """Return a baseline's probabilities. A lone class is weighed against the background, which has label 0."""
    support, labels = _support_set(members)
    if len(members) == 1:
        scores = model.classify(support, np.ones_like(labels), query, ways=2)
        return _softmax(BASELINE_SHARPNESS * scores)[:, 1:]
    return _softmax(BASELINE_SHARPNESS * model.classify(support, labels, query, len(members)))


def _by_matching(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """Return a matching network's probabilities, corrected for the sizes of the classes."""
    support, labels = _support_set(members)
    order = np.random.default_rng(0).permutation(len(support))  # its LSTM was trained on shuffled support sets
    scores = []
    for batch in np.array_split(query, math.ceil(len(query) / TEXTS_AT_ONCE)):
        scores.append(_score(trainer, trainer.config.eval, len(members), support[order], labels[order], batch))
    # Attention is summed by class, which favours large classes.
    return _softmax(np.vstack(scores) - np.log(np.bincount(labels)))


def _one_against_rest(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """Return a one-class model's probabilities. Each class gets balanced tasks of its own, as in training."""
    rng = np.random.default_rng(0)
    most = trainer.config.episode.support
    scores = np.zeros((len(query), len(members)))
    for index, examples in enumerate(members):
        others = np.setdiff1d(np.concatenate(members), examples)
        references = rng.permutation(examples)[:REFERENCES]
        for reference in references:
            candidates = examples[examples != reference] if len(examples) > 1 else examples
            positives = rng.permutation(candidates)[:most]
            negatives = rng.permutation(others)[:most]
            scores[:, index] += _same_class(trainer, reference, positives, negatives, query) / len(references)
    if len(members) == 1:
        return scores
    return np.asarray(scores / np.maximum(scores.sum(1, keepdims=True), 1e-300))


def _same_class(trainer: Trainer, reference: int, positives: Ints, negatives: Ints, query: Ints) -> np.ndarray:
    """Return the probability that each query is of the reference's class, after adapting to the examples."""
    how = trainer.config.eval
    if len(negatives):
        count = max(len(positives), len(negatives))  # the smaller side is repeated
        support = np.concatenate([np.resize(positives, count), np.resize(negatives, count)])
        labels = np.repeat([1, 0], count)
    else:
        support = positives
        labels = np.ones_like(positives)
        how = replace(how, steps=0)  # steps on positives alone would teach the model to accept everything
    scores = []
    for start in range(0, len(query), TEXTS_AT_ONCE):
        scores.append(_score(trainer, how, 2, support, labels, query[start : start + TEXTS_AT_ONCE], reference))
    return _softmax(np.vstack(scores))[:, 1]


def _support_set(members: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Return the examples of all classes, and their labels."""
    sizes = [len(examples) for examples in members]
    return np.concatenate(members), np.repeat(np.arange(len(members)), sizes)


def _score(
    trainer: Trainer, how: AdaptConfig, ways: int, support: Ints, labels: Ints, query: Ints, reference: int = 0
) -> np.ndarray:
    """Return the model's scores `[queries, ways]` for one episode."""
    scores, _ = trainer.scores(_episode(ways, support, labels, query, reference), how)
    return np.asarray(scores[0])


def _episode(ways: int, support: Ints, labels: Ints, query: Ints, reference: int = 0) -> Episodes:
    """Return one episode, whose queries' labels are not known."""
    return Episodes(
        classes=np.arange(ways)[None],
        reference=np.array([reference]),
        support=support[None],
        support_labels=labels[None],
        query=query[None],
        query_labels=np.zeros_like(query)[None],
    )


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Return probabilities along the last axis, in float64."""
    return torch.from_numpy(scores).double().softmax(-1).numpy()
