"""The study of `search.trials`: a fixed number of trials, each suggested by Optuna and possibly pruned."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sweeper.plan.space import StudyPlan
from sweeper.records import TrialResult, TrialSpec, decode
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observation, Pruner
from sweeper.search.study import Study, Values

if TYPE_CHECKING:
    import optuna

STARTUP_TRIALS = 5
"""TPE samples at random until it has seen this many trials."""


class StudyByTrials(Study):
    """A study in which trial n is suggested and pruned from the trials up to n − `search.width` alone.

    So `search.width` trials can run at once, and the order in which they end changes nothing. Each trial's values and
    result are written to the study's journal, from which a later launch takes them.
    """

    def __init__(self, plan: StudyPlan, ledger: Ledger) -> None:
        super().__init__(plan, ledger)
        self._first_unfinished = 0
        self._optuna_study: optuna.Study | None = None
        self._trials_given_to_optuna = 0
        self._rungs: dict[int, dict[str, Any]] = {}
        self._journalled_results: dict[int, TrialResult] = {}
        self._pruned_results_by_key: dict[str, TrialResult] = {}

    @property
    def finished(self) -> bool:
        """Return whether all `search.trials` trials have ended."""
        return len(self.observed) == self.search.trials

    @property
    def expected(self) -> int:
        """Return `search.trials`."""
        return self.search.trials

    def new_trials(self) -> Iterator[int]:
        """Yield each next trial for which all the trials that it may see have ended."""
        while len(self.values) < self.search.trials:
            number = len(self.values)
            if self._first_unfinished < self._visible_trials(number):
                return
            entry = self.ledger.entry(self.plan.key, str(number))
            if entry:
                self._restore(number, entry)
            else:
                self.values[number] = self._suggest(number)
            yield number

    def prepare(self, spec: TrialSpec) -> None:
        """Give the trial its pruner."""
        spec.pruner = self._pruner(spec.slot.number)

    def stored_result(self, spec: TrialSpec) -> TrialResult | None:
        """Return the journalled result, or that of an equal trial which was pruned and would be pruned again."""
        number = spec.slot.number
        if number in self._journalled_results:
            return self._journalled_results[number]
        earlier = self._pruned_results_by_key.get(spec.key)
        if earlier is None:
            return None
        pruner = self._pruner(number)
        if pruner is None or pruner.replay(earlier.curve).pruned_after is None:
            return None
        return earlier

    def review(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Cut the result where this study's pruner would have stopped the trial, and write it to the journal."""
        number = spec.slot.number
        if number not in self._journalled_results:
            # A failed trial is journalled without an outcome, so the next launch runs the same values again.
            outcome = None
            if result.state != "failed":
                result = self._apply_pruner(number, result)
                outcome = result.content()
            entry = {"values": spec.values, "rungs": self._rungs.get(number, {}), "outcome": outcome}
            self.ledger.journal(self.plan.key, str(number), entry)
        if result.state == "pruned":
            self._pruned_results_by_key[spec.key] = result
        return result

    def tell(self, number: int, result: TrialResult) -> Sequence[Study]:
        """Note a trial's score and curve. Only this study can have new trials as a result."""
        curve: dict[int, float] = {}
        for point in result.curve:
            value = point.metrics.get(self.plan.metric, math.nan)
            if math.isfinite(value):
                curve.setdefault(point.step, value)
        score = result.metrics[self.plan.metric] if result.state == "complete" else None
        self.observed[number] = Observation(result.state, score, curve, self._rungs.get(number, {}))
        while self._first_unfinished in self.observed:
            self._first_unfinished += 1
        return [self]

    def _visible_trials(self, number: int) -> int:
        """Return how many of the study's first trials the trial `number` is suggested and pruned from."""
        if self.search.sampler == "random" and self.search.pruner == "none":
            return 0
        return max(0, number - self.search.width + 1)

    def _restore(self, number: int, entry: dict[str, Any]) -> None:
        """Take a trial's values from its journal entry, and its result too if it has one."""
        self.values[number] = self.plan.space.restored(entry["values"])
        if entry["outcome"]:
            self._journalled_results[number] = decode(TrialResult, entry["outcome"])
            self._rungs[number] = entry["rungs"]

    def _suggest(self, number: int) -> Values:
        """Sample a trial's values. The first trial takes the configured values, where they lie in the space."""
        if self._optuna_study is None:
            self._optuna_study = self._new_optuna_study()
        visible = self._visible_trials(number)
        for earlier in range(self._trials_given_to_optuna, visible):
            self._optuna_study.add_trial(self.frozen(earlier))
        self._trials_given_to_optuna = visible
        use_tpe = self.search.sampler == "tpe"
        values = self._sample(self._optuna_study, number, use_tpe, STARTUP_TRIALS)
        if number == 0:
            return self.plan.space.completed(self.plan.space.configured, values)
        return values

    def _pruner(self, number: int) -> Pruner | None:
        """Return a fresh pruner for a trial, or None if the study does not prune."""
        if not self.plan.prunes:
            return None
        return Pruner(
            study_name=self.plan.key,
            kind=self.search.pruner,
            metric=self.plan.metric,
            direction=self.plan.direction,
            trial_number=number,
            history=[self.observed[earlier] for earlier in range(self._visible_trials(number))],
            warmup=self.search.warmup,
            brackets=self.plan.brackets,
        )

    def _apply_pruner(self, number: int, result: TrialResult) -> TrialResult:
        """Replay a result's curve through the trial's pruner, and return the result cut where it is pruned."""
        pruner = self._pruner(number)
        if pruner is None:
            return result
        replay = pruner.replay(result.curve)
        self._rungs[number] = replay.rungs
        if replay.pruned_after is None:
            return result
        return replace(result, state="pruned", metrics={}, curve=result.curve[: replay.pruned_after], attachments=None)
