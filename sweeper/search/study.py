"""What every kind of study does, and how its space and trials look to Optuna."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.config.spec import Dimension
from sweeper.plan.space import StudyPlan
from sweeper.records import TrialResult, TrialSpec
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observed, new_study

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
        values = self.values[number]
        found = {name: active for name in values if (active := self.plan.fitted.active(name, values))}
        return (seen or self.observed[number]).frozen(
            params={self._title(name, one): _encode(one, values[name]) for name, one in found.items()},
            distributions={self._title(name, one): _distribution(one) for name, one in found.items()},
        )

    def _title(self, name: str, dimension: Dimension) -> str:
        """To Optuna, each of a dimension's alternatives is a parameter."""
        options = self.plan.fitted.branches.get(name, ())
        return f"{name} ({options.index(dimension) + 1})" if len(options) > 1 else name

    def optuna_study(self) -> "optuna.Study":
        return new_study(self.plan.key, self.plan.direction)

    def ask(self, study: "optuna.Study", draw: Any, tpe: bool, **options: Any) -> Values:
        """`draw` seeds the sampler, together with the study."""
        import optuna

        seed = int(storage.digest([self.plan.seed, draw])[:8], 16)
        study.sampler = optuna.samplers.TPESampler(seed=seed, **options) if tpe else optuna.samplers.RandomSampler(seed)
        fitted = self.plan.fitted
        plain = {name: one for name, one in fitted.dimensions.items() if name not in fitted.branches}
        trial = study.ask({name: _distribution(one) for name, one in plain.items()})
        values = {name: _decode(plain[name], value) for name, value in trial.params.items()}
        for name in fitted.branches:
            if one := fitted.active(name, values):
                values[name] = _decode(one, _suggest(trial, self._title(name, one), one))
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # samplers skip failures; it is added with its result
        return values


def _suggest(trial: "optuna.Trial", name: str, dimension: Dimension) -> Any:
    if dimension.choices is not None:
        return trial.suggest_categorical(name, [_encode(dimension, choice) for choice in dimension.choices])
    low, high = dimension.ends
    return (trial.suggest_int if dimension.integer else trial.suggest_float)(name, low, high, log=dimension.log)


def _distribution(dimension: Dimension) -> "optuna.distributions.BaseDistribution":
    from optuna import distributions

    if dimension.choices is not None:
        return distributions.CategoricalDistribution([_encode(dimension, choice) for choice in dimension.choices])
    kind = distributions.IntDistribution if dimension.integer else distributions.FloatDistribution
    low, high = dimension.ends
    return kind(low, high, dimension.log)


def _encode(dimension: Dimension, value: Any) -> Any:
    """Optuna takes only scalars, and tells them apart by `==`, to which 1, 1.0 and true are one."""
    twins = len({type(choice) for choice in dimension.choices or () if choice == value}) > 1
    if twins and not isinstance(value, list | dict | tuple):
        return f"{value} ({type(value).__name__})"
    return str(value) if isinstance(value, list | dict | tuple) else value


def _decode(dimension: Dimension, value: Any) -> Any:
    return next((choice for choice in dimension.choices or () if _encode(dimension, choice) == value), value)
