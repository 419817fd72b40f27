"""Which trials a plan still needs, and what becomes of each result."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeper.errors import Refusal, nearest
from sweeper.plan.cells import Plan
from sweeper.plan.keys import Configuration
from sweeper.plan.space import SEARCH_SEED
from sweeper.records import DIVERGED, REFUSED, Listener, Slot, TrialResult, TrialRow, TrialSpec, label
from sweeper.search.by_rounds import ByRounds, Commons
from sweeper.search.by_trials import ByTrials
from sweeper.search.memory import Ledger
from sweeper.search.queue import Queue
from sweeper.search.study import Study, Values
from sweeper.search.verdicts import Verdicts


@dataclass
class Counts:
    ran: int = 0
    reused: int = 0
    failed: int = 0
    pruned: int = 0


class Schedule:
    def __init__(self, plan: Plan, ledger: Ledger, listeners: Sequence[Listener] = ()) -> None:
        self.plan, self.ledger, self.listeners = plan, ledger, listeners
        self.counts = Counts()
        self.queue = Queue(plan)
        self.running: dict[Slot, TrialSpec] = {}
        commons = Commons()
        self.studies: dict[int, Study] = {
            study.cell: ByRounds(study, ledger, commons) if study.search.budget else ByTrials(study, ledger)
            for study in plan.studies
        }
        self.planned = plan.manifest.planned
        """It changes as studies learn how long a training is, and as results call for more seeds or for checks."""
        self.spare_checkpoints: list[str] = []
        self._expected = dict.fromkeys(self.studies, plan.manifest.search_trials)
        self._rows: list[TrialRow] = []
        self._twins: dict[str, list[TrialSpec]] = {}
        self._offers: deque[TrialSpec] = deque()
        self._stirred: deque[Study] = deque(self.studies.values())
        self._notes: set[str] = set()
        for index, cell in enumerate(plan.cells):
            if cell.study is None:
                self._offer_finals(index, cell.base, {})
        self._advance()

    @property
    def done(self) -> bool:
        return not self.running and (not self.queue or self.queue.given_up is not None)

    @property
    def left(self) -> int:
        return self.planned - self.counts.ran - self.counts.reused

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            for listener in self.listeners:
                listener.note(message)

    def next(self) -> TrialSpec | None:
        """A trial that can start now."""
        while spec := self.queue.pop():
            self.running[spec.slot] = spec
            if (known := self.ledger.trial(spec.key)) is None:  # another launch may have run it meanwhile
                return spec
            self._end(spec.slot, known, reused=True)
        return None

    def again(self, slot: Slot) -> None:
        """Put a running trial back."""
        self.queue.release(self.running[slot].fit_key)
        self.queue.push(self.running.pop(slot))

    def finish(self, slot: Slot, result: TrialResult) -> None:
        spec = self.running[slot]
        spec.attempts += result.lost
        if result.lost and spec.attempts <= self.plan.spec.trial.retries:
            self.note(f"{result.error} The trial is tried again.")
            self.again(slot)
            return
        if result.lost:
            result.error += f" It was tried {spec.attempts} times."
        if result.state == "complete" or (result.state == "pruned" and spec.pause_at):
            result = self.ledger.record(spec, result)
        if result.state == "complete" and spec.pause_at:  # it ended by itself before the pause
            self.ledger.record(replace(spec, key=spec.whole_key), result)
        self._end(slot, result, reused=False)

    def needed(self) -> set[str]:
        """The keys of the weights and checkpoints that running and waiting trials would use."""
        return {key for spec in (*self.queue, *self.running.values()) for key in (spec.fit_key, spec.whole_key) if key}

    def best_fits(self) -> set[str]:
        """Of the cell that leads each condition on the selection metric."""
        manifest, finals, groups = self.plan.manifest, defaultdict(list), defaultdict(list)
        for row in (row for row in self._rows if row.slot.role == "final" and row.state == "complete"):
            finals[row.slot.cell].append(row)
        for cell, rows in finals.items():
            groups[label(manifest.cells[cell].condition)].append(rows)

        def mean(rows: list[TrialRow]) -> float:
            return statistics.fmean(row.metrics.get(manifest.metric or "", 0.0) for row in rows)

        return {row.fit for cells in groups.values() for row in manifest.mode.ranked(cells, mean)[0] if row.fit}

    def _end(self, slot: Slot, result: TrialResult, reused: bool) -> None:
        spec = self.running.pop(slot)
        self.queue.release(spec.fit_key)
        self._offers.extend(self._twins.pop(spec.key))
        self._settle(spec, result, reused)
        self._advance()

    def _study_of(self, spec: TrialSpec) -> Study | None:
        return self.studies[spec.slot.cell] if spec.slot.role == "search" else None

    def _offer_finals(self, cell: int, configuration: Configuration, values: Values) -> None:
        seeds = self.plan.seeds[: self.plan.manifest.first_seeds]
        self._offers.extend(configuration.trial(Slot(cell, "final", seed), seed, values) for seed in seeds)

    def _offer_more(self) -> bool:
        """Once all else has settled: the seeds and the checks that the results call for."""
        manifest = self.plan.manifest
        if self._twins or not (manifest.looks or manifest.checks_luck):
            return False
        wanted = Verdicts(manifest, self._rows).wanted()
        self._replan(len(wanted))
        resolved: dict[tuple[int, int | None], Configuration | Refusal] = {}
        for slot, values in wanted:
            if (slot.cell, slot.lender) not in resolved:
                resolved[slot.cell, slot.lender] = self._resolve(slot.cell, values)
            self._offer(slot, slot.number, values, resolved[slot.cell, slot.lender])
        return bool(wanted)

    def _replan(self, more: int) -> None:
        self.planned += more
        for listener in self.listeners if more else ():
            listener.replanned(self.planned)

    def _resolve(self, cell: int, values: Values) -> Configuration | Refusal:
        try:
            return self.plan.resolve(self.plan.cells[cell].given | values) if values else self.plan.cells[cell].base
        except Refusal as refusal:
            return refusal

    def _offer(self, slot: Slot, seed: int, values: Values, configuration: Configuration | Refusal) -> None:
        base = self.plan.cells[slot.cell].base
        if isinstance(configuration, Refusal):
            failure = TrialResult("failed", error=f"{REFUSED}{configuration}")
            self._announce(base.trial(slot, seed, values), failure, reused=True)
            return
        spec = configuration.trial(slot, seed, values)
        if study := self._study_of(spec):
            spec.shares_fit = configuration.fit_identity == base.fit_identity
            study.shape(spec)
        self._offers.append(spec)

    def _advance(self) -> None:
        """Settle whatever needs no running, until every open trial is queued."""
        while self._stirred or self._offers or self._offer_more():
            while self._stirred:
                stirred = self._stirred.popleft()
                for number in stirred.open():
                    cell, values = stirred.plan.cell, stirred.values[number]
                    self._offer(Slot(cell, "search", number), SEARCH_SEED, values, self._resolve(cell, values))
            while self._offers:
                spec = self._offers.popleft()
                study = self._study_of(spec)
                if known := (study and study.recall(spec)) or self.ledger.trial(spec.key):
                    self._settle(spec, known, reused=True)
                elif spec.key in self._twins:
                    self._twins[spec.key].append(spec)
                else:
                    self._twins[spec.key] = []
                    self.queue.push(spec)

    def _settle(self, spec: TrialSpec, result: TrialResult, reused: bool) -> None:
        study = self._study_of(spec)
        self._announce(spec, self._judge(spec, study.review(spec, result) if study else result), reused)

    def _judge(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """The ledger holds what the objective returned; whether that is usable depends on this sweep's metric."""
        manifest, metrics = self.plan.manifest, result.metrics
        wanted = [
            name for name in (manifest.metric, *(() if spec.slot.role == "search" else manifest.compared)) if name
        ]
        for name in (wanted or list(metrics)[:1]) if result.state == "complete" else ():
            if name not in metrics and (name == manifest.metric or name not in manifest.scores):
                meant = nearest(name, metrics) * nearest(name, metrics).startswith("Did")
                error = f"The objective returned no {name}, which metric names. It gave {', '.join(metrics)}. {meant}"
                return replace(result, state="failed", error=error.strip()[:2000])
            if not math.isfinite(metrics.get(name, 0)):
                return replace(result, state="failed", error=f"{DIVERGED}{name} is {metrics[name]}.")
        return result

    def _announce(self, spec: TrialSpec, result: TrialResult, reused: bool) -> None:
        self.counts.reused += reused
        self.counts.ran += not reused
        self.counts.failed += result.state == "failed"
        self.counts.pruned += result.state == "pruned"
        if not reused or result.state != "failed":
            self.queue.observe(spec, "" if result.error.startswith(DIVERGED) else result.error)
        scores = result.curve[-1].metrics | result.metrics if result.state == "pruned" else result.metrics
        study = self._study_of(spec)
        row = TrialRow(
            spec.slot, spec.key, spec.seed, spec.values, result.state, reused,
            {name: value for name, value in scores.items() if math.isfinite(value)}, result.error,
            result.started, result.seconds, len(result.curve), result.attachments, spec.fit_key,
            study.spent(spec.slot.number, result) if study else None,
        )  # fmt: skip
        self._rows += [row] * (study is None)
        for listener in self.listeners:
            listener.settled(row, result, spec.params)
        if study:
            self._stirred += study.tell(spec.slot.number, result)
            self.spare_checkpoints += study.spare_checkpoints
            study.spare_checkpoints.clear()
            before, self._expected[spec.slot.cell] = self._expected[spec.slot.cell], study.expected
            self._replan(self._expected[spec.slot.cell] - before)
            if study.finished:
                self._conclude(study)

    def _conclude(self, study: Study) -> None:
        """Rerun the winner on fresh seeds, in every cell that the study serves."""
        winner = study.winner()
        for index, cell in enumerate(self.plan.cells):
            if cell.study and cell.study.cell == study.plan.cell:
                try:
                    if winner is None:
                        raise Refusal("none of its search trials completed")
                    self._offer_finals(index, self.plan.resolve(cell.given | winner), winner)
                except Refusal as refusal:
                    self.note(f"{self.plan.manifest.cells[index].label} has no final trials: {refusal}.")
