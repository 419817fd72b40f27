"""The study of `search.budget`: rounds of successive halving, in which cells borrow each other's best settings.

The budget counts full trainings. Round 0 runs the configured values and costs one. Round 1 tries random candidates and
costs three. Each later round tries the sampler's candidates and one that is borrowed from other cells, and costs two.

A round is a series of rungs. The trials of a rung pause after some reports, and the best go on to the next rung, each
as a new trial. A round is suggested from finished rounds alone, and its candidates are journalled, so neither timing
nor a cell that is added later changes it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.plan.rounds import Rung, round_costs, rungs
from sweeper.plan.space import StudyPlan
from sweeper.records import Point, TrialResult, TrialSpec
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observation
from sweeper.search.study import Study, Values

if TYPE_CHECKING:
    import optuna

FIRST_ADAPTIVE_ROUND = 2
"""From this round on, candidates come from the sampler and from other cells."""
LATE_GAIN_WEIGHT = 2.0
"""A paused trial is credited with this many times what it gained in its last third."""
# To find a candidate that is new, the sampler is asked this often, and then random draws are made.
SAMPLER_ATTEMPTS = 2
RANDOM_ATTEMPTS = 30


@dataclass
class RoundWinners:
    """The best values of all a sweep's studies after each round. The studies share it, to borrow candidates."""

    studies: list["StudyByRounds"] = field(default_factory=list)
    by_round: dict[int, dict[str, Values | None]] = field(default_factory=lambda: defaultdict(dict))
    """This maps a round and a study's key to the study's best values when that round ended."""

    def all_finished(self, round_number: int) -> bool:
        """Return whether every study has finished this round."""
        return len(self.by_round[round_number]) == len({study.plan.key for study in self.studies})


@dataclass
class _Round:
    """The state of the round that a study is in."""

    number: int
    candidates: list[Values] = field(default_factory=list)
    """These are the study's own candidates, without the borrowed one."""
    training_length: int = 0
    """This round counts so many reports as one full training."""
    later_rungs: list[Rung] = field(default_factory=list)
    rung_trials: list[int] = field(default_factory=list)
    """These are the numbers of the trials in the current rung."""
    pause_at: int | None = None
    """The trials of the current rung pause after this many reports. With None they run to their end."""
    reserved_places: int = 0
    """This many places in the first rung wait for the borrowed candidate."""
    curves: dict[str, list[Point]] = field(default_factory=dict)
    """This holds each candidate's curve so far, by the digest of its values."""
    checkpoints: list[str] = field(default_factory=list)
    """These are the checkpoint keys of the round's paused trials."""

    @property
    def has_begun(self) -> bool:
        return bool(self.rung_trials or self.reserved_places)


