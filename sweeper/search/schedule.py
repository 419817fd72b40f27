"""Which trials a plan still needs, and what becomes of each result."""

import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeper.errors import Refusal
from sweeper.plan.cells import Plan
from sweeper.plan.keys import Configuration
from sweeper.records import DIVERGED, REFUSED, Listener, Slot, TrialResult, TrialRow, TrialSpec, label
from sweeper.search import ignored_seed
from sweeper.search.candidates import Values
from sweeper.search.item_scores import ReadAttachment, no_attachments
from sweeper.search.memory import Ledger
from sweeper.search.queue import Queue
from sweeper.search.results import check_scores, trial_row
from sweeper.search.study import RoundWinners, Study
from sweeper.search.verdicts import Verdicts

NO_WINNER = "none of its search trials completed"


@dataclass
class Counts:
    """How a launch's trials ended. Each either ran or was reused, and may also have failed or been pruned."""

    ran: int = 0
    reused: int = 0
    failed: int = 0
    pruned: int = 0


class Schedule:
    """Hand out a plan's trials with `next`, and take their results with `finish`, until `done`.

    A trial is first proposed: by a study, as one of a cell's seeds, or because the results call for more seeds or for
    repeated searches. If its result is already known, it is settled at once. Otherwise it is queued, runs, and is
    settled then. Settling a trial tells the listeners and the trial's study, which may propose further trials.

    Attributes:
        studies: Each study, by the index of the cell that it searches and by its repeat.
        planned: The expected number of trials. It changes as studies learn how long a training is, and as results
            call for more seeds or for repeats.
        spare_checkpoints: The keys of checkpoints that no study will go on from, for the caller to delete.
    """

    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        listeners: Sequence[Listener] = (),
        read_attachment: ReadAttachment = no_attachments,
    ) -> None:
        self.plan = plan
        self.ledger = ledger
        self.listeners = listeners
        self.counts = Counts()
        self.queue = Queue(plan)
        self.running: dict[Slot, TrialSpec] = {}
        self._round_winners = RoundWinners()
        self.studies = {(study.cell, 0): Study(study, ledger, self._round_winners) for study in plan.studies}
        self.planned = plan.manifest.planned
        self.spare_checkpoints: list[str] = []

        self._proposed: deque[TrialSpec] = deque()
        self._studies_to_ask: deque[Study] = deque(self.studies.values())
        # This has the key of each queued or running trial, with the equal trials that wait to reuse its result.
        self._duplicates: dict[str, list[TrialSpec]] = {}
        self._rows: list[TrialRow] = []
        self._read_attachment = read_attachment
        # This has each cell whose search is being repeated, with the number of seeds that each winner gets.
        self._repeated_seeds: dict[int, int] = {}
        self._expected_search_trials = dict.fromkeys(self.studies, plan.manifest.search_trials)
        self._notes_sent: set[str] = set()
        self._telling_slots = set(ignored_seed.telling_slots(plan.manifest))
        self._is_seed_ignored = False

        for index, cell in enumerate(plan.cells):
            if cell.study is None:
                self._propose_seeds(index, repeat=0, values={})
        self._advance()

    @property
    def done(self) -> bool:
        """Return whether nothing is running and nothing more will start."""
        return not self.running and (not self.queue or self.queue.given_up is not None)

    @property
    def left(self) -> int:
        """Return how many of the planned trials have not ended."""
        return self.planned - self.counts.ran - self.counts.reused

    def next(self) -> TrialSpec | None:
        """Return a trial to start now and count it as running, or return None if none can start."""
        while spec := self.queue.pop():
            self.running[spec.slot] = spec
            known = self.ledger.trial(spec.key)  # Another launch may have run it since it was queued.
            if known is None:
                return spec
            self._end(spec.slot, known, reused=True)
        return None

    def requeue(self, slot: Slot) -> None:
        """Put a running trial back into the queue."""
        spec = self.running.pop(slot)
        self.queue.release(spec.fit_key)
        self.queue.push(spec)

    def finish(self, slot: Slot, result: TrialResult) -> None:
        """Record the result of a running trial. One that was lost is queued again, up to `trial.retries` times."""
        spec = self.running[slot]
        if result.lost:
            spec.attempts += 1
            if spec.attempts <= self.plan.spec.trial.retries:
                self.note(f"{result.error} The trial is tried again.")
                self.requeue(slot)
                return
            result.error += f" It was tried {spec.attempts} times."
        if result.state != "failed":
            result = self.ledger.record(spec, result)
        if result.state == "complete" and spec.pause_at is not None:
            # It ended by itself before the pause, so this is also the result of running it to its end.
            self.ledger.record(replace(spec, key=spec.checkpoint_key), result)
        self._end(slot, result, reused=False)

    def note(self, message: str) -> None:
        """Send a message to the listeners, unless it was sent before."""
        if message in self._notes_sent:
            return
        self._notes_sent.add(message)
        for listener in self.listeners:
            listener.note(message)

    def needed(self) -> set[str]:
        """Return the keys of the weights and checkpoints that running and queued trials would use."""
        keys = set()
        for spec in [*self.queue, *self.running.values()]:
            keys.add(spec.checkpoint_key)
            if spec.fit_key:
                keys.add(spec.fit_key)
        return keys

    def best_fits(self) -> set[str]:
        """Return the keys of the fitted weights of the cell that leads each condition on the selection metric."""
        manifest = self.plan.manifest
        finals: dict[int, list[TrialRow]] = defaultdict(list)
        for row in self._rows:
            if row.slot.role == "final" and row.state == "complete":
                finals[row.slot.cell].append(row)
        conditions: dict[str, list[int]] = defaultdict(list)
        for cell in finals:
            conditions[label(manifest.cells[cell].condition)].append(cell)

        def mean_score(cell: int) -> float:
            return statistics.fmean(row.metrics.get(manifest.metric or "", 0.0) for row in finals[cell])

        keys: set[str] = set()
        for cells in conditions.values():
            leader = manifest.mode.ranked(cells, mean_score)[0]
            keys.update(row.fit for row in finals[leader] if row.fit)
        return keys

    # Proposing trials.

    def _advance(self) -> None:
        """Propose trials and settle those that need no running, until every open trial is queued."""
        while True:
            while self._studies_to_ask:
                self._propose_search_trials(self._studies_to_ask.popleft())
            while self._proposed:
                self._reuse_or_queue(self._proposed.popleft())
            if not self._studies_to_ask and not self._propose_follow_ups():
                return

    def _propose_search_trials(self, study: Study) -> None:
        """Propose the trials that a study can suggest now, or its winner's seeds if it has just finished."""
        if study.finished:
            return
        cell, repeat = study.plan.cell, study.plan.repeat
        numbers = study.new_trials()
        self._studies_to_ask.extend(self._round_winners.take_woken())
        self.spare_checkpoints += study.spare_checkpoints
        study.spare_checkpoints.clear()
        expected = study.expected
        self._change_planned(by=expected - self._expected_search_trials[cell, repeat])
        self._expected_search_trials[cell, repeat] = expected
        for number in numbers:
            trial = study.trials[number]
            slot = Slot(cell, "search", number, repeat)
            self._propose(slot, trial.seed, trial.values, self._configure(cell, trial.values))
        if study.finished:
            self._propose_winner(study)

    def _propose_winner(self, study: Study) -> None:
        """Propose a finished study's best values on fresh seeds, in every cell that the study serves."""
        winner = study.best_values()
        repeat = study.plan.repeat
        for index, cell in enumerate(self.plan.manifest.cells):
            if cell.tuned_on != study.plan.cell or (repeat and index not in self._repeated_seeds):
                continue
            if winner is None and not repeat:
                self.note(f"{cell.label} has no final trials: {NO_WINNER}.")
            else:
                self._propose_seeds(index, repeat, winner)

    def _propose_seeds(self, cell: int, repeat: int, values: Values | None) -> None:
        """Propose a cell's first final trials, or a repeat's check trials. Without `values` those fail at once."""
        configuration = Refusal(NO_WINNER) if values is None else self._configure(cell, values)
        count = self._repeated_seeds[cell] if repeat else self.plan.manifest.first_seeds
        for seed in self.plan.seeds[:count]:
            self._propose(Slot(cell, "check" if repeat else "final", seed, repeat), seed, values or {}, configuration)

    def _propose_follow_ups(self) -> bool:
        """Once no trial is open, propose the seeds that the results call for, or else the repeats. Say if any were.

        The results of repeats can raise a claim about further cells, so there may be several rounds of them.
        """
        manifest = self.plan.manifest
        if self._duplicates or not (manifest.interim_seeds or manifest.repeats > 1):
            return False
        verdicts = Verdicts(manifest, self._rows, self._read_attachment)
        needed = verdicts.needed_seeds()
        self._change_planned(by=len(needed))
        configurations: dict[int, Configuration | Refusal] = {}
        for slot, values in needed.items():
            if slot.cell not in configurations:  # Trials that differ only in their seed are configured once.
                configurations[slot.cell] = self._configure(slot.cell, values)
            self._propose(slot, slot.number, values, configurations[slot.cell])
        if needed:
            return True
        to_repeat = [cell for cell in verdicts.needed_repeats() if cell not in self._repeated_seeds]
        for cell in to_repeat:
            self._repeat_search(cell, verdicts.seeds_due[cell])
        return bool(to_repeat)

    def _repeat_search(self, cell: int, seeds: int) -> None:
        """Start the repeats of the study that tunes a cell. They borrow from no other, and so stay independent."""
        first = self.plan.cells[cell].study
        assert first is not None
        self._repeated_seeds[cell] = seeds
        for repeat in range(1, self.plan.manifest.repeats):
            self._change_planned(by=seeds)
            if (first.cell, repeat) not in self.studies:
                self.studies[first.cell, repeat] = Study(first.repeated(repeat), self.ledger)
                self._expected_search_trials[first.cell, repeat] = 0
                self._studies_to_ask.append(self.studies[first.cell, repeat])
            elif self.studies[first.cell, repeat].finished:  # An earlier round ran it, for a cell that shares it.
                self._propose_seeds(cell, repeat, self.studies[first.cell, repeat].best_values())

    def _configure(self, cell: int, values: Values) -> Configuration | Refusal:
        """Return a cell's configuration with `values` set, or the objective's refusal of it."""
        if not values:
            return self.plan.cells[cell].base
        try:
            return self.plan.resolve(self.plan.cells[cell].given | values)
        except Refusal as refusal:
            return refusal

    def _propose(self, slot: Slot, seed: int, values: Values, configuration: Configuration | Refusal) -> None:
        """Propose one trial. If its configuration was refused, it fails without running."""
        base = self.plan.cells[slot.cell].base
        if isinstance(configuration, Refusal):
            failure = TrialResult("failed", error=f"{REFUSED}{configuration}")
            self._publish(base.trial(slot, seed, values), failure, reused=True)
            return
        spec = configuration.trial(slot, seed, values)
        study = self._study_of(spec)
        if study:
            spec.shares_fit = configuration.fit_identity == base.fit_identity
            study.prepare(spec)
        self._proposed.append(spec)

    def _reuse_or_queue(self, spec: TrialSpec) -> None:
        """Settle a proposed trial whose result is known. Queue any other, unless an equal trial is already open."""
        if self._is_needless(spec):
            self._change_planned(by=-1)
            return
        known = self.ledger.trial(spec.key)
        if known is not None:
            self._settle(spec, known, reused=True)
        elif spec.key in self._duplicates:
            self._duplicates[spec.key].append(spec)
        else:
            self._duplicates[spec.key] = []
            self.queue.push(spec)

    def _change_planned(self, by: int) -> None:
        """Change the expected number of trials, and tell the listeners."""
        if by == 0:
            return
        self.planned += by
        for listener in self.listeners:
            listener.replanned(self.planned)

    def _study_of(self, spec: TrialSpec) -> Study | None:
        """Return the study of a search trial, and None for any other trial."""
        return self.studies[spec.slot.cell, spec.slot.repeat] if spec.slot.role == "search" else None

    # Settling trials.

    def _end(self, slot: Slot, result: TrialResult, reused: bool) -> None:
        """Settle a running trial, free the trials that waited for it, and propose what follows."""
        spec = self.running.pop(slot)
        self.queue.release(spec.fit_key)
        self._proposed.extend(self._duplicates.pop(spec.key))
        self._settle(spec, result, reused)
        self._advance()

    def _settle(self, spec: TrialSpec, result: TrialResult, reused: bool) -> None:
        """Apply this sweep's demands on scores to a result, and publish it."""
        self._publish(spec, check_scores(self.plan.manifest, spec, result), reused)

    def _publish(self, spec: TrialSpec, result: TrialResult, reused: bool) -> None:
        """Count a trial's final result, and pass it to the queue, the listeners and its study."""
        self._count(result, reused)
        # Neither a failure that did not run now nor a divergence shows that the objective is broken.
        if not (reused and result.state == "failed"):
            self.queue.observe(spec, error="" if result.error.startswith(DIVERGED) else result.error)

        study = self._study_of(spec)
        row = trial_row(spec, result, reused, spent=study.spent(spec.slot.number, result) if study else None)
        if study:
            row = replace(row, source=study.trials[spec.slot.number].source)
        self._rows.append(row)
        if row.slot in self._telling_slots:
            self._telling_slots.remove(row.slot)
            if not self._telling_slots and ignored_seed.ignores_seed(self.plan.manifest, self._rows):
                self._drop_later_seeds()
        for listener in self.listeners:
            listener.settled(row, result, spec.params)
        if study:
            study.tell(spec.slot.number, result)
            self._studies_to_ask.append(study)

    def _drop_later_seeds(self) -> None:
        """Take the seeds that would only repeat the first ones out of the queue."""
        self._is_seed_ignored = True
        self.note(f"Every cell gave the same scores on {ignored_seed.TELLING_SEEDS} seeds, so no more seeds are run.")
        for spec in self.queue.remove(self._is_needless):
            self._proposed.extend([spec, *self._duplicates.pop(spec.key)])

    def _is_needless(self, spec: TrialSpec) -> bool:
        """Return whether a trial is a further seed of a script that ignores its seed."""
        return self._is_seed_ignored and ignored_seed.is_needless(self.plan.manifest, spec.slot)

    def _count(self, result: TrialResult, reused: bool) -> None:
        if reused:
            self.counts.reused += 1
        else:
            self.counts.ran += 1
        if result.state == "failed":
            self.counts.failed += 1
        elif result.state == "pruned":
            self.counts.pruned += 1
