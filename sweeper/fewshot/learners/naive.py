"""Ordinary supervised training, the baseline of Hu et al., section 4.2."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.tasks import Tasks


class Naive(Learner):
    summary = "Train on support and query pooled; no adaptation"
    unsuited: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("nway", "classify"),
        "it never reads the support set, which alone says what the classes are. Use finetune or proto",
    )

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        by_family: dict[str, dict[str, Any]] = {
            "classical": {"model.train_words": True},
            "transformer": {"train.epochs": 5},
        }
        return by_family.get(config.model.family, {})

    def loss(self, tasks: Tasks) -> Tensor:
        return tasks.pooled_loss()