class StudyByRounds(Study):
    """A study that spends a budget of full trainings on rounds of successive halving."""

    def __init__(self, plan: StudyPlan, ledger: Ledger, winners: RoundWinners) -> None:
        super().__init__(plan, ledger)
        self._winners = winners
        winners.studies.append(self)
        self._round_costs = round_costs(int(self.search.budget or 1))
        self._round = _Round(number=0)
        self._longest_training = 0  # It counts the reports of the longest completed trial.
        self._pause_of_trial: dict[int, int | None] = {}
        self._scores: dict[int, float] = {}
        self._furthest_trial: dict[str, int] = {}  # It is keyed by the digest of a candidate's values.

    @property
    def finished(self) -> bool:
        """Return whether the last round has ended."""
        return self._round.number == len(self._round_costs)

    @property
    def expected(self) -> int:
        """Return the number of trials so far and of those in the rungs to come."""
        current = self._round
        length = self._longest_training if current.number > 0 else self.plan.likely_length
        first_unplanned = current.number + 1 if current.has_begun else current.number
        coming = list(current.later_rungs)
        for number in range(first_unplanned, len(self._round_costs)):
            coming += self._rungs_of(number, length, self._round_costs[number])
        return len(self.values) + current.reserved_places + sum(rung.trials for rung in coming)

    def new_trials(self) -> Iterator[int]:
        """Begin the next round or rung if it is time to, and add the borrowed candidate once it is known."""
        if self.finished:
            return
        if not self._round.has_begun:
            yield from self._begin_round()
        elif self._rung_has_ended():
            promoted = self._ranked(self._round.rung_trials)
            yield from self._begin_rung([self.values[number] for number in promoted])
        if self._round.reserved_places:
            yield from self._fill_reserved_places()

    def prepare(self, spec: TrialSpec) -> None:
        """Tell the trial where to pause, and give it the candidate's curve from the rung before."""
        spec.metric = self.plan.metric
        spec.earlier = self._round.curves.get(storage.digest(spec.values), [])
        pause_at = self._pause_of_trial[spec.slot.number]
        if pause_at:
            spec.pause_at = pause_at
            spec.shares_fit = False
            spec.key = storage.digest([spec.checkpoint_key, spec.metric, pause_at])
            self._round.checkpoints.append(spec.checkpoint_key)

    def spent(self, number: int, result: TrialResult) -> float | None:
        """Return the share of a full training that a trial reached.

        A trial that goes on from a checkpoint counts as one that starts again, so that all cells spend alike.
        """
        pause_at = self._pause_of_trial[number]
        if not pause_at:
            return 1.0
        return min(pause_at, len(self._reported_scores(result))) / self._round.training_length

    def tell(self, number: int, result: TrialResult) -> Sequence[Study]:
        """Note a trial's result. If it ends a rung, return the studies that can now go on."""
        self._observe(number, result)
        if not self._rung_has_ended():
            return []
        for trial in self._round.rung_trials:
            candidate = storage.digest(self.values[trial])
            earlier = self._furthest_trial.get(candidate)
            if earlier is None or self.observed[earlier].state != "complete":
                self._furthest_trial[candidate] = trial
        if self._round.later_rungs and self._ranked(self._round.rung_trials):
            return [self]
        return self._end_round()

    # Rounds and rungs.

    def _rungs_of(self, round_number: int, length: int, cost: int | None = None) -> list[Rung]:
        """Return the rungs of a round, given the reports in a full training. Without pruning, no trial pauses."""
        return rungs(round_number, length if self.plan.prunes else 0, self.search.warmup, cost)

    def _rung_has_ended(self) -> bool:
        return not self._round.reserved_places and len(self.observed) == len(self.values)

    def _begin_round(self) -> list[int]:
        """Choose the round's candidates, or read them from the journal, and begin its first rung."""
        current = self._round
        entry_name = f"round{current.number}"
        entry: Mapping[str, Any] | None = self.ledger.entry(self.plan.key, entry_name)
        if not entry:
            content = {"candidates": self._suggest_candidates(), "length": self._longest_training}
            entry = self.ledger.journal(self.plan.key, entry_name, content, once=True)
        current.candidates = self._candidates_in(entry)
        current.training_length = entry["length"]
        current.later_rungs = self._rungs_of(current.number, current.training_length, self._round_costs[current.number])
        if current.number < FIRST_ADAPTIVE_ROUND:
            return self._begin_rung(current.candidates or [self._fallback_values()])

        # The first candidate is held back, and runs only if a place is left for it once the borrowed one is known.
        # The others start now, so that they need not wait for other cells.
        places = current.later_rungs[0].trials
        starting = current.candidates[1:places]
        current.reserved_places = places - len(starting)
        return self._begin_rung(starting)

    def _fill_reserved_places(self) -> list[int]:
        """Add the borrowed candidate to the first rung, unless other cells are still in the round before."""
        current = self._round
        entry_name = f"borrowed{current.number}"
        entry: Mapping[str, Any] | None = self.ledger.entry(self.plan.key, entry_name)
        if not entry:
            if not self._winners.all_finished(current.number - 1):
                return []
            entry = self.ledger.journal(self.plan.key, entry_name, {"candidates": self._borrow()}, once=True)
        candidates = self._candidates_in(entry) + current.candidates[:1]
        candidates = candidates[: current.reserved_places]
        current.reserved_places = 0
        return self._add_to_rung(candidates or [self._fallback_values()])

    def _begin_rung(self, candidates: list[Values]) -> list[int]:
        """Begin the round's next rung with as many of `candidates` as it takes, and return their trials' numbers."""
        rung = self._round.later_rungs.pop(0)
        self._round.rung_trials = []
        self._round.pause_at = rung.reports
        return self._add_to_rung(candidates[: rung.trials])

    def _add_to_rung(self, candidates: list[Values]) -> list[int]:
        """Add a trial to the current rung for each candidate, and return their numbers."""
        numbers = []
        for values in candidates:
            number = len(self.values)
            self.values[number] = values
            self._pause_of_trial[number] = self._round.pause_at
            numbers.append(number)
        self._round.rung_trials += numbers
        return numbers

    def _end_round(self) -> Sequence[Study]:
        """Publish the best values so far and move to the next round. The last study to do so wakes all the others."""
        ended = self._round
        self._winners.by_round[ended.number][self.plan.key] = self.best_values()
        self.spare_checkpoints += ended.checkpoints
        self._round = _Round(ended.number + 1)
        if self._winners.all_finished(ended.number):
            return self._winners.studies
        return [self]

    # Choosing candidates.

    def _candidates_in(self, entry: Mapping[str, Any]) -> list[Values]:
        """Return the candidates of a journal entry."""
        return [self.plan.space.restored(values) for values in entry["candidates"]]

    def _fallback_values(self) -> Values:
        """Return the values to run when a round has no candidate: the best so far, or else the configured ones."""
        return self.best_values() or self.values[0]

    def _suggest_candidates(self) -> list[Values]:
        """Return the study's own candidates for this round. A small space may give fewer than there are places."""
        if self._round.number == 0:
            return [self.plan.space.completed()]
        study = self._optuna_study_so_far()
        places = self._rungs_of(self._round.number, self._longest_training)[0].trials
        candidates: list[Values] = []
        for place in range(places):
            taken = {storage.digest(values) for values in candidates}
            candidate = self._sample_untried(study, place, taken)
            if candidate is None:
                candidate = self._best_unfinished(taken)
            if candidate is not None:
                candidates.append(candidate)
        return candidates

    def _optuna_study_so_far(self) -> "optuna.Study":
        """Return an Optuna study that holds each candidate's furthest trial. It is empty in the random round.

        Optuna's TPE ranks completed trials first, and then pruned ones by how far they got. It would skip a failed
        trial, so that is given as one that was pruned at once.
        """
        study = self._new_optuna_study()
        if self._round.number < FIRST_ADAPTIVE_ROUND:
            return study
        for number in self._furthest_trial.values():
            observation = self.observed[number]
            if observation.state == "failed":
                observation = Observation("pruned")
            study.add_trial(self.frozen(number, observation))
        return study

    def _sample_untried(self, study: "optuna.Study", place: int, taken: set[str]) -> Values | None:
        """Sample values that were neither tried before nor `taken` in this round, or return None if none turn up."""
        round_uses_tpe = self._round.number >= FIRST_ADAPTIVE_ROUND and self.search.sampler == "tpe"
        for attempt in range(SAMPLER_ATTEMPTS + RANDOM_ATTEMPTS):
            use_tpe = round_uses_tpe and attempt < SAMPLER_ATTEMPTS
            values = self._sample(study, [self._round.number, place, attempt], use_tpe, startup_trials=1)
            candidate = storage.digest(values)
            if candidate not in taken and candidate not in self._furthest_trial:
                return values
        return None

    def _best_unfinished(self, taken: set[str]) -> Values | None:
        """Return the best earlier candidate that never ran to its end and is not `taken`, or None."""
        unfinished = [
            number
            for candidate, number in self._furthest_trial.items()
            if candidate not in taken and self.observed[number].state == "pruned"
        ]
        if not unfinished:
            return None
        return self.values[self._ranked(unfinished)[0]]

    def _borrow(self) -> list[Values]:
        """Return a list of at most one candidate: the untried values that are best in the most other cells."""
        winners = self._winners.by_round[self._round.number - 1]
        own_best = winners[self.plan.key] or self.values[0]
        tried = set(self._furthest_trial) | {storage.digest(values) for values in self._round.candidates}
        values_of: dict[str, Values] = {}
        votes: Counter[str] = Counter()
        for study_key, winner in winners.items():
            values = self.plan.space.completed(winner or {}, own_best)
            candidate = storage.digest(values)
            if study_key != self.plan.key and candidate not in tried:
                values_of[candidate] = values
                votes[candidate] += 1
        if not votes:
            return []
        # A seeded hash breaks ties, so that cells borrow different candidates whatever the order in which they ended.
        favourite = min(votes, key=lambda candidate: (-votes[candidate], storage.digest([self.plan.seed, candidate])))
        return [values_of[favourite]]

    # Scoring trials.

    def _ranked(self, numbers: list[int]) -> list[int]:
        """Return those of these trials that have a score, the best first."""
        scored = [number for number in numbers if number in self._scores]
        return self.plan.direction.ranked(scored, lambda number: self._scores[number])

    def _reported_scores(self, result: TrialResult) -> list[float]:
        """Return the first value of the selection metric that the trial reported at each step."""
        by_step: dict[int, float] = {}
        for point in result.curve:
            if self.plan.metric in point.metrics:
                by_step.setdefault(point.step, point.metrics[self.plan.metric])
        return list(by_step.values())

    def _observe(self, number: int, result: TrialResult) -> None:
        """Note a trial's outcome, and the score by which it is ranked. One without a finite score counts as failed."""
        reports = self._reported_scores(result)
        curve = {count: value for count, value in enumerate(reports, start=1) if math.isfinite(value)}
        if self.plan.metric in result.metrics:
            score = result.metrics[self.plan.metric]
        elif reports and math.isfinite(reports[-1]):
            score = self.plan.direction.best(curve.values())
        else:
            score = math.nan
        if result.state == "failed" or not math.isfinite(score):
            self.observed[number] = Observation("failed")
            return

        if result.state == "pruned":
            score += LATE_GAIN_WEIGHT * self._late_gain(curve)
            # TPE ranks a pruned trial by its last report, so the score takes that report's place.
            self.observed[number] = Observation("pruned", curve=curve | {len(reports): score})
        else:
            self.observed[number] = Observation("complete", score, curve)
            self._longest_training = max(self._longest_training, len(reports))
        self._scores[number] = score
        self._round.curves[storage.digest(self.values[number])] = result.curve

    def _late_gain(self, curve: dict[int, float]) -> float:
        """Return how far a curve's best moved in its last third. Without credit for it, slow starters never go on."""
        last = max(curve, default=0)
        early = [value for count, value in curve.items() if count <= 2 * last / 3]
        if not early:
            return 0.0
        return self.plan.direction.best(curve.values()) - self.plan.direction.best(early)
