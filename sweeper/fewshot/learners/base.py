"""A learner states its settings, defaults and search ranges, and shares this loop over tasks with the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sweeper.fewshot.config import AdaptConfig, Config
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.families import family_of

if TYPE_CHECKING:
    from torch import Tensor

    from sweeper.fewshot.batches import Step
    from sweeper.fewshot.models.base import Weights
    from sweeper.fewshot.tasks import Tasks

Details = dict[str, Any]
Ranges = dict[str, dict[str, Any]]


def log_range(low: float, high: float) -> dict[str, Any]:
    """Return a search range on a logarithmic scale."""
    return {"low": low, "high": high, "log": True}


def whole_range(low: int, high: int) -> dict[str, Any]:
    """Return a search range of whole numbers."""
    return {"low": low, "high": high}


def adaptation_only_ranges() -> Ranges:
    """Return what is worth searching where nothing is trained beforehand, and a model only adapts to the examples."""
    return {"eval.lr": log_range(1e-5, 1e-3), "eval.steps": whole_range(5, 60)}


def adapted_validation_defaults(config: Config) -> dict[str, Any]:
    """Return the defaults that keep validation short for a family of models that is slow to adapt."""
    most_tasks = family_of(config).most_adapted_val_tasks
    if most_tasks is None:
        return {}
    return {"select.batches": max(1, most_tasks // config.eval.tasks)}


class Learner:
    """A subclass writes `loss`, and also `start`, `adapted` or `adapt` if the model changes at test time."""

    summary: ClassVar[str] = ""
    """`sweeper list` shows this line."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """These are its own keys and defaults: `{"noise": 0.1}` is set as `learner.noise`, read as `self.own["noise"]`."""
    unsuited: ClassVar[Mapping[str, str]] = {}
    """It has no meaning on these kinds of episode. Each has the reason and a remedy."""
    inner_loop: ClassVar[bool] = False
    """Training gives each task weights of its own, and so reads `train.inner_lr` and `train.inner_steps`."""
    adapts: ClassVar[bool] = False
    """Testing takes gradient steps, and so reads `eval.lr`, `eval.steps` and `eval.optimizer`."""
    fits_frozen: ClassVar[bool] = False
    """It runs on `model=frozen`, which has nothing to train."""
    copies: ClassVar[int] = 9
    """Training holds this many copies of the weights: gradients, Adam's moments, the best epoch and a step's own."""

    def __init__(self, model: Any, config: Config) -> None:
        self.model = model
        self.config = config
        self.own = config.own

    @classmethod
    def defaults(cls, config: Config) -> dict[str, Any]:
        """Return its values for the trainer's keys, which hold where the user, the model and the preset set none."""
        return {}

    @classmethod
    def ranges(cls, config: Config) -> Ranges:
        """Return the ranges that `search=lr_steps` tries."""
        return {"train.lr": log_range(*family_of(config).ranges.lr)}

    @classmethod
    def selects_adapted(cls, config: Config) -> bool:
        """Return whether it also adapts while validation chooses the epoch."""
        return cls.adapts

    @classmethod
    def trains_as(cls, config: Config) -> str:
        """Return the name of the learner that trains exactly as this one does, so that cells can share a training."""
        return config.learner

    def loss(self, tasks: Tasks) -> Tensor:
        """Return the training loss, as a mean over the tasks."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, tasks)")

    def start(self, tasks: Tasks) -> Weights:
        """Return the weights before any step on the support set."""
        return tasks.weights()

    def adapted(self, tasks: Tasks, weights: Weights) -> list[str]:
        """Return the names of the weights that steps on the support set move."""
        return tasks.trainable(weights)

    def adapt(self, tasks: Tasks, how: AdaptConfig) -> Iterable[Weights]:
        """Yield the weights before the first test-time step and after each. The last ones score the queries."""
        weights = self.start(tasks)
        steps = how.steps if self.adapts else 0
        return tasks.tune(weights, self.adapted(tasks, weights), how.optimizer, how.lr, steps)

    def backward(self, episodes: Episodes) -> Tensor:
        """Add the gradient of a batch's mean loss to the model's, and return that loss."""
        from sweeper.fewshot import batches

        return batches.backward(self.model, episodes, self.loss, own_weights=self.inner_loop)

    def predict(self, episodes: Episodes, how: AdaptConfig) -> Tensor:
        """Return the scores `[E, Q, labels]` of a batch, leaving the model as it was."""
        return self._steps(episodes, how, every_step=False)[0].logits

    def inspect(self, episodes: Episodes, how: AdaptConfig) -> tuple[Tensor, Details]:
        """Return what `predict` does, and arrays for the report with the episodes along their first axis."""
        from sweeper.fewshot import batches

        steps = self._steps(episodes, how, every_step=True)
        return steps[-1].logits, batches.details(self.model.send(episodes.query_labels), steps)

    def at_once(self, how: AdaptConfig) -> int:
        """Return how many episodes `predict` should be given."""
        return how.tasks

    def _steps(self, episodes: Episodes, how: AdaptConfig, every_step: bool) -> list[Step]:
        """Adapt to a batch, and score its queries after the last step, or before the first and after each."""
        from sweeper.fewshot import batches

        own_weights = self.adapts and how.steps > 0 and how.adapt == "task"
        pooled_support = self.adapts and how.adapt == "batch"
        groups = batches.grouped(self.model, episodes, own_weights, pooled_support, testing=True)
        return batches.scored(((tasks, self.adapt(tasks, how)) for tasks in groups), every_step)
