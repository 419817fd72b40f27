"""Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.learners.base import Learner, Ranges, log_range

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.tasks import Tasks


class Maml(Learner):
    """Minimises the query's loss after gradient steps on the support set, differentiating through those steps."""

    summary = "Second-order MAML"
    unsuited: ClassVar[Mapping[str, str]] = {
        "classify": "with no other classes to meta-train on, it would be fine-tuning. Use finetune or protomaml"
    }
    inner_loop = adapts = True
    second_order: ClassVar[bool] = True
    copies = 13

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        if config.episode.kind == "classify":
            return {}
        values: dict[str, Any] = {"eval.steps": max(config.eval.steps, config.train.inner_steps)}
        if config.model.family != "transformer":  # Hu et al. test with the inner loop's optimiser and rate
            values["eval.lr"] = config.train.inner_lr
        if config.model.family == "encoder":
            values["select.batches"] = max(1, 200 // config.eval.tasks)
        return values

    @classmethod
    def ranges(cls, config: Config) -> Ranges:
        if config.episode.kind == "classify":
            return {"eval.lr": log_range(1e-5, 1e-3), "eval.steps": {"low": 5, "high": 60}}
        by_family = {"transformer": (1e-4, 2e-2, 3), "encoder": (1e-3, 1e-1, 3)}
        low, high, steps = by_family.get(config.model.family, (1e-2, 1.0, 5))
        inner = {"train.inner_lr": log_range(low, high), "train.inner_steps": {"low": 1, "high": steps}}
        return super().ranges(config) | inner

    def loss(self, tasks: Tasks) -> Tensor:
        weights, train = self.start(tasks), self.config.train
        names = self.adapted(tasks, weights)
        return tasks.query_loss(tasks.descend(weights, names, train.inner_lr, train.inner_steps, self.second_order))
