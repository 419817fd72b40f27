"""Snell, Swersky and Zemel, "Prototypical Networks for Few-shot Learning"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Tasks


class Proto(Learner):
    """A query's score for a class is minus its squared distance to the mean of that class's support features."""

    summary = "Each query takes the class whose mean support feature is nearest"
    settings: ClassVar[Mapping[str, Any]] = {"unbiased": False}
    fits_frozen = True

    def start(self, tasks: Tasks) -> Weights:
        return tasks.from_prototypes(self.own["unbiased"])

    def loss(self, tasks: Tasks) -> Tensor:
        return tasks.query_loss(self.start(tasks))
