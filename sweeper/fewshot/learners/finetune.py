"""Supervised training, then gradient steps on each test task's support set: Hu et al., section 4.2."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.learners import base
from sweeper.fewshot.learners.naive import Naive


class Finetune(Naive):
    """The model is trained as a naive one, and takes gradient steps only at test time."""

    summary = "The naive model, adapted to each test task"
    unsuited: ClassVar[Mapping[str, str]] = {}
    adapts = True

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        if cls.selects_adapted(config):
            return super().defaults(config) | base.adapted_validation_defaults(config)
        return super().defaults(config)

    @classmethod
    def ranges(cls, config: Config) -> base.Ranges:
        if not kind_of(config.episode).has_training_classes:
            return base.adaptation_only_ranges()
        rates = base.log_range(*family_of(config).ranges.finetune_lr)
        return super().ranges(config) | {"eval.lr": rates, "eval.steps": base.whole_range(1, 10)}

    @classmethod
    def selects_adapted(cls, config: Config) -> bool:
        """Adapt in validation where there is no reference, since the model cannot answer without it there."""
        return not kind_of(config.episode).has_reference

    @classmethod
    def trains_as(cls, config: Config) -> str:
        return config.learner if cls.selects_adapted(config) else "naive"
