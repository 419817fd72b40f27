"""Supervised training, then gradient steps on each test task's support set: Hu et al., section 4.2."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sweeper.fewshot.config import Config
from sweeper.fewshot.learners.base import Ranges, log_range
from sweeper.fewshot.learners.naive import Naive


class Finetune(Naive):
    summary = "The naive model, adapted to each test task"
    unsuited: ClassVar[Mapping[str, str]] = {}
    adapts = True

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        slow = config.model.family == "encoder" and cls.selects_adapted(config)
        return super().defaults(config) | ({"select.batches": max(1, 200 // config.eval.tasks)} if slow else {})

    @classmethod
    def ranges(cls, config: Config) -> Ranges:
        if config.episode.kind == "classify":
            return {"eval.lr": log_range(1e-5, 1e-3), "eval.steps": {"low": 5, "high": 60}}
        ends = {"transformer": (5e-6, 2e-4), "encoder": (1e-3, 1e-1)}.get(config.model.family, (1e-2, 1.0))
        return super().ranges(config) | {"eval.lr": log_range(*ends), "eval.steps": {"low": 1, "high": 10}}

    @classmethod
    def selects_adapted(cls, config: Config) -> bool:
        """Only a one-class model can answer before it has adapted."""
        return config.episode.kind != "one_class"

    @classmethod
    def trains_as(cls, config: Config) -> str:
        return config.learner if cls.selects_adapted(config) else "naive"
