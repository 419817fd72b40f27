"""Naive training, fine-tuning, MAML, first-order MAML and ANIL, for any one-class model.

| learner  | trains on                                         | adapts at test time |
|----------|---------------------------------------------------|---------------------|
| naive    | support and query pooled                          | nothing             |
| finetune | support and query pooled                          | everything          |
| maml     | the query, after inner steps on the support       | everything          |
| fomaml   | the same, treating the inner gradient as constant | everything          |
| anil     | as MAML, with inner steps on the head alone       | the head            |
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.defaults import META_LEARNERS
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.learners.adaptation import Loss, adapt, sgd_step
from sweeper.fewshot.learners.base import Details, Learner, to_array
from sweeper.fewshot.models.base import WORDS, PairModel, Pairs, Scored, Weights


class OneClass(Learner):
    def __init__(self, model: PairModel, config: Config) -> None:
        self.model, self.config = model, config

    def _adapted(self, weights: Weights) -> list[str]:
        if self.config.learner == "anil":
            return [name for name in weights if name.startswith(self.model.last_layer)]
        return [
            name for name, w in weights.items() if w.requires_grad and (name != WORDS or self.model.table.requires_grad)
        ]

    def _loss(self, pairs: Pairs, labels: np.ndarray, scale: float) -> Loss:
        """The mean over candidates and tasks, times `scale`. Tasks with a copy of the weights each need the sum."""
        targets = self.model.send(labels)
        return lambda weights: self.model.loss(self.model.score(weights, pairs).logits, targets).mean() * scale

    def _groups(self, episodes: Episodes) -> Iterator[Episodes]:
        return episodes.batches(len(episodes) if self.model.batches_tasks else 1)

    def backward(self, episodes: Episodes) -> Tensor:
        losses = []
        for tasks in self._groups(episodes):  # one group's graph is freed before the next is built
            losses.append(self.loss(tasks) * (len(tasks) / len(episodes)))
            losses[-1].backward()
        return torch.stack(losses).detach().sum()

    def loss(self, tasks: Episodes) -> Tensor:
        """The training loss of tasks that the model can take together."""
        model, train = self.model, self.config.train
        if self.config.learner not in META_LEARNERS:
            rows, (pairs,) = model.read(tasks.reference, np.hstack([tasks.support, tasks.query]))
            return self._loss(pairs, np.hstack([tasks.support_labels, tasks.query_labels]), 1)(model.weights(rows))
        rows, (support, query) = model.read(tasks.reference, tasks.support, tasks.query)
        weights = model.weights(rows, len(tasks))
        names, inner = self._adapted(weights), self._loss(support, tasks.support_labels, len(tasks))
        for _ in range(train.inner_steps):
            weights = sgd_step(weights, names, inner, train.inner_lr, second_order=self.config.learner != "fomaml")
        return self._loss(query, tasks.query_labels, 1)(weights)

    def _steps(self, episodes: Episodes, how: AdaptConfig, every: bool) -> list[Scored]:
        """The queries' scores after the last adaptation step, or before the first and after every one."""
        model, pooled = self.model, how.adapt == "batch"
        steps = 0 if self.config.learner == "naive" else how.steps
        groups = []
        for tasks in [episodes] if pooled else self._groups(episodes):
            rows, (support, query) = model.read(tasks.reference, tasks.support, tasks.query)
            copies = 1 if pooled or not steps else len(tasks)
            start, inner = model.weights(rows, copies), self._loss(support, tasks.support_labels, copies)
            scored = []
            for step, weights in enumerate(adapt(start, self._adapted(start), inner, how.optimizer, how.lr, steps)):
                if every or step == steps:
                    with torch.no_grad():
                        scored.append(model.score(weights, query))
            groups.append(scored)
        return [Scored(*map(torch.cat, zip(*step))) for step in zip(*groups)]

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        return self._steps(episodes, how, every=False)[0].logits

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        steps, labels = self._steps(episodes, how, every=True), self.model.send(episodes.query_labels)
        details = {
            "loss": torch.stack([self.model.loss(step.logits, labels).mean(1) for step in steps], 1),
            "accuracy": torch.stack([(step.logits.argmax(-1) == labels).float().mean(1) for step in steps], 1),
            "features_init": steps[0].features,
            "features": steps[-1].features,
            "logits_init": steps[0].logits,
            "logits": steps[-1].logits,
        }
        return steps[-1].logits, {name: to_array(value) for name, value in details.items()}
