"""Which trials a plan still needs, and what becomes of each result. Runners only ask it for jobs."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, nearest, redact
from sweeper.executors.running import Job, Result
from sweeper.plan.cells import Plan
from sweeper.plan.keys import Configuration
from sweeper.plan.space import SEARCH_SEED
from sweeper.results import Entry, Listener, Outcome, Slot
from sweeper.schedule.queue import Queue, Task
from sweeper.schedule.study import Study
from sweeper.store.ledger import Ledger

DIVERGED = "Diverged: "


@dataclass
class Counts:
    ran: int = 0
    reused: int = 0
    failed: int = 0
    pruned: int = 0


class Schedule:
    def __init__(self, plan: Plan, ledger: Ledger, listeners: Sequence[Listener] = (), dry: bool = False) -> None:
        """With `dry`, nothing is written."""
        self.plan, self.ledger, self.listeners, self.dry = plan, ledger, listeners, dry
        self.counts = Counts()
        self.queue = Queue(plan)
        self.running: dict[int, Task] = {}
        self.studies = {study.cell: Study(study) for study in plan.studies}
        self.settled = 0
        self._ids = itertools.count()
        self._twins: dict[str, list[Task]] = {}
        self._offers: deque[Task] = deque()
        self._pruned: dict[str, Outcome] = {}
        self._scores: dict[int, list[tuple[float, str | None]]] = defaultdict(list)
        self._notes: set[str] = set()
        self._stored = 0
        ledger.on_damage = lambda path: self.note(f"{path} is damaged; only that record will be redone.")
        for index, cell in enumerate(plan.cells):
            if cell.study is None:
                self._offer_finals(index, cell.base, {})
        self._advance(*self.studies.values())

    @property
    def done(self) -> bool:
        return not self.running and (not self.queue or self.queue.given_up is not None)

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            for listener in self.listeners:
                listener.note(message)

    def next(self) -> Job | None:
        """A trial that can start now."""
        if (task := self.queue.pop()) is None:
            return None
        configuration, fit_key = task.configuration, task.fit_key
        study = self._study_of(task)
        shared = study is None or configuration.fit_identity == study.plan.fitted.base.fit_identity
        job = Job(
            next(self._ids),
            configuration.params,
            configuration.fit_params,
            configuration.files,
            task.seed,
            task.slot.role,
        )
        job.pruner = study.pruner(task.slot.number) if study else None
        job.checkpoint = self.ledger.bulk("checkpoints", task.key)
        if fit_key:
            job.weights = self.ledger.bulk("weights", fit_key)
            job.keep_weights = shared and job.weights is None
            if job.keep_weights:
                self.queue.hold(fit_key)
        self.running[job.id] = task
        return job

    def receive(self, job: int, kind: str, payload: Any) -> None:
        """A message from a running trial."""
        if (task := self.running.get(job)) is None:
            return
        if kind == "warning":
            self.note(payload)
        elif kind == "started":
            for listener in self.listeners:
                listener.started(task.slot, task.configuration.params, task.seed)
        elif kind == "point":
            for listener in self.listeners:
                listener.reported(task.slot, [payload])
        else:
            self._store(task, kind, payload)

    def _store(self, task: Task, kind: str, content: bytes) -> None:
        folder, key = ("weights", str(task.fit_key)) if kind == "weights" else ("checkpoints", task.key)
        try:
            self.ledger.store(folder, key, content)
        except OSError as error:
            self.note(f"Weights and checkpoints cannot be kept ({error.strerror}); trials go on without.")
        self._stored += len(content)
        if self._stored > self.plan.spec.keep.gb * 1e9 / 20:
            self.trim()
        if kind == "weights":
            self.queue.release(key)

    def trim(self) -> None:
        self._stored = 0
        needed = {key for task in self.running.values() for key in (task.key, task.fit_key) if key}
        self.ledger.trim(self.plan.spec.keep.gb * 1e9, needed | self.queue.keys(), self._best_fits)

    def _best_fits(self) -> set[str]:
        sign = -1 if self.plan.manifest.mode == "min" else 1
        best: dict[str, tuple[float, int]] = {}
        for cell, scores in self._scores.items():
            group, rank = (
                storage.digest(self.plan.cells[cell].condition),
                sign * sum(s for s, _ in scores) / len(scores),
            )
            best[group] = max(best.get(group, (rank, cell)), (rank, cell))
        return {key for _, cell in best.values() for _, key in self._scores[cell] if key}

    def lost(self, job: int, reason: str) -> None:
        """The worker died: try again, a bounded number of times."""
        task = self.running[job]
        task.deaths += 1
        if task.deaths > self.plan.spec.trial.retries:
            self.finish(job, Result(Outcome("failed", error=f"{reason} It was tried {task.deaths} times.")))
        else:
            self.note(f"{reason} The trial is tried again.")
            self.queue.release(self.running.pop(job).fit_key)
            self.queue.push(task)

    def finish(self, job: int, result: Result) -> None:
        task, outcome = self.running[job], result.outcome
        outcome.error, outcome.log = redact(outcome.error), redact(outcome.log)
        if outcome.state == "complete":
            about = {"params": task.configuration.params, "seed": task.seed, "role": task.slot.role}
            self.ledger.record(task.key, outcome, about, result.attachments)
        del self.running[job]
        self.queue.release(task.fit_key)
        if outcome.state != "failed":
            self.ledger.discard("checkpoints", task.key)
        self._offers.extend(self._twins.pop(task.key))
        self._settle(task, outcome, reused=False)
        self._advance(*filter(None, [self._study_of(task)]))

    def _study_of(self, task: Task) -> Study | None:
        return self.studies[task.slot.cell] if task.slot.role == "search" else None

    def _offer_finals(self, cell: int, configuration: Configuration, values: dict[str, Any]) -> None:
        self._offers.extend(Task(Slot(cell, "final", seed), seed, values, configuration) for seed in self.plan.seeds)

    def _advance(self, *studies: Study) -> None:
        """Settle whatever needs no running, until every open trial is queued."""
        pending = deque(studies)
        while pending or self._offers:
            while pending:
                study = pending.popleft()
                while study.can_open():
                    study.opened += 1
                    self._open(study, study.opened - 1)
            while self._offers:
                task = self._offers.popleft()
                if (known := self._known(task)) is not None:
                    self._settle(task, known, reused=True)
                    pending.extend(filter(None, [self._study_of(task)]))
                elif task.key in self._twins:
                    self._twins[task.key].append(task)
                else:
                    self._twins[task.key] = []
                    self.queue.push(task)

    def _known(self, task: Task) -> Outcome | None:
        if (outcome := self.ledger.trial(task.key)) is not None:
            return outcome
        study, earlier = self._study_of(task), self._pruned.get(task.key)
        pruner = study.pruner(task.slot.number) if study and earlier else None
        return earlier if earlier and pruner and pruner.replay(earlier.curve)[0] else None

    def _open(self, study: Study, number: int) -> None:
        journal = self.ledger.slot(study.plan.key, number)
        values = study.values[number] = journal["values"] if journal else study.suggest(number)
        task = Task(Slot(study.plan.cell, "search", number), SEARCH_SEED, values, study.plan.fitted.base)
        try:
            task = replace(task, configuration=self.plan.resolve(study.plan.given | values))
        except Refusal as refusal:
            self._announce(task, Outcome("failed", error=f"Refused: {refusal}"), {}, reused=True)
            return
        if journal and journal["outcome"]:
            self._announce(task, self._judge(task, Outcome.of(journal["outcome"])), journal["rungs"], reused=True)
        else:
            self._offers.append(task)

    def _settle(self, task: Task, outcome: Outcome, reused: bool) -> None:
        rungs: dict[str, Any] = {}
        raised = outcome.state == "failed"
        if study := self._study_of(task):
            if not raised and (pruner := study.pruner(task.slot.number)):
                cut, rungs = pruner.replay(outcome.curve)
                if cut is not None:
                    outcome = replace(outcome, state="pruned", metrics={}, curve=outcome.curve[:cut], attachments=None)
            if not self.dry:  # a trial that raised keeps its slot and its values, for the next launch
                content = {"values": task.values, "rungs": rungs, "outcome": None if raised else asdict(outcome)}
                self.ledger.journal(study.plan.key, task.slot.number, content)
        self._announce(task, self._judge(task, outcome), rungs, reused)

    def _judge(self, task: Task, outcome: Outcome) -> Outcome:
        """The ledger holds what the objective returned; whether that is usable depends on this sweep's metric."""
        manifest, metrics = self.plan.manifest, outcome.metrics
        compared = [manifest.compare, *manifest.also_compare] if task.slot.role == "final" else []
        wanted = [name for name in (manifest.metric, *compared) if name]
        for name in (wanted or list(metrics)[:1]) if outcome.state == "complete" else ():
            if name not in metrics and (name == manifest.metric or name not in manifest.scores):
                error = f"The objective returned no {name}, which metric names. {nearest(name, metrics)}"
                return replace(outcome, state="failed", error=error)
            if not math.isfinite(metrics.get(name, 0)):
                return replace(outcome, state="failed", error=f"{DIVERGED}{name} is {metrics[name]}.")
        return outcome

    def _announce(self, task: Task, outcome: Outcome, rungs: dict[str, Any], reused: bool) -> None:
        self.settled += 1
        self.counts.reused += reused
        self.counts.ran += not reused
        self.counts.failed += outcome.state == "failed"
        self.counts.pruned += outcome.state == "pruned"
        if not reused or outcome.state != "failed":
            self.queue.observe(task, "" if outcome.error.startswith(DIVERGED) else outcome.error)
        finite = {name: value for name, value in outcome.metrics.items() if math.isfinite(value)}
        if outcome.state == "pruned":
            self._pruned[task.key] = outcome
            finite = outcome.curve[-1].metrics
        elif outcome.state == "complete" and task.fit_key and task.slot.role == "final":
            self._scores[task.slot.cell].append((finite.get(self.plan.manifest.metric or "", 0.0), task.fit_key))
        entry = Entry(
            task.slot, task.key, task.seed, task.values, outcome.state, reused, finite, outcome.error,
            outcome.started, outcome.seconds, len(outcome.curve), outcome.attachments, task.fit_key,
        )  # fmt: skip
        for listener in self.listeners:
            listener.settled(entry, outcome, task.configuration.params)
        if study := self._study_of(task):
            study.tell(task.slot.number, outcome, rungs)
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
