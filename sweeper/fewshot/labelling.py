"""Scoring new texts against a user's labelled examples, with any kind of model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.models.matching import MatchingNetwork
from sweeper.fewshot.trainer import Trainer

REFERENCES = 3  # a one-class model's score for a class is averaged over this many of its examples as the reference
TEXTS_AT_ONCE = 256


def probabilities(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """`[queries, classes]`, given each class's examples."""
    if not len(query):
        return np.zeros((0, len(members)))
    trainer.model.expect(np.concatenate([*members, query]))
    one_by_one = trainer.config.episode.kind == "one_class" and not isinstance(trainer.model, Baseline)
    return (_one_against_rest if one_by_one else _jointly)(trainer, members, query)


def _episode(ways: int, reference: int, support: Ints, labels: Ints, query: Ints) -> Episodes:
    return Episodes(
        np.arange(ways)[None], np.array([reference]), support[None], labels[None], query[None], 0 * query[None]
    )


def _softmax(scores: np.ndarray) -> np.ndarray:
    return torch.from_numpy(scores).double().softmax(-1).numpy()


def _jointly(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """`[queries, classes]`, from one episode that holds every class."""
    support, labels = np.concatenate(members), np.repeat(np.arange(len(members)), [len(found) for found in members])
    if isinstance(model := trainer.model, Baseline):
        lone = len(members) == 1  # then it is weighed against the background
        scores = model.classify(support, labels + lone, query, len(members) + lone)
        return _softmax(10 * scores)[:, int(lone) :]  # cosines are close together; the factor only spreads them
    if not isinstance(model, MatchingNetwork):  # it adapts once, and takes the queries in batches of its own
        return _softmax(trainer.scores(_episode(len(members), 0, support, labels, query), trainer.config.eval)[0][0])
    parts = np.array_split(query, -(len(query) // -TEXTS_AT_ONCE))
    order = np.random.default_rng(0).permutation(len(support))
    episodes = [_episode(len(members), 0, support[order], labels[order], part) for part in parts]
    scores = np.vstack([trainer.scores(episode, trainer.config.eval)[0][0] for episode in episodes])
    return _softmax(scores - np.log(np.bincount(labels)))  # attention is summed by class, which favours large ones


def _one_against_rest(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """Each class gets balanced tasks of its own, as in training; a class's score is its mean probability."""
    rng, how = np.random.default_rng(0), trainer.config.eval
    most = max(1, trainer.config.episode.support)
    scores = np.zeros((len(query), len(members)))
    for index, own_texts in enumerate(members):
        others = np.setdiff1d(np.concatenate(members), own_texts)
        references = rng.permutation(own_texts)[:REFERENCES]
        for reference in references:
            positives = rng.permutation(own_texts[own_texts != reference] if len(own_texts) > 1 else own_texts)[:most]
            negatives = rng.permutation(others)[:most]
            count = max(len(positives), len(negatives))
            support = np.concatenate([np.resize(side, count * bool(len(side))) for side in (positives, negatives)])
            labels = (np.arange(len(support)) < count).astype(np.int64)
            adapting = how if len(negatives) else replace(how, steps=0)
            for start in range(0, len(query), TEXTS_AT_ONCE):
                episode = _episode(2, reference, support, labels, query[start : start + TEXTS_AT_ONCE])
                scores[start : start + TEXTS_AT_ONCE, index] += _softmax(trainer.scores(episode, adapting)[0][0])[
                    :, 1
                ] / len(references)
    return scores / np.maximum(scores.sum(1, keepdims=True), 1e-300) if len(members) > 1 else scores
