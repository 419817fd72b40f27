"""The study of `search.trials`: trial n is suggested and pruned from the trials up to n − width alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sweeper.plan.space import StudyPlan
from sweeper.records import TrialResult, TrialSpec
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observed, Pruner
from sweeper.search.study import RANDOM_TRIALS, Study, Values

if TYPE_CHECKING:
    import optuna


class ByTrials(Study):
    def __init__(self, plan: StudyPlan, ledger: Ledger) -> None:
        super().__init__(plan, ledger)
        self._contiguous = self._told = 0
        self._study: optuna.Study | None = None
        self._rungs: dict[int, dict[str, Any]] = {}
        self._journalled: dict[int, TrialResult] = {}
        self._pruned: dict[str, TrialResult] = {}

    @property
    def finished(self) -> bool:
        return len(self.observed) == self.search.trials

    @property
    def expected(self) -> int:
        return self.search.trials

    def _seen_by(self, number: int) -> int:
        independent = self.search.sampler == "random" and self.search.pruner == "none"
        return 0 if independent else max(0, number - self.search.width + 1)

    def open(self) -> Iterator[int]:
        while (number := len(self.values)) < self.search.trials and self._contiguous >= self._seen_by(number):
            entry = self.ledger.entry(self.plan.key, str(number))
            self.values[number] = self.plan.fitted.restored(entry["values"]) if entry else self._suggest(number)
            if entry and entry["outcome"]:
                self._journalled[number], self._rungs[number] = TrialResult.of(entry["outcome"]), entry["rungs"]
            yield number

    def _suggest(self, number: int) -> Values:
        self._study = self._study or self.optuna_study()
        self._study.add_trials([self.frozen(earlier) for earlier in range(self._told, self._seen_by(number))])
        self._told = self._seen_by(number)
        values = self.ask(self._study, number, self.search.sampler == "tpe", n_startup_trials=RANDOM_TRIALS)
        return self.plan.fitted.completed(self.plan.fitted.configured, values) if number == 0 else values

    def _pruner(self, number: int) -> Pruner | None:
        if not self.plan.prunes:
            return None
        plan, history = self.plan, [self.observed[earlier] for earlier in range(self._seen_by(number))]
        return Pruner(
            plan.key,
            self.search.pruner,
            plan.metric,
            plan.direction,
            number,
            history,
            self.search.warmup,
            plan.brackets,
        )

    def shape(self, spec: TrialSpec) -> None:
        spec.pruner = self._pruner(spec.slot.number)

    def recall(self, spec: TrialSpec) -> TrialResult | None:
        if spec.slot.number in self._journalled:
            return self._journalled[spec.slot.number]
        earlier = self._pruned.get(spec.key)
        pruner = self._pruner(spec.slot.number) if earlier else None
        return earlier if earlier and pruner and pruner.replay(earlier.curve)[0] else None

    def review(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        number, raised = spec.slot.number, result.state == "failed"
        if number not in self._journalled:
            if not raised and (pruner := self._pruner(number)):
                cut, self._rungs[number] = pruner.replay(result.curve)
                if cut is not None:
                    result = replace(result, state="pruned", metrics={}, curve=result.curve[:cut], attachments=None)
            # A trial that raised keeps its slot and its values, for the next launch.
            content = {"values": spec.values, "rungs": self._rungs.get(number, {})}
            self.ledger.journal(self.plan.key, str(number), content | {"outcome": None if raised else result.content()})
        if result.state == "pruned":
            self._pruned[spec.key] = result
        return result

    def tell(self, number: int, result: TrialResult) -> Sequence[Study]:
        curve: dict[int, float] = {}
        for point in result.curve:
            if math.isfinite(value := point.metrics.get(self.plan.metric, math.nan)):
                curve.setdefault(point.step, value)
        final = result.metrics[self.plan.metric] if result.state == "complete" else None
        self.observed[number] = Observed(result.state, final, curve, self._rungs.get(number, {}))
        while self._contiguous in self.observed:
            self._contiguous += 1
        return [self]
