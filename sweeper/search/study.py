"""The search that tunes one cell: rounds of successive halving, and then a confirmation of the leaders on new seeds.

`plan/rounds.py` says which steps a budget buys. A step is chosen from finished steps alone, and its new candidates are
journalled, so neither timing nor a cell that is added later changes it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sweeper import storage
from sweeper.plan import rounds
from sweeper.plan.rounds import Step
from sweeper.plan.space import StudyPlan
from sweeper.records import TrialResult, TrialSpec
from sweeper.search import curves
from sweeper.search.candidates import Candidates, Values
from sweeper.search.curves import Paused
from sweeper.search.memory import Ledger
from sweeper.search.suggestions import suggest, uses_model
from sweeper.search.unit_cube import UnitCube

FIRST_BORROWING_ROUND = 2


@dataclass
class RoundWinners:
    """The best values of a sweep's first studies after each round. They share it, to borrow candidates."""

    studies: list["Study"] = field(default_factory=list)
    by_round: dict[int, dict[int, Values | None]] = field(default_factory=lambda: defaultdict(dict))
    """This maps a round and a study's cell to the study's best values when that round ended."""
    _has_news: bool = False

    def all_finished(self, round_number: int) -> bool:
        """Return whether every study has finished this round."""
        return len(self.by_round[round_number]) == len(self.studies)

    def publish(self, round_number: int, cell: int, values: Values | None) -> None:
        """Note that a study has finished a round, with these best values."""
        self.by_round[round_number][cell] = values
        if self.all_finished(round_number):
            self._has_news = True

    def take_woken(self) -> list["Study"]:
        """Return all studies if the last of them has finished a round since this was last called, and else none."""
        woken = self.studies if self._has_news else []
        self._has_news = False
        return woken


@dataclass
class SearchTrial:
    """One trial of a study."""

    values: Values
    seed: int
    source: str
    """This says where its values came from, as `TrialRow.source` does."""
    rung: int = 0
    pause_at: int | None = None
    result: TrialResult | None = None


