"""The study of `search.budget`: rounds of successive halving, in which cells borrow each other's best settings.

The budget counts full trainings. The configured values take one; a first round of random candidates takes three; and
each later round, of the sampler's candidates and a borrowed one, takes two. A round is suggested from finished rounds
alone, and what it was given is journalled, so neither timing nor a cell that is added later changes it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.plan.rounds import Rung, round_costs, rungs
from sweeper.plan.space import StudyPlan
from sweeper.records import Point, TrialResult, TrialSpec
from sweeper.search.memory import Ledger
from sweeper.search.pruning import Observed
from sweeper.search.study import Study, Values

if TYPE_CHECKING:
    import optuna

MOMENTUM = 2.0
DRAWS = ("sampler", "sampler", *["random"] * 30)  # tried in turn, for a candidate that is new


@dataclass
class Commons:
    """What a sweep's studies know of each other."""

    studies: list["ByRounds"] = field(default_factory=list)
    winners: dict[int, dict[str, Values | None]] = field(default_factory=lambda: defaultdict(dict))
    """By round and study: its best settings when that round ended."""

    def ended(self, number: int) -> bool:
        return len(self.winners[number]) == len({study.plan.key for study in self.studies})


class ByRounds(Study):
    def __init__(self, plan: StudyPlan, ledger: Ledger, commons: Commons) -> None:
        super().__init__(plan, ledger)
        self.commons = commons
        commons.studies.append(self)
        self._costs = round_costs(int(self.search.budget or 1))
        self._round = 0
        self._length = self._longest = 0
        """Reports in a full training: as this round counts them, and the most seen."""
        self._rungs: list[Rung] = []
        self._stage: list[int] = []
        self._own: list[Values] = []
        self._room = 0
        """Places in the round's first rung that wait for the borrowed candidate."""
        self._pause: int | None = None
        self._pauses: dict[int, int | None] = {}
        self._scores: dict[int, float] = {}
        self._curves: dict[str, list[Point]] = {}
        self._latest: dict[str, int] = {}
        """For each candidate, the trial that took it farthest."""
        self._paused: list[str] = []

    @property
    def finished(self) -> bool:
        return self._round == len(self._costs)

    @property
    def _begun(self) -> bool:
        return bool(self._stage or self._room)

    @property
    def expected(self) -> int:
        length = self._longest if self._round else self.plan.likely_length
        later = range(self._round + self._begun, len(self._costs))
        coming = [*self._rungs, *(rung for n in later for rung in self._ladder(n, length, self._costs[n]))]
        return len(self.values) + self._room + sum(rung.trials for rung in coming)

    def _ladder(self, number: int, length: int, cost: int | None = None) -> list[Rung]:
        return rungs(number, length if self.plan.prunes else 0, self.search.warmup, cost)

    def open(self) -> Iterator[int]:
        if self.finished:
            return
        if not self._begun:
            yield from self._begin_round()
        elif not self._room and len(self.observed) == len(self.values):
            promoted = self.plan.direction.ranked(self._scored(), self._scores.__getitem__)
            yield from self._begin_rung([self.values[number] for number in promoted])
        if self._room and (lent := self._lent()) is not None:
            late, self._room = [*lent, *self._own[:1]][: self._room], 0
            yield from self._add(late or [self.winner() or self.values[0]])

    def _begin_round(self) -> list[int]:
        """A later round keeps room for the borrowed candidate, so that its own need not wait for other cells."""
        entry = self._journalled("round", lambda: {"candidates": self._suggest(), "length": self._longest})
        self._own, self._length = self._candidates(entry), entry["length"]
        self._rungs = self._ladder(self._round, self._length, self._costs[self._round])
        if self._round < 2:
            return self._begin_rung(self._own or [self.winner() or self.values[0]])
        early = self._own[1 : self._rungs[0].trials]
        self._room = self._rungs[0].trials - len(early)
        return self._begin_rung(early)

    def _begin_rung(self, candidates: list[Values]) -> list[int]:
        rung = self._rungs.pop(0)
        self._stage, self._pause = [], rung.reports
        return self._add(candidates[: rung.trials])

    def _add(self, candidates: list[Values]) -> list[int]:
        added = dict(enumerate(candidates, len(self.values)))
        self.values |= added
        self._pauses |= dict.fromkeys(added, self._pause)
        self._stage += added
        return list(added)

    def _scored(self) -> list[int]:
        return [number for number in self._stage if number in self._scores]

    def _journalled(self, kind: str, content: Callable[[], dict[str, Any]]) -> Mapping[str, Any]:
        name = f"{kind}{self._round}"
        return self.ledger.entry(self.plan.key, name) or self.ledger.journal(self.plan.key, name, content(), once=True)

    def _candidates(self, entry: Mapping[str, Any]) -> list[Values]:
        return list(map(self.plan.fitted.restored, entry["candidates"]))

    def _lent(self) -> list[Values] | None:
        """The borrowed candidate, if there is one. None while other cells' last rounds are under way."""
        if self.commons.ended(self._round - 1) or self.ledger.entry(self.plan.key, f"borrowed{self._round}"):
            return self._candidates(self._journalled("borrowed", lambda: {"candidates": self._borrowed()}))
        return None

    def _suggest(self) -> list[Values]:
        if not self._round:
            return [self.plan.fitted.completed()]
        study, chosen = self._told(), list[Values]()
        for place in range(self._ladder(self._round, self._longest)[0].trials):
            chosen += self._new(study, place, {storage.digest(values) for values in chosen})
        return chosen

    def _told(self) -> "optuna.Study":
        """Optuna's TPE ranks whole trainings first, and then the others by how far they got. It would skip failures."""
        study = self.optuna_study()
        for number in self._latest.values() if self._round > 1 else ():
            seen = self.observed[number]
            study.add_trial(self.frozen(number, Observed("pruned") if seen.state == "failed" else seen))
        return study

    def _new(self, study: "optuna.Study", place: int, taken: set[str]) -> list[Values]:
        """Where a small space has no new candidate left, the best of those that never ran to their end."""
        for attempt, source in enumerate(DRAWS):
            tpe = source == "sampler" and self._round > 1 and self.search.sampler == "tpe"
            values = self.ask(study, [self._round, place, attempt], tpe, n_startup_trials=1)
            if storage.digest(values) not in {*taken, *self._latest}:
                return [values]
        unfinished = [n for key, n in self._latest.items() if key not in taken and self.observed[n].state == "pruned"]
        scored = self.plan.direction.ranked([n for n in unfinished if n in self._scores], self._scores.__getitem__)
        return [self.values[number] for number in scored[:1]]

    def _borrowed(self) -> list[Values]:
        """The settings that are best in the most other cells, among those that this one has not tried."""
        winners, offers = self.commons.winners[self._round - 1], {}
        own, tried = winners[self.plan.key] or self.values[0], {*self._latest, *map(storage.digest, self._own)}
        votes: Counter[str] = Counter()
        for lender, winner in winners.items():
            values = self.plan.fitted.completed(winner or {}, own)
            if lender != self.plan.key and (key := storage.digest(values)) not in tried:
                offers[key] = values
                votes[key] += 1
        order = sorted(offers, key=lambda key: (-votes[key], storage.digest([self.plan.seed, key])))
        return [offers[key] for key in order[:1]]

    def shape(self, spec: TrialSpec) -> None:
        spec.metric, spec.earlier = self.plan.metric, self._curves.get(storage.digest(spec.values), [])
        if pause := self._pauses[spec.slot.number]:
            spec.pause_at, spec.shares_fit = pause, False
            spec.key = storage.digest([spec.whole_key, spec.metric, pause])
            self._paused.append(spec.whole_key)

    def spent(self, number: int, result: TrialResult) -> float | None:
        """A trial that goes on from a checkpoint counts as one that starts again, so that all cells spend alike."""
        pause = self._pauses[number]
        return min(pause, len(self._reports(result))) / self._length if pause else 1.0

    def _reports(self, result: TrialResult) -> list[float]:
        reports: dict[int, float] = {}
        for point in result.curve:
            if self.plan.metric in point.metrics:
                reports.setdefault(point.step, point.metrics[self.plan.metric])
        return list(reports.values())

    def _momentum(self, curve: dict[int, float]) -> float:
        """Credit for what a paused trial gained in its last third. Without it, slow starters would never go on."""
        best, last = self.plan.direction.best, max(curve, default=0)
        before = [value for count, value in curve.items() if count <= 2 * last / 3]
        return MOMENTUM * (best(curve.values()) - best(before)) if before else 0.0

    def tell(self, number: int, result: TrialResult) -> Sequence[Study]:
        reports, key = self._reports(result), storage.digest(self.values[number])
        curve = {count: value for count, value in enumerate(reports, 1) if math.isfinite(value)}
        # What the objective returned is the score that will be used. Without that, the curve's best stands for it.
        score = result.metrics.get(self.plan.metric, math.nan)
        if self.plan.metric not in result.metrics and len(reports) in curve:
            score = self.plan.direction.best(curve.values())
        seen = Observed("failed")
        if result.state != "failed" and math.isfinite(score):
            score += self._momentum(curve) if result.state == "pruned" else 0.0
            self._scores[number], self._curves[key] = score, result.curve
            seen = Observed("complete", score, curve)
            if result.state == "pruned":
                seen = replace(seen, state="pruned", value=None, curve=curve | {len(reports): score})
            else:
                self._longest = max(self._longest, len(reports))
        self.observed[number] = seen
        if self._room or len(self.observed) < len(self.values):
            return []
        for tried in self._stage:
            earlier = self._latest.get(key := storage.digest(self.values[tried]))
            if earlier is None or self.observed[earlier].state != "complete":
                self._latest[key] = tried
        return [self] if self._rungs and self._scored() else self._end_round()

    def _end_round(self) -> Sequence[Study]:
        self.commons.winners[self._round][self.plan.key] = self.winner()
        self.spare_checkpoints += self._paused
        self._round, self._stage, self._rungs, self._paused, self._curves = self._round + 1, [], [], [], {}
        return self.commons.studies if self.commons.ended(self._round - 1) else [self]
