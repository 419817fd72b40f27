"""What a learner says about itself, and the loop over tasks that all of them share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.episodes import Episodes

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Step, Tasks

Details = dict[str, Any]
Ranges = dict[str, dict[str, Any]]


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


class Learner:
    """Write `loss`; and `start`, `adapted` or `adapt` where testing differs from scoring with the model as it is."""

    summary: ClassVar[str] = ""
    """One line, for `sweeper list`."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Its own keys with their defaults: `{"noise": 0.1}` is set as `learner.noise`, and read as `self.own["noise"]`."""
    unsuited: ClassVar[Mapping[str, str]] = {}
    """Kinds of episode on which it has no meaning, each with the reason and a remedy."""
    inner_loop: ClassVar[bool] = False
    """Whether training gives each task weights of its own, and so reads `train.inner_lr` and `train.inner_steps`."""
    adapts: ClassVar[bool] = False
    """Whether testing takes gradient steps, and so reads `eval.lr`, `eval.steps` and `eval.optimizer`."""
    fits_frozen: ClassVar[bool] = False
    """Whether it runs on `model=frozen`, which has nothing to train."""
    copies: ClassVar[int] = 9
    """For the memory estimate: weights, gradients, Adam's moments, the best epoch and what a step holds."""

    def __init__(self, model: Any, config: Config) -> None:
        self.model, self.config, self.own = model, config, config.own

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        """Its values for the trainer's keys, where the user, the model and the preset set none."""
        return {}

    @classmethod
    def ranges(cls, config: Config) -> Ranges:
        """What `search=lr_steps` tries."""
        ends = {"transformer": (5e-6, 2e-4), "encoder": (1e-5, 1e-3)}.get(config.model.family, (1e-4, 1e-2))
        return {"train.lr": log_range(*ends)}

    @classmethod
    def selects_adapted(cls, config: Config) -> bool:
        """Whether it adapts, too, while validation chooses the epoch."""
        return cls.adapts

    @classmethod
    def trains_as(cls, config: Config) -> str:
        """The learner whose training this one's is. Cells then share it."""
        return config.learner

    def loss(self, tasks: Tasks) -> Tensor:
        """The training loss: a mean over the tasks."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, tasks)")

    def start(self, tasks: Tasks) -> Weights:
        """The weights before any step on the support set."""
        return tasks.weights()

    def adapted(self, tasks: Tasks, weights: Weights) -> list[str]:
        """Which of them those steps move."""
        return tasks.trainable(weights)

    def adapt(self, tasks: Tasks, how: AdaptConfig) -> Iterable[Weights]:
        """At test time: the weights before the first step and after each. The last ones score the queries."""
        weights = self.start(tasks)
        return tasks.tune(weights, self.adapted(tasks, weights), how.optimizer, how.lr, how.steps * self.adapts)

    def backward(self, episodes: Episodes) -> Tensor:
        """Add the gradient of a batch's mean loss to the model's, and return that loss."""
        from sweeper.fewshot import tasks

        return tasks.backward(self.model, episodes, self.loss, self.inner_loop)

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        """Scores `[E, Q, labels]` for a batch, leaving the model as it was."""
        return self._steps(episodes, how, every=False)[0].logits

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        """The same scores, and arrays for the report with the episodes along their first axis."""
        from sweeper.fewshot import tasks

        steps = self._steps(episodes, how, every=True)
        return steps[-1].logits, tasks.details(self.model.send(episodes.query_labels), steps)

    def at_once(self, how: AdaptConfig) -> int:
        """How many episodes `predict` should be given."""
        return how.tasks

    def _steps(self, episodes: Episodes, how: AdaptConfig, every: bool) -> list[Step]:
        from sweeper.fewshot import tasks

        apart = self.adapts and how.steps > 0 and how.adapt == "task"
        groups = tasks.grouped(self.model, episodes, apart, joined=self.adapts and how.adapt == "batch", testing=True)
        return tasks.scored(((group, self.adapt(group, how)) for group in groups), every)
