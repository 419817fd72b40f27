"""Khosla et al., "Supervised Contrastive Learning", on the few labelled examples of a task."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.learners import base
from sweeper.fewshot.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Tasks

MOST_TEXTS = 256
"""A step reads at most this many examples."""
LEAST_PER_CLASS = 4
"""A step reads at least this many examples of each of its classes, where they have so many."""


class Contrastive(Learner):
    """The encoder learns to draw each class's examples together. The head is then each class's mean direction."""

    summary = "Adapt the encoder with a supervised contrastive loss, then take each class's mean direction"
    settings: ClassVar[Mapping[str, Any]] = {"temperature": 0.1}
    unsuited: ClassVar[Mapping[str, str]] = {
        "one_class": "it needs examples of every class. Use episode.kind=classify or nway, with model=encoder"
    }
    adapts = True

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        if not config.own["temperature"] > 0:
            raise Refusal(f"learner.temperature={config.own['temperature']}: give a number above 0.")
        return {"eval.optimizer": "adam", "eval.lr": 1e-4, "eval.steps": 15}

    @classmethod
    def ranges(cls, config: Config) -> base.Ranges:
        ranges = base.adaptation_only_ranges() | {"learner.temperature": base.log_range(0.03, 0.3)}
        if kind_of(config.episode).has_training_classes:
            return super().ranges(config) | ranges
        return ranges

    @classmethod
    def selects_adapted(cls, config: Config) -> bool:
        return False

    def loss(self, tasks: Tasks) -> Tensor:
        """Return the contrastive loss of a training episode's support set and queries together."""
        episodes = tasks.episodes
        texts = np.hstack([episodes.support, episodes.query])
        labels = np.hstack([episodes.support_labels, episodes.query_labels])
        return self._contrast(tasks.features(tasks.body(), texts), labels)

    def adapt(self, tasks: Tasks, how: AdaptConfig) -> Iterator[Weights]:
        """Yield the weights after the last step alone, since fitting the head takes a pass over all examples."""
        from sweeper.fewshot import adaptation

        support, labels = tasks.episodes.support, tasks.episodes.support_labels
        rng = np.random.default_rng(0)

        def loss(weights: Weights) -> Tensor:
            batch = np.stack([_batch(*episode, rng) for episode in zip(support, labels)])
            features = tasks.features(weights, np.take_along_axis(support, batch, 1))
            return self._contrast(features, np.take_along_axis(labels, batch, 1))

        names = tasks.trainable(tasks.body())
        has_pairs = len(np.unique(labels[0])) < labels.shape[1]
        steps = how.steps if names and has_pairs else 0
        (adapted,) = deque(adaptation.adapt(tasks.body(), names, loss, how.optimizer, how.lr, steps), maxlen=1)
        yield tasks.from_mean_directions(adapted)

    def _contrast(self, features: Tensor, labels: Ints) -> Tensor:
        """Return the mean, over the texts `[T, N]`, of minus the log-probability of picking a text of the same class.

        A text picks among all others, by a softmax of their cosines. One that is alone in its class is only picked.
        """
        import torch
        from torch.nn import functional as F

        itself = np.eye(labels.shape[1], dtype=bool)
        same_class = (labels[:, :, None] == labels[:, None, :]) & ~itself
        partners = same_class.sum(2, keepdims=True)
        shares = same_class / np.maximum(partners, 1) / max(np.count_nonzero(partners), 1)
        with torch.autocast(self.model.device.type, enabled=False):
            directions = F.normalize(features, dim=-1)
            logits = (directions @ directions.mT / self.own["temperature"]).masked_fill(self.model.send(itself), -1e9)
            loss: Tensor = -(logits.log_softmax(-1) * self.model.send(shares.astype(np.float32))).sum()
        return loss


def _batch(texts: Ints, labels: Ints, rng: np.random.Generator) -> Ints:
    """Return the places of one step's examples: all, or a few each of as many classes as fit.

    The choice depends neither on the order of the examples nor on the numbering of the classes.
    """
    if len(texts) <= MOST_TEXTS:
        return np.arange(len(texts))
    by_class: dict[int, list[int]] = {}
    for place in rng.permutation(np.argsort(texts, kind="stable")).tolist():
        by_class.setdefault(int(labels[place]), []).append(place)
    each = max(LEAST_PER_CLASS, MOST_TEXTS // len(by_class))
    first = [place for places in by_class.values() for place in places[:each]]
    others = [place for places in by_class.values() for place in places[each:]]
    return np.array([*first, *rng.permutation(np.array(others, np.int64))][:MOST_TEXTS])