class Study:
    """The schedule takes trials from `new_trials`, passes each through `prepare`, and gives its result to `tell`.

    Attributes:
        trials: The trials so far, whose numbers are their positions here.
        finished: Whether the last trial has ended.
        spare_checkpoints: The keys of paused trials whose round is over, until the schedule collects them.
    """

    def __init__(self, plan: StudyPlan, ledger: Ledger, winners: RoundWinners | None = None) -> None:
        """Set up a study. Without `winners` it borrows from no other."""
        self.plan = plan
        self.trials: list[SearchTrial] = []
        self.finished = False
        self.spare_checkpoints: list[str] = []
        self._ledger = ledger
        self._winners = winners or RoundWinners()
        self._winners.studies.append(self)
        self._candidates = Candidates(UnitCube(plan.space.unconditional))
        self._longest_training = 0  # It counts the reports of the longest completed trial.
        self._round_length = 0  # The current round counts this many reports as a full training.
        self._round_checkpoints: list[str] = []
        self._round_number = 0
        self._trials_before_round = 0
        self._open: set[int] = set()
        self._batches = self._search()

    @property
    def expected(self) -> int:
        """Return how many trials the study will have in all, as far as is known."""
        if self.finished:
            return len(self.trials)
        length = self._longest_training if self._round_number else self.plan.likely_length
        return max(len(self.trials), self._trials_before_round + self.plan.expected_trials(length, self._round_number))

    def new_trials(self) -> range:
        """Begin the next step if it is time to, and return the numbers of its trials."""
        first = len(self.trials)
        if not self._open and not self.finished:
            batch = next(self._batches, None)
            self.finished = batch is None
            self.trials += batch or []
            self._open.update(range(first, len(self.trials)))
        return range(first, len(self.trials))

    def prepare(self, spec: TrialSpec) -> None:
        """Tell a trial where to pause, and give it the candidate's curve from the rung before."""
        trial = self.trials[spec.slot.number]
        spec.metric = self.plan.metric
        if trial.seed == self.plan.trial_seed:
            spec.earlier = self._candidates.get(trial.values).curve
        if trial.pause_at:
            spec.pause_at = trial.pause_at
            spec.shares_fit = False
            spec.key = storage.digest([spec.checkpoint_key, spec.metric, trial.pause_at])
            self._round_checkpoints.append(spec.checkpoint_key)

    def spent(self, number: int, result: TrialResult) -> float:
        """Return the share of a full training that a trial reached.

        A trial that goes on from a checkpoint counts as one that starts again, so that all cells spend alike.
        """
        pause_at = self.trials[number].pause_at
        if not pause_at:
            return 1.0
        return min(pause_at, len(self._reports(result))) / self._round_length

    def tell(self, number: int, result: TrialResult) -> None:
        """Take the result of a trial."""
        self.trials[number].result = replace(result, log="", attached={}, environment={})
        self._open.remove(number)

    def best_values(self) -> Values | None:
        """Return the values that lead so far, or None if no trial has completed."""
        leader = self._candidates.leader()
        return leader.values if leader else None

    def _search(self) -> Iterator[list[SearchTrial]]:
        """Yield each step's trials, and go on once they have ended. An empty list waits for the other studies."""
        for number, round_ in enumerate(self.plan.rounds):
            yield from self._run_round(number, round_)
            self._winners.publish(number, self.plan.cell, self.best_values())
            self.spare_checkpoints += self._round_checkpoints
            self._round_checkpoints = []
            self._round_number = number + 1
            self._trials_before_round = len(self.trials)
        for _ in range(rounds.confirmations(self.plan.search.budget)):
            leader = self._candidates.leader()
            if leader is None:
                return
            trial = SearchTrial(leader.values, self.plan.trial_seed + 1 + len(leader.other_seeds), "confirmation")
            yield [trial]
            leader.other_seeds.append(self._score(trial).score)

    def _run_round(self, number: int, round_: rounds.Round) -> Iterator[list[SearchTrial]]:
        """Yield the steps of one round."""
        name = f"round{number}-{round_.steps}x{round_.width}"  # A round that the budget cuts short is another round.
        start = self._ledger.entry(self.plan.key, name)
        if not start:
            borrows = number >= FIRST_BORROWING_ROUND
            while borrows and not self._winners.all_finished(number - 1):
                yield []
            content = {"length": self._longest_training, "borrowed": self._borrow(number) if borrows else []}
            start = dict(self._ledger.journal(self.plan.key, name, content, once=True))
        self._round_length = start["length"]
        borrowed = self._restored(start["borrowed"])

        for index, step in enumerate(self.plan.steps(number, self._round_length)):
            chosen = []
            if not step.promotes:
                chosen = self._new_candidates(f"{name}-{index}", step, borrowed if index == 0 else [])
            # Where a small space has no new candidates left, paused ones take their places.
            if len(chosen) < step.trials:
                smoothed = number > 1 and self.plan.search.sampler == "gp" and not self.plan.space.branches
                promising = self._candidates.most_promising(step.rung, smoothed)
                chosen += [(values, "promoted") for values in promising[: step.trials - len(chosen)]]
            seed = self.plan.trial_seed
            trials = [SearchTrial(values, seed, source, step.rung, step.pause_at) for values, source in chosen]
            for trial in trials:
                self._candidates.get(trial.values)
            if trials:
                yield trials
            for trial in trials:
                self._observe(trial)

    def _new_candidates(self, name: str, step: Step, borrowed: list[Values]) -> list[tuple[Values, str]]:
        """Return a step's new candidates with their sources, from the journal if it has them.

        Up to a third of them are borrowed.
        """
        entry: Mapping[str, Any] | None = self._ledger.entry(self.plan.key, name)
        if not entry:
            if not self.trials and not self.plan.repeat:
                chosen = [self.plan.space.completed()]
                sources = ["configured"]
            else:
                chosen = borrowed[: math.ceil(step.trials / 3)]
                sources = ["borrowed"] * len(chosen)
            if len(chosen) < step.trials:
                sampled = suggest(self.plan, self._candidates, step.trials - len(chosen), name, chosen)
                chosen += sampled
                sources += ["model" if uses_model(self.plan, self._candidates) else "random"] * len(sampled)
            entry = self._ledger.journal(self.plan.key, name, {"candidates": chosen, "sources": sources}, once=True)
        return list(zip(self._restored(entry["candidates"]), entry["sources"]))

    def _restored(self, journalled: Sequence[Values]) -> list[Values]:
        """Return candidates from the journal as the values that they were."""
        return [self.plan.space.restored(values) for values in journalled]

    def _borrow(self, round_number: int) -> list[Values]:
        """Return a few untried values that are best in other cells, with those first that are best in the most."""
        winners = self._winners.by_round[round_number - 1]
        own_best = winners[self.plan.cell] or {}
        values_of: dict[str, Values] = {}
        votes: Counter[str] = Counter()
        for cell, winner in winners.items():
            if winner is None or cell == self.plan.cell:
                continue
            values = self.plan.space.completed(winner, own_best)
            if values not in self._candidates:
                values_of[storage.digest(values)] = values
                votes[storage.digest(values)] += 1
        # A seeded hash breaks ties, so that cells borrow different candidates whatever the order in which they ended.
        ranked = sorted(votes, key=lambda digest: (-votes[digest], storage.digest([self.plan.seed, digest])))
        return [values_of[digest] for digest in ranked[:3]]

    def _observe(self, trial: SearchTrial) -> None:
        """Note what a trial has shown of its candidate. One that ended before its pause is a full training too."""
        assert trial.result is not None
        candidate = self._candidates.get(trial.values)
        score = self._score(trial)
        candidate.rungs[trial.rung] = score
        candidate.curve = trial.result.curve
        if trial.result.state == "complete":
            reports = self._reports(trial.result)
            candidate.rungs[0] = score
            self._longest_training = max(self._longest_training, len(reports))
            self._candidates.report_noises.append(curves.report_noise(reports))

    def _score(self, trial: SearchTrial) -> Paused:
        """Return what a trial returned or else its best report, signed so that higher is better; NaN if it failed."""
        result = trial.result
        assert result is not None
        reports = self._reports(result)
        score = math.nan
        if self.plan.metric in result.metrics:
            score = self.plan.direction.sign * result.metrics[self.plan.metric]
        elif reports and math.isfinite(reports[-1]):
            score = curves.best_report(reports)
        if result.state == "failed" or not math.isfinite(score):
            return Paused(math.nan, 0.0)
        return Paused(score, curves.expected_gain(reports, self._round_length) if result.state == "pruned" else 0.0)

    def _reports(self, result: TrialResult) -> list[float]:
        """Return the last value of the selection metric at each step, signed so that higher is better."""
        by_step = {}
        for point in result.curve:
            if self.plan.metric in point.metrics:
                value = self.plan.direction.sign * point.metrics[self.plan.metric]
                by_step[point.step] = value if math.isfinite(value) else math.nan
        return list(by_step.values())
