"""The base class of the searches that tune one cell."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.config.spec import Dimension
from sweeper.plan.space import StudyPlan
from sweeper.records import TrialResult, TrialSpec
from sweeper.search import distributions
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observation, new_study

if TYPE_CHECKING:
    import optuna

Values = dict[str, Any]
"""These are the values that a search gives to the parameters that it tunes."""


class Study(ABC):
    """The search that tunes one cell. What it suggests never depends on the order in which its trials end.

    For each trial that `new_trials` yields, the schedule calls `prepare`, then `stored_result`, and runs the trial if
    no result is known. The result goes through `review` to `tell`.

    Attributes:
        values: The values of each trial that was suggested, by its number. Numbers count from 0.
        observed: The outcome of each trial that has ended, by its number.
        spare_checkpoints: The keys of paused trials that will not go on, until the schedule collects them.
    """

    def __init__(self, plan: StudyPlan, ledger: Ledger) -> None:
        self.plan = plan
        self.search = plan.search
        self.ledger = ledger
        self.values: dict[int, Values] = {}
        self.observed: dict[int, Observation] = {}
        self.spare_checkpoints: list[str] = []

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Return whether the study's last trial has ended."""

    @property
    @abstractmethod
    def expected(self) -> int:
        """Return how many trials the study will have in all, as far as is known."""

    @abstractmethod
    def new_trials(self) -> Iterator[int]:
        """Suggest every trial that can be suggested now: put its values into `values`, and yield its number."""

    @abstractmethod
    def prepare(self, spec: TrialSpec) -> None:
        """Set on `spec` when the trial is to be pruned or paused."""

    def stored_result(self, spec: TrialSpec) -> TrialResult | None:
        """Return the trial's result if the study keeps one itself, apart from the ledger's records of trials."""
        return None

    def review(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Return the result as it would be had this study run the trial. It may have come from another sweep."""
        return result

    @abstractmethod
    def tell(self, number: int, result: TrialResult) -> Sequence["Study"]:
        """Take a trial's result, and return the studies that may now have new trials."""

    def spent(self, number: int, result: TrialResult) -> float | None:
        """Return what a trial cost in full trainings, or None if the study does not count in those."""
        return None

    def best_values(self) -> Values | None:
        """Return the values of the best completed trial, the earliest among equals, or None if none has completed."""
        scores = {number: one.value for number, one in self.observed.items() if one.value is not None}
        if not scores:
            return None
        ranked = self.plan.direction.ranked(sorted(scores), lambda number: scores[number])
        return self.values[ranked[0]]

    def frozen(self, number: int, observation: Observation | None = None) -> "optuna.trial.FrozenTrial":
        """Return an ended trial in Optuna's form, with `observation` in place of its own outcome if that is given."""
        values = self.values[number]
        params = {}
        param_distributions = {}
        for name, value in values.items():
            dimension = self.plan.space.active(name, values)
            if dimension:
                optuna_name = self._optuna_name(name, dimension)
                params[optuna_name] = distributions.to_optuna(dimension, value)
                param_distributions[optuna_name] = distributions.distribution(dimension)
        if observation is None:
            observation = self.observed[number]
        return observation.frozen(params=params, distributions=param_distributions)

    def _new_optuna_study(self) -> "optuna.Study":
        """Return an empty Optuna study with this study's name and direction."""
        return new_study(self.plan.key, self.plan.direction)

    def _sample(self, study: "optuna.Study", draw_id: Any, use_tpe: bool, startup_trials: int) -> Values:
        """Draw values from the space, at random or by TPE on the trials in `study`.

        The sampler is seeded by this study's seed and `draw_id`, so that no draw depends on the draws before it. TPE
        samples at random until it has seen `startup_trials` trials.
        """
        import optuna

        seed = int(storage.digest([self.plan.seed, draw_id])[:8], 16)
        if use_tpe:
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trials)
        else:
            study.sampler = optuna.samplers.RandomSampler(seed)

        # Conditional dimensions come last, since whether they apply depends on the other values.
        space = self.plan.space
        unconditional = {name: one for name, one in space.dimensions.items() if name not in space.branches}
        trial = study.ask({name: distributions.distribution(one) for name, one in unconditional.items()})
        values = {name: distributions.from_optuna(unconditional[name], value) for name, value in trial.params.items()}
        for name in space.branches:
            dimension = space.active(name, values)
            if dimension:
                values[name] = distributions.suggest(trial, self._optuna_name(name, dimension), dimension)

        # Samplers skip failed trials. This one is added again, with its result, once it has ended.
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return values

    def _optuna_name(self, name: str, dimension: Dimension) -> str:
        """Return a parameter's name in Optuna. One with several conditional ranges is a parameter for each."""
        alternatives = self.plan.space.branches.get(name, ())
        if len(alternatives) > 1:
            return f"{name} ({alternatives.index(dimension) + 1})"
        return name
