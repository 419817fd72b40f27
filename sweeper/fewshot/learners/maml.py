"""Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.learners import base
from sweeper.fewshot.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.tasks import Tasks


class Maml(Learner):
    """MAML minimises the queries' loss after gradient steps on the support set, differentiating through those steps."""

    summary = "Second-order MAML"
    unsuited: ClassVar[Mapping[str, str]] = {
        "classify": "with no other classes to meta-train on, it would be fine-tuning. Use finetune or protomaml"
    }
    inner_loop = True
    adapts = True
    second_order: ClassVar[bool] = True
    copies = 13

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        if not kind_of(config.episode).has_training_classes:
            return {}
        defaults: dict[str, Any] = {"eval.steps": max(config.eval.steps, config.train.inner_steps)}
        if family_of(config).tests_with_inner_lr:
            defaults["eval.lr"] = config.train.inner_lr
        return defaults | base.adapted_validation_defaults(config)

    @classmethod
    def ranges(cls, config: Config) -> base.Ranges:
        if not kind_of(config.episode).has_training_classes:
            return base.adaptation_only_ranges()
        family = family_of(config)
        ends = family.ranges
        ranges = super().ranges(config) | {
            "train.inner_lr": base.log_range(*ends.inner_lr),
            "train.inner_steps": base.whole_range(*ends.inner_steps),
        }
        if not family.tests_with_inner_lr:  # testing has a rate of its own, which fine-tuning gets to tune too
            ranges["eval.lr"] = base.log_range(*ends.finetune_lr)
        return ranges

    def loss(self, tasks: Tasks) -> Tensor:
        train = self.config.train
        weights = self.start(tasks)
        names = self.adapted(tasks, weights)
        adapted = tasks.descend(weights, names, train.inner_lr, train.inner_steps, self.second_order)
        return tasks.query_loss(adapted)
