"""Triantafillou et al., "Meta-Dataset: A Dataset of Datasets for Learning to Learn from Few Examples"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.learners.maml import Maml

if TYPE_CHECKING:
    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Tasks


class ProtoMaml(Maml):
    """The meta-gradient flows through the prototypes as well as through the inner steps."""

    summary = "MAML whose head starts from the prototypes"
    settings: ClassVar[Mapping[str, Any]] = {"unbiased": False}
    unsuited: ClassVar[Mapping[str, str]] = {}

    def start(self, tasks: Tasks) -> Weights:
        return tasks.from_prototypes(self.own["unbiased"])
