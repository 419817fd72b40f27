"""A learner is handed `Tasks`: a few episodes as one model reads them, with the losses and gradient steps on them.

Shapes are written with T tasks, N texts in each, C classes and F features.
"""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import adaptation
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.episodes import Episodes, kind_of
from sweeper.fewshot.models.base import WORDS, Adaptable, Scored, Weights

HEAD_WEIGHT, HEAD_BIAS = HEAD = ("task.weight", "task.bias")
"""Each task may have a linear layer of its own, `[T, C, F]` and `[T, C]`, which then replaces the model's."""


class Examples(NamedTuple):
    """These are `[T, N]` texts as the model read them, and their labels."""

    inputs: Any
    labels: Tensor


class _Read(NamedTuple):
    """Reading the episodes gave these weights and examples."""

    weights: Weights
    support: Examples
    query: Examples


class Tasks:
    """Weights are dicts of tensors by name. No method changes the model, or the weights that it is given."""

    def __init__(self, model: Adaptable, episodes: Episodes, copies: int = 1, testing: bool = False) -> None:
        """`copies` is T where each task adapts weights of its own, and 1 where they share them."""
        self.model = model
        self.episodes = episodes
        self.copies = copies
        self.testing = testing
        self.ways = episodes.classes.shape[1]
        self.one_class = kind_of(model.config.episode).has_reference
        if self.one_class and not model.reads_pairs:
            self._support_texts, self._support_labels = episodes.support_with_reference()
        else:
            self._support_texts, self._support_labels = episodes.support, episodes.support_labels

    @functools.cached_property
    def _read(self) -> _Read:
        """Have the model read the support set and the queries, on first use."""
        model, episodes = self.model, self.episodes
        rows, (support, query) = model.read(episodes.reference, self._support_texts, episodes.query)
        return _Read(
            weights=model.weights(rows, self.copies),
            support=Examples(support, model.send(self._support_labels)),
            query=Examples(query, model.send(episodes.query_labels)),
        )

    @property
    def support(self) -> Examples:
        """Return the support set."""
        return self._read.support

    @property
    def query(self) -> Examples:
        """Return the queries."""
        return self._read.query

    def weights(self) -> Weights:
        """Return the model's own weights, with a head for each task if the model reads single texts and so has none.

        That head comes from the reference alone, or is all zeros, since an N-way episode's classes come in any order.
        """
        if self.model.reads_pairs:
            return self._read.weights
        count = len(self.episodes)
        if not self.one_class:
            return self._with_head(self.model.anchor.new_zeros(count, self.ways, self.model.width))
        with torch.set_grad_enabled(not self.testing):
            features = self._features(self.episodes.reference[:, None])
            return self._with_prototypes(features, np.ones((count, 1), np.int64), unbiased=False)

    def body(self) -> Weights:
        """Return the model's own weights, without a head for each task."""
        return self._read.weights

    def features(self, weights: Weights, texts: Ints) -> Tensor:
        """Return the features of any `[T, N]` texts under these weights, for a model that reads single texts."""
        _, (inputs,) = self.model.read(self.episodes.reference, texts)
        return self.model.score(weights, inputs).features

    @torch.no_grad()
    def from_mean_directions(self, body: Weights) -> Weights:
        """Return `body` under a head that scores by the cosine to each class's mean direction, for testing.

        Unlike a distance, the cosine does not favour the classes with more examples, whose means are shorter.
        """
        features = self.features(body, self._support_texts)
        members = self.model.send(self._support_labels[:, None] == np.arange(self.ways)[:, None])
        with _full_precision(features):
            directions = F.normalize(members.to(features.dtype) @ F.normalize(features, dim=-1), dim=-1)
            # The features have a length of about 1 / √temperature, so the scores are cosines over the temperature.
            weight = directions * self.model.config.model.temperature**-0.5 / self.model.head_gain
        return body | {HEAD_WEIGHT: weight, HEAD_BIAS: weight.new_zeros(weight.shape[:2])}

    def from_prototypes(self, unbiased: bool = False) -> Weights:
        """Return the model's weights under a head that scores by the squared distance to each class's mean feature.

        A mean of n examples lies farther from every query, by their variance over n, so the class with more examples
        wins too often. `unbiased` takes that term off, which changes nothing where the classes are equally large.
        """
        body, support = self._read.weights, self.support
        with torch.set_grad_enabled(not self.testing):
            features = self.model.score(body, support.inputs).features
            return self._with_prototypes(features, self._support_labels, unbiased)

    def _with_prototypes(self, features: Tensor, labels: Ints, unbiased: bool) -> Weights:
        """Return the model's weights under the prototype head of these examples."""
        features, membership = self._with_stand_ins(features, labels[:, None] == np.arange(self.ways)[:, None])
        with _full_precision(features):
            features = features.to(self.model.anchor.dtype)
            members = self.model.send(membership).to(features.dtype)  # [T, C, N]
            counts = members.sum(2)
            means = members @ features / counts[..., None]
            # The head is 2c and −‖c‖², less what all classes share: features may differ only in their last digits.
            centre = means.mean(1, keepdim=True)
            offsets = means - centre
            bias = -(offsets * (offsets + 2 * centre)).sum(-1)
            if unbiased:
                scatter = ((features - members.mT @ means).square().sum(-1) * members.sum(1)).sum(1)
                variance = scatter / (counts.sum(1) - self.ways).clamp_min(1)
                bias = bias + variance[:, None] / counts
            return self._with_head(2 * offsets, bias)

    def _with_stand_ins(self, features: Tensor, membership: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Add examples where a one-class support set lacks a class: the reference, or training texts as negatives."""
        lacking = ~membership.any(2)  # [T, C]
        for label in np.flatnonzero(lacking.any(0)):
            if label == 1:
                texts = self.episodes.reference[:, None]
            else:
                texts = np.tile(self.model.background, (len(self.episodes), 1))
            stands_in = lacking & (np.arange(self.ways) == label)
            membership = np.concatenate([membership, stands_in[..., None].repeat(texts.shape[1], 2)], 2)
            features = torch.cat([features, self._features(texts)], 1)
        return features, membership

    def _features(self, texts: Ints) -> Tensor:
        """Return the features of `[T, N]` further texts under the model's own weights."""
        rows, (inputs,) = self.model.read(self.episodes.reference, texts)
        return self.model.score(self.model.weights(rows), inputs).features

    def _with_head(self, weight: Tensor, bias: Tensor | None = None) -> Weights:
        """Return the model's weights, and this head for each task."""
        if bias is None:
            bias = weight.new_zeros(weight.shape[:2])
        # The head may depend on the model's weights. An inner step must not follow that path, so it moves aliases.
        with torch.enable_grad():
            weights = {name: w.view_as(w) for name, w in self._read.weights.items()}
        weights[HEAD_WEIGHT] = (weight / self.model.head_gain).requires_grad_()
        weights[HEAD_BIAS] = (bias / self.model.head_gain).requires_grad_()
        return weights

    def trainable(self, weights: Weights) -> list[str]:
        """Return the names of the weights that may change."""
        return [name for name, w in weights.items() if w.requires_grad and (name != WORDS or self.model.trains_words)]

    def head(self, weights: Weights) -> list[str]:
        """Return the names of the last layer's weights."""
        if HEAD_WEIGHT in weights:
            return list(HEAD)
        return [name for name in weights if name.startswith(self.model.last_layer)]

    def score(self, weights: Weights, examples: Examples) -> Scored:
        """Return the logits `[T, N, C]`, and the features `[T, N, F]` that gave them."""
        scored = self.model.score({name: w for name, w in weights.items() if name not in HEAD}, examples.inputs)
        if HEAD_WEIGHT in weights:
            return Scored(self._head_logits(weights, scored.features), scored.features)
        return scored

    def _head_logits(self, weights: Weights, features: Tensor) -> Tensor:
        """Apply each task's own head."""
        weight, bias = weights[HEAD_WEIGHT], weights[HEAD_BIAS]
        with _full_precision(features):
            return torch.baddbmm(bias[:, None], features.to(weight.dtype), weight.mT) * self.model.head_gain

    def losses(self, weights: Weights, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each text's loss, `[T, N]`: the model's own loss on its own head, or cross-entropy on a task's."""
        if HEAD_WEIGHT in weights:
            return F.cross_entropy(logits.mT, labels, reduction="none")
        return self.model.loss(logits, labels)

    def _mean_loss(self, weights: Weights, examples: Examples) -> Tensor:
        """Return the mean loss of these examples."""
        return self.losses(weights, self.score(weights, examples).logits, examples.labels).mean()

    def query_loss(self, weights: Weights) -> Tensor:
        """Return the mean loss of the queries."""
        return self._mean_loss(weights, self.query)

    def support_loss(self, weights: Weights) -> Tensor:
        """Return the support set's loss, summed over the copies so that each gets its own task's mean gradient."""
        return self._mean_loss(weights, self.support) * self.copies

    def pooled_loss(self) -> Tensor:
        """Return the loss of support and queries together, without adapting. N-way, each training class has a row."""
        model, episodes = self.model, self.episodes
        rows, (inputs,) = model.read(episodes.reference, np.hstack([episodes.support, episodes.query]))
        if model.reads_pairs:
            weights = model.weights(rows)
        elif self.one_class:
            weights = self.weights()
        else:
            weights = self._with_head(model.head_gain * F.embedding(model.send(episodes.classes), model.class_rows))
        labels = model.send(np.hstack([episodes.support_labels, episodes.query_labels]))
        return self._mean_loss(weights, Examples(inputs, labels))

    def _inner_loss(self, weights: Weights, names: list[str]) -> adaptation.Loss:
        """Return the support set's loss as a function. Where only a task's head moves, features are computed once."""
        if not set(names) <= set(HEAD):
            return self.support_loss
        with torch.set_grad_enabled(not self.testing):
            features = self.score(weights, self.support).features

        def head_loss(moved: Weights) -> Tensor:
            return self.losses(moved, self._head_logits(moved, features), self.support.labels).mean() * self.copies

        return head_loss

    def descend(self, weights: Weights, names: list[str], lr: float, steps: int, second_order: bool = True) -> Weights:
        """Return the weights after SGD steps on the support set, as a differentiable function of those before."""
        loss = self._inner_loss(weights, names)
        for _ in range(steps):
            weights = adaptation.sgd_step(weights, names, loss, lr, second_order)
        return weights

    def tune(self, weights: Weights, names: list[str], optimizer: str, lr: float, steps: int) -> Iterator[Weights]:
        """Yield the weights before the first test-time step on the support set, and after each."""
        loss = self._inner_loss(weights, names) if steps else self.support_loss
        return adaptation.adapt(weights, names, loss, optimizer, lr, steps)


def _full_precision(features: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off: distances are small differences of large numbers, which bf16 would lose."""
    return torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False)
