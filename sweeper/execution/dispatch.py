"""What an executor talks to. It hands out the schedule's trials with their files, and takes back what they send."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper.errors import redact
from sweeper.execution.spool import cannot_keep
from sweeper.objectives.inputs import InputChanged
from sweeper.records import UNKEYED_IMPORTS, Slot, TrialResult, TrialSpec
from sweeper.search.schedule import Schedule
from sweeper.store.weights import Weights

TRIM_FRACTION = 0.05  # of `keep.gb`; the store is trimmed whenever this much has been added


class OutOfTime(Exception):
    """Raised when the launch's `time=` is up and trials are left."""


class Dispatcher:
    """Stands between the schedule, which knows no disk or clock, and an executor."""

    def __init__(
        self, schedule: Schedule, weights: Weights, origin: dict[str, str], tick: Callable[[], None], deadline: float
    ) -> None:
        """Set up a dispatcher that lets no trial run past `deadline`, a time on the monotonic clock.

        `origin` goes into each trial's record. An executor calls `tick` whenever the driver has time.
        """
        self.schedule = schedule
        self.plan = schedule.plan
        self.tick = tick
        self._deadline = deadline
        self._weights = weights
        self._origin = origin
        self._inputs = self.plan.resolve.inputs
        self._running: dict[Slot, TrialSpec] = {}
        self._changed: dict[Slot, str] = {}
        """These trials have found that something shared has changed, and say what."""
        self._bytes_since_trim = 0

    @property
    def done(self) -> bool:
        """Whether no trial is running and none will follow."""
        return self.schedule.done

    def check_deadline(self) -> None:
        """Raise `OutOfTime` if the deadline has passed and trials are left."""
        if time.monotonic() >= self._deadline and not self.done:
            raise OutOfTime

    def note(self, message: str) -> None:
        """Tell the user something, once."""
        self.schedule.note(message)

    def next(self) -> TrialSpec | None:
        """Return a trial that can start now, with the paths of its files, or None if there is none."""
        self.check_deadline()
        planned = self.schedule.next()
        if planned is None:
            return None
        self._inputs_are_unchanged(planned)
        planned.folder = self._weights.folder(planned.checkpoint_key)  # the ledger takes it from the schedule's spec
        spec = replace(planned, files={name: self._inputs.current(path) for name, path in planned.files.items()})
        spec.checkpoint = self._weights.find("checkpoints", spec.checkpoint_key)
        spec.weights = None
        if spec.fit_key and not spec.pause_at:
            spec.weights = self._weights.find("weights", spec.fit_key)
        if spec.fit_key and spec.shares_fit and spec.weights is None:
            self.schedule.queue.hold(spec.fit_key)
        else:
            spec.shares_fit = False
        self._running[spec.slot] = spec
        return spec

    def receive(self, slot: Slot, kind: str, payload: Any) -> None:
        """Act on a message from a running trial. `running.Send` lists the kinds."""
        spec = self._running.get(slot)
        if spec is None:
            return
        if kind == "warning":
            self.note(redact(payload))
        elif kind == "changed":
            self._changed[slot] = redact(payload)
        elif kind == "checkpoint":
            self._store(spec, "checkpoints", spec.checkpoint_key, payload)
        elif kind == "weights":
            self._store(spec, "weights", str(spec.fit_key), payload)
            self.schedule.queue.release(spec.fit_key)
        elif kind == "damaged":
            self._weights.drop_damaged(spec.checkpoint if payload == "checkpoint" else spec.weights)
        elif kind == "started":
            for listener in self.schedule.listeners:
                listener.started(slot, spec.params, spec.seed)
        else:
            points = [payload] if kind == "point" else payload
            for listener in self.schedule.listeners:
                listener.reported(slot, points)

    def requeue(self, slot: Slot) -> None:
        """Put a trial back into the queue, without counting an attempt."""
        del self._running[slot]
        self.schedule.requeue(slot)

    def finish(self, slot: Slot, result: TrialResult) -> None:
        """Record a trial's result. If an input file changed while it ran, run it again on the file's copy.

        Raises `InputChanged`, and records nothing, if the trial itself has found a change that ends the sweep.
        """
        if slot in self._changed or not self._inputs_are_unchanged(self._running[slot]):
            self._weights.discard("folders", self._running[slot].checkpoint_key)
            self.requeue(slot)
            if slot in self._changed:
                raise InputChanged(self._changed.pop(slot))
            return
        spec = self._running.pop(slot)
        result.error = redact(result.error)
        result.log = redact(result.log)
        result.environment |= self._origin
        for path in result.environment.get(UNKEYED_IMPORTS, ()):
            self.note(
                f"{path} is imported by a computed name, so it is not in the key or sent to other nodes. Results are "
                "reused only while it is unchanged; a plain import statement would key it."
            )
        self.schedule.finish(slot, result)
        if result.state == "complete":
            self._discard_progress(spec.checkpoint_key)
        elif result.state == "failed" and not result.lost:
            self._weights.discard("folders", spec.checkpoint_key)
        while self.schedule.spare_checkpoints:
            self._discard_progress(self.schedule.spare_checkpoints.pop())

    def trim(self) -> None:
        """Delete stored weights until they fit into `keep.gb`, sparing those that are still needed."""
        self._bytes_since_trim = 0
        self._weights.trim(self.plan.spec.keep.gb * 1e9, self.schedule.needed(), self.schedule.best_fits)

    def _discard_progress(self, key: str) -> None:
        """Delete the checkpoint and the folder of a trial that will not go on."""
        self._weights.discard("checkpoints", key)
        self._weights.discard("folders", key)

    def _inputs_are_unchanged(self, spec: TrialSpec) -> bool:
        """Return whether a trial's input files are as they were keyed, and tell the user of each that is not."""
        changed = self._inputs.changed(spec.files.values())
        for path in changed:
            self.note(f"{path} has changed. This sweep goes on with the content that it began with.")
        return not changed

    def _store(self, spec: TrialSpec, folder: str, key: str, file: Path) -> None:
        """Store a trial's checkpoint or weights, unless they come from inputs that have changed."""
        try:
            if self._inputs_are_unchanged(spec):
                self._bytes_since_trim += self._weights.store(folder, key, file)
            file.unlink(missing_ok=True)
        except OSError as error:
            self.note(cannot_keep(error))
        if self._bytes_since_trim > TRIM_FRACTION * self.plan.spec.keep.gb * 1e9:
            self.trim()
