"""What a learner is handed: a few episodes, read by one model, with the losses and gradient steps on them."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import adaptation
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models.base import WORDS, Adaptable, Scored, Weights, to_array

HEAD = ("task.weight", "task.bias")
"""A linear layer that each task has for itself, `[T, classes, F]` and `[T, classes]`. It replaces the model's."""


class Examples(NamedTuple):
    inputs: Any
    """`[T, N]` texts, as the model read them."""
    labels: Tensor


class Tasks:
    """T episodes. Weights are dicts of tensors by name, and no method changes the model or the weights it is given."""

    def __init__(self, model: Adaptable, episodes: Episodes, copies: int = 1, testing: bool = False) -> None:
        """`copies` is T where each task adapts weights of its own, and 1 where they share them."""
        self.model, self.episodes, self.copies, self.testing = model, episodes, copies, testing
        self.ways = episodes.classes.shape[1]
        self.one_class = model.config.episode.kind == "one_class"
        self._texts, self._labels = episodes.support, episodes.support_labels
        if self.one_class and not model.reads_pairs:
            self._texts, self._labels = episodes.support_with_reference()

    @functools.cached_property
    def _read(self) -> tuple[Weights, Examples, Examples]:
        model, episodes = self.model, self.episodes
        rows, (support, query) = model.read(episodes.reference, self._texts, episodes.query)
        return (
            model.weights(rows, self.copies),
            Examples(support, model.send(self._labels)),
            Examples(query, model.send(episodes.query_labels)),
        )

    @property
    def support(self) -> Examples:
        return self._read[1]

    @property
    def query(self) -> Examples:
        return self._read[2]

    def weights(self) -> Weights:
        """The model's own. One that reads single texts has no head, and gets one here: from the reference alone, or
        of zeros, since the classes of an N-way episode come in any order."""
        body = self._read[0]
        if self.model.reads_pairs:
            return body
        if self.one_class:
            return self._with_means(self.episodes.reference[:, None], np.ones((len(self.episodes), 1), np.int64))
        return self._with_head(self.model.anchor.new_zeros(len(self.episodes), self.ways, self.model.width))

    def from_prototypes(self, unbiased: bool = False) -> Weights:
        """The model's weights under a head that scores by the squared distance to each class's mean feature.

        A mean of n examples lies farther from every query, by their variance over n, so the class with more examples
        wins too often. `unbiased` takes that term off, which changes nothing where the classes are equally large.
        """
        return self._with_means(self._texts, self._labels, self.support.inputs, unbiased)

    def _with_means(self, texts: Ints, labels: Ints, inputs: Any = None, unbiased: bool = False) -> Weights:
        """Where a one-class support set lacks a class, the reference stands in for the positives, and a few training
        texts for the negatives."""
        body, members = self._read[0], labels[:, None] == np.arange(self.ways)[:, None]
        with torch.set_grad_enabled(not self.testing):
            features = self._features(texts) if inputs is None else self.model.score(body, inputs).features
            for label in np.flatnonzero(~members.any(2).all(0)):
                extra = self.episodes.reference[:, None] if label else np.tile(self.model.background, (len(texts), 1))
                standing = ~members.any(2) & (np.arange(self.ways) == label)
                members = np.concatenate([members, standing[..., None].repeat(extra.shape[1], 2)], 2)
                features = torch.cat([features, self._features(extra)], 1)
            with _full_precision(features):
                features = features.to(self.model.anchor.dtype)
                counted = self.model.send(members).to(features.dtype)
                counts = counted.sum(2)
                means = counted @ features / counts[..., None]
                # 2c and −‖c‖², less what all classes share: features may differ only in their last few digits.
                centre = means.mean(1, keepdim=True)
                offsets = means - centre
                bias = -(offsets * (offsets + 2 * centre)).sum(-1)
                if unbiased:
                    scatter = ((features - counted.mT @ means).square().sum(-1) * counted.sum(1)).sum(1)
                    bias = bias + (scatter / (counts.sum(1) - self.ways).clamp_min(1))[:, None] / counts
                return self._with_head(2 * offsets, bias)

    def _features(self, texts: Ints) -> Tensor:
        rows, (inputs,) = self.model.read(self.episodes.reference, texts)
        return self.model.score(self.model.weights(rows), inputs).features

    def _with_head(self, weight: Tensor, bias: Tensor | None = None) -> Weights:
        bias = weight.new_zeros(weight.shape[:2]) if bias is None else bias
        head = [part / self.model.head_gain for part in (weight, bias)]
        # The head may depend on the model's weights. An inner step must not follow that path, so it moves aliases.
        with torch.enable_grad():
            body = {name: w.view_as(w) for name, w in self._read[0].items()}
        return body | {name: part if part.requires_grad else part.requires_grad_() for name, part in zip(HEAD, head)}

    def trainable(self, weights: Weights) -> list[str]:
        return [name for name, w in weights.items() if w.requires_grad and (name != WORDS or self.model.trains_words)]

    def head(self, weights: Weights) -> list[str]:
        """The names of the last layer's weights."""
        return (
            list(HEAD) if HEAD[0] in weights else [name for name in weights if name.startswith(self.model.last_layer)]
        )

    def score(self, weights: Weights, examples: Examples) -> Scored:
        """Logits `[T, N, classes]`, and the features `[T, N, F]` that gave them."""
        scored = self.model.score({name: w for name, w in weights.items() if name not in HEAD}, examples.inputs)
        return Scored(self._logits(weights, scored.features), scored.features) if HEAD[0] in weights else scored

    def _logits(self, weights: Weights, features: Tensor) -> Tensor:
        weight, bias = (weights[name] for name in HEAD)
        with _full_precision(features):
            return torch.baddbmm(bias[:, None], features.to(weight.dtype), weight.mT) * self.model.head_gain

    def losses(self, weights: Weights, logits: Tensor, labels: Tensor) -> Tensor:
        """`[T, N]`: the model's own loss on its own head, and cross-entropy on a task's."""
        if HEAD[0] in weights:
            return F.cross_entropy(logits.mT, labels, reduction="none")
        return self.model.loss(logits, labels)

    def _loss(self, weights: Weights, examples: Examples) -> Tensor:
        return self.losses(weights, self.score(weights, examples).logits, examples.labels).mean()

    def query_loss(self, weights: Weights) -> Tensor:
        return self._loss(weights, self.query)

    def support_loss(self, weights: Weights) -> Tensor:
        """Summed over the copies of the weights, so that each copy's gradient is that of its own task's mean loss."""
        return self._loss(weights, self.support) * self.copies

    def pooled_loss(self) -> Tensor:
        """On support and query together, with no adaptation. N-way, each training class has a row of the head."""
        model, episodes = self.model, self.episodes
        rows, (inputs,) = model.read(episodes.reference, np.hstack([episodes.support, episodes.query]))
        if model.reads_pairs:
            weights = model.weights(rows)
        elif self.one_class:
            weights = self.weights()
        else:
            weights = self._with_head(model.head_gain * F.embedding(model.send(episodes.classes), model.class_rows))
        labels = model.send(np.hstack([episodes.support_labels, episodes.query_labels]))
        return self._loss(weights, Examples(inputs, labels))

    def _inner_loss(self, weights: Weights, names: list[str]) -> adaptation.Loss:
        if not set(names) <= set(HEAD):
            return self.support_loss
        with torch.set_grad_enabled(not self.testing):  # steps on a task's head leave the features as they are
            features = self.score(weights, self.support).features
        return lambda moved: self.losses(moved, self._logits(moved, features), self.support.labels).mean() * self.copies

    def descend(self, weights: Weights, names: list[str], lr: float, steps: int, second_order: bool = True) -> Weights:
        """In training: the weights after SGD steps on the support set, as a differentiable function of those before."""
        loss = self._inner_loss(weights, names)
        for _ in range(steps):
            weights = adaptation.sgd_step(weights, names, loss, lr, second_order)
        return weights

    def tune(self, weights: Weights, names: list[str], optimizer: str, lr: float, steps: int) -> Iterator[Weights]:
        """In testing: the weights before the first step on the support set, and after each."""
        loss = self._inner_loss(weights, names) if steps else self.support_loss
        return adaptation.adapt(weights, names, loss, optimizer, lr, steps)


