"""Raghu, Raghu, Bengio and Vinyals, "Rapid Learning or Feature Reuse?": MAML with almost no inner loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from sweeper.fewshot.learners.maml import Maml

if TYPE_CHECKING:
    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Tasks


class Anil(Maml):
    """The inner loop moves only the last layer; the outer loop trains everything."""

    summary = "MAML that adapts the head alone"
    unsuited: ClassVar[Mapping[str, str]] = {}
    copies = 9

    def adapted(self, tasks: Tasks, weights: Weights) -> list[str]:
        return tasks.head(weights)
