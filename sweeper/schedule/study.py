"""An Optuna study whose trial n depends on the trials up to n − width alone, so that timing changes nothing."""

import math
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.plan.space import StudyPlan
from sweeper.plan.spec import Dimension
from sweeper.results import Outcome
from sweeper.schedule.pruning import Past, Pruner, new_study

if TYPE_CHECKING:
    import optuna

RANDOM_TRIALS = 5  # seen before TPE takes over


class Study:
    def __init__(self, plan: StudyPlan) -> None:
        self.plan, self.search = plan, plan.search
        self.opened = 0
        self.values: dict[int, dict[str, Any]] = {}
        self.past: dict[int, Past] = {}
        self._contiguous = 0
        self._told = 0
        self._study: optuna.Study | None = None

    @property
    def finished(self) -> bool:
        return len(self.past) == self.search.trials

    def _seen_by(self, number: int) -> int:
        independent = self.search.sampler == "random" and self.search.pruner == "none"
        return 0 if independent else max(0, number - self.search.width + 1)

    def can_open(self) -> bool:
        return self.opened < self.search.trials and self._contiguous >= self._seen_by(self.opened)

    def suggest(self, number: int) -> dict[str, Any]:
        """Call with rising numbers."""
        import optuna

        self._study = self._study or new_study(self.plan.key, self.plan.maximize)
        for earlier in range(self._told, self._seen_by(number)):
            self._study.add_trial(self.frozen(earlier))
            self._told = earlier + 1
        seed = int(storage.digest([self.plan.seed, number])[:8], 16)
        tpe = self.search.sampler == "tpe"
        self._study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            if tpe
            else optuna.samplers.RandomSampler(seed)
        )
        dimensions = self.plan.fitted.dimensions
        trial = self._study.ask({name: _distribution(dimension) for name, dimension in dimensions.items()})
        # Samplers skip failures; the trial is added again with its result.
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        values = {name: _decode(dimensions[name], value) for name, value in trial.params.items()}
        if number == 0:
            values |= {
                name: value for name, value in self.plan.fitted.configured.items() if _fits(dimensions[name], value)
            }
        return values

    def frozen(self, number: int) -> "optuna.trial.FrozenTrial":
        dimensions = self.plan.fitted.dimensions
        return self.past[number].frozen(
            params={name: _encode(value) for name, value in self.values[number].items()},
            distributions={name: _distribution(dimension) for name, dimension in dimensions.items()},
        )

    def pruner(self, number: int) -> Pruner | None:
        if self.search.pruner == "none":
            return None
        history = [self.past[earlier] for earlier in range(self._seen_by(number))]
        plan = self.plan
        return Pruner(plan.key, self.search.pruner, plan.metric, plan.maximize, number, history, self.search.warmup)

    def tell(self, number: int, outcome: Outcome, rungs: dict[str, Any]) -> None:
        curve: dict[int, float] = {}
        for point in outcome.curve:
            if math.isfinite(value := point.metrics.get(self.plan.metric, math.nan)):
                curve.setdefault(point.step, value)
        final = outcome.metrics[self.plan.metric] if outcome.state == "complete" else None
        self.past[number] = Past(outcome.state, final, curve, rungs)
        while self._contiguous in self.past:
            self._contiguous += 1

    def winner(self) -> dict[str, Any] | None:
        """The earliest of the best completed trials."""
        sign = -1 if self.plan.maximize else 1
        ranked = [(sign * past.value, number) for number, past in self.past.items() if past.value is not None]
        return self.values[min(ranked)[1]] if ranked else None


def _distribution(dimension: Dimension) -> "optuna.distributions.BaseDistribution":
    from optuna import distributions

    if dimension.choices is not None:
        return distributions.CategoricalDistribution([_encode(choice) for choice in dimension.choices])
    low, high = dimension.ends
    return (distributions.IntDistribution if dimension.integer else distributions.FloatDistribution)(
        low, high, dimension.log
    )


def _fits(dimension: Dimension, value: Any) -> bool:
    if dimension.choices is not None:
        return value in dimension.choices
    low, high = dimension.ends
    number = isinstance(value, int if dimension.integer else int | float) and not isinstance(value, bool)
    return number and low <= value <= high


def _encode(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value


def _decode(dimension: Dimension, value: Any) -> Any:
    return next((choice for choice in dimension.choices or () if _encode(choice) == value), value)