def _full_precision(features: Tensor) -> Any:
    """Distances are small differences of large numbers, which bf16 would lose."""
    return torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False)


def grouped(
    model: Adaptable, episodes: Episodes, apart: bool, joined: bool = False, testing: bool = False
) -> Iterator[Tasks]:
    """A batch, in groups that the model can take. Tasks get weights of their own if `apart`; one set if `joined`."""
    together = joined or model.batches_tasks or not (apart or model.reads_pairs)
    for group in episodes.batches(len(episodes) if together else 1):
        yield Tasks(model, group, len(group) if apart else 1, testing)


def backward(model: Adaptable, episodes: Episodes, loss: Callable[[Tasks], Tensor], apart: bool) -> Tensor:
    losses = []
    for tasks in grouped(model, episodes, apart):  # one group's graph is freed before the next is built
        losses.append(loss(tasks) * (len(tasks.episodes) / len(episodes)))
        losses[-1].backward()
    return torch.stack(losses).detach().sum()


class Step(NamedTuple):
    """The queries at one step of adaptation."""

    logits: Tensor
    features: Tensor
    losses: Tensor


def scored(groups: Iterable[tuple[Tasks, Iterable[Weights]]], every: bool) -> list[Step]:
    """The queries under each group's last weights, or under every one of them."""
    found = []
    for tasks, weights_by_step in groups:
        steps = []
        for weights in weights_by_step if every else collections.deque(weights_by_step, maxlen=1):
            with torch.no_grad():
                logits, features = tasks.score(weights, tasks.query)
                steps.append(Step(logits, features, tasks.losses(weights, logits, tasks.query.labels)))
        found.append(steps)
    return [Step(*map(torch.cat, zip(*step))) for step in zip(*found)]


def details(labels: Tensor, steps: list[Step]) -> dict[str, np.ndarray]:
    found = {
        "loss": torch.stack([step.losses.mean(1) for step in steps], 1),
        "accuracy": torch.stack([(step.logits.argmax(-1) == labels).float().mean(1) for step in steps], 1),
        "features_init": steps[0].features,
        "features": steps[-1].features,
        "logits_init": steps[0].logits,
        "logits": steps[-1].logits,
    }
    return {name: to_array(value) for name, value in found.items()}
