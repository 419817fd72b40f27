"""What every kind of study does, and how its space and trials look to Optuna."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.plan.space import StudyPlan
from sweeper.plan.spec import Dimension
from sweeper.records import TrialResult, TrialSpec
from sweeper.schedule.memory import Ledger
from sweeper.schedule.pruning import Observed, new_study

if TYPE_CHECKING:
    import optuna

RANDOM_TRIALS = 5  # seen before TPE takes over

Values = dict[str, Any]


class Study(ABC):
    """Its trials are numbered from 0, and what it suggests never depends on the order in which they end."""

    def __init__(self, plan: StudyPlan, ledger: Ledger) -> None:
        self.plan, self.search, self.ledger = plan, plan.search, ledger
        self.values: dict[int, Values] = {}
        self.observed: dict[int, Observed] = {}
        self.spare_checkpoints: list[str] = []
        """Keys of paused trials that will not go on."""

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def expected(self) -> int:
        """How many trials it will have, as far as is known."""

    @abstractmethod
    def open(self) -> Iterator[int]:
        """The numbers of the trials that can be suggested now; their `values` are set."""

    @abstractmethod
    def shape(self, spec: TrialSpec) -> None:
        """Say how far the trial may run."""

    def recall(self, spec: TrialSpec) -> TrialResult | None:
        """A result that the study keeps itself."""
        return None

    def review(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """The result as this study would have left it, wherever it came from."""
        return result

    @abstractmethod
    def tell(self, number: int, result: TrialResult) -> Sequence["Study"]:
        """Returns the studies that may now have more to open."""

    def spent(self, number: int, result: TrialResult) -> float | None:
        """In full trainings, where the study counts in those."""
        return None

    def ranked(self) -> list[int]:
        """The completed trials: the best first, and the earliest of equals."""
        scores = {n: seen.value for n, seen in sorted(self.observed.items()) if seen.value is not None}
        return self.plan.direction.ranked(scores, scores.__getitem__)

    def winner(self) -> Values | None:
        return next((self.values[number] for number in self.ranked()), None)

    def frozen(self, number: int, seen: Observed | None = None) -> "optuna.trial.FrozenTrial":
        params = {name: _encode(value) for name, value in self.values[number].items()}
        return (seen or self.observed[number]).frozen(params=params, distributions=self.distributions())

    def distributions(self) -> dict[str, Any]:
        return {name: _distribution(dimension) for name, dimension in self.plan.fitted.dimensions.items()}

    def optuna_study(self) -> "optuna.Study":
        return new_study(self.plan.key, self.plan.direction)

    def ask(self, study: "optuna.Study", draw: Any, tpe: bool, **options: Any) -> Values:
        """`draw` seeds the sampler, together with the study."""
        import optuna

        seed = int(storage.digest([self.plan.seed, draw])[:8], 16)
        study.sampler = optuna.samplers.TPESampler(seed=seed, **options) if tpe else optuna.samplers.RandomSampler(seed)
        trial = study.ask(self.distributions())
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # samplers skip failures; it is added with its result
        return {name: _decode(self.plan.fitted.dimensions[name], value) for name, value in trial.params.items()}

    def within(self, values: Mapping[str, Any]) -> Values:
        """Those that lie in this study's space."""
        dimensions = self.plan.fitted.dimensions
        return {name: value for name, value in values.items() if name in dimensions and dimensions[name].holds(value)}


def _distribution(dimension: Dimension) -> "optuna.distributions.BaseDistribution":
    from optuna import distributions

    if dimension.choices is not None:
        return distributions.CategoricalDistribution([_encode(choice) for choice in dimension.choices])
    kind = distributions.IntDistribution if dimension.integer else distributions.FloatDistribution
    low, high = dimension.ends
    return kind(low, high, dimension.log)


def _encode(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value


def _decode(dimension: Dimension, value: Any) -> Any:
    return next((choice for choice in dimension.choices or () if _encode(choice) == value), value)
