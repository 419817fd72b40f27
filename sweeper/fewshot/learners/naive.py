"""Ordinary supervised training is the baseline of Hu et al., section 4.2."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.families import family_of
from sweeper.fewshot.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.tasks import Tasks


class Naive(Learner):
    """The support set is only more training data, and is ignored at test time."""

    summary = "Train on support and query pooled; no adaptation"
    unsuited: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("nway", "classify"),
        "it never reads the support set, which alone says what the classes are. Use finetune or proto",
    )

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        return dict(family_of(config).supervised_defaults)

    def loss(self, tasks: Tasks) -> Tensor:
        return tasks.pooled_loss()
