"""What an executor talks to. It hands out the schedule's trials with their files, and takes back what they send."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sweeper.errors import redact
from sweeper.records import UNFORESEEN, Slot, TrialResult, TrialSpec
from sweeper.search.schedule import Schedule
from sweeper.store.weights import Weights


class OutOfTime(Exception):
    pass


class Dispatcher:
    def __init__(
        self, schedule: Schedule, weights: Weights, origin: dict[str, str], tick: Callable[[], None] = lambda: None
    ) -> None:
        """`origin` goes into each record. An executor calls `tick` whenever the driver has time."""
        self.schedule, self.plan, self.weights, self.origin, self.tick = schedule, schedule.plan, weights, origin, tick
        self.running: dict[Slot, TrialSpec] = {}
        self.inputs = self.plan.resolve.inputs
        self._stored = 0
        self.deadline = math.inf
        """On the monotonic clock."""

    def seconds_left(self) -> float:
        """Raises `OutOfTime` where there are none, and trials are."""
        if (left := self.deadline - time.monotonic()) <= 0 and not self.done:
            raise OutOfTime
        return left

    @property
    def done(self) -> bool:
        return self.schedule.done

    def note(self, message: str) -> None:
        self.schedule.note(message)

    def next(self) -> TrialSpec | None:
        """A trial that can start now."""
        self.seconds_left()
        if (planned := self.schedule.next()) is None:
            return None
        self._intact(planned)
        files = {name: self.inputs.current(path) for name, path in planned.files.items()}
        spec = replace(planned, files=files)
        spec.checkpoint = self.weights.find("checkpoints", spec.whole_key)
        spec.weights = self.weights.find("weights", spec.fit_key) if spec.fit_key and not spec.pause_at else None
        spec.shares_fit = bool(spec.fit_key and spec.shares_fit and spec.weights is None)
        if spec.shares_fit:
            self.schedule.queue.hold(str(spec.fit_key))
        self.running[spec.slot] = spec
        return spec

    def _intact(self, spec: TrialSpec) -> bool:
        changed = self.inputs.changed(spec.files.values())
        for path in changed:
            self.note(f"{path} has changed. This sweep goes on with the content that it began with.")
        return not changed

    def receive(self, slot: Slot, kind: str, payload: Any) -> None:
        """A message from a running trial."""
        if (spec := self.running.get(slot)) is None:
            return
        if kind == "warning":
            self.note(payload)
        elif kind in ("checkpoint", "weights"):
            self._store(spec, kind, payload)
        else:
            for listener in self.schedule.listeners:
                if kind == "started":
                    listener.started(slot, spec.params, spec.seed)
                else:
                    listener.reported(slot, [payload] if kind == "point" else payload)

    def _store(self, spec: TrialSpec, kind: str, content: bytes) -> None:
        folder, key = ("weights", str(spec.fit_key)) if kind == "weights" else ("checkpoints", spec.whole_key)
        try:
            if self._intact(spec):
                self.weights.store(folder, key, content)
        except OSError as error:
            self.note(f"Weights and checkpoints cannot be kept ({error.strerror}); trials go on without.")
        self._stored += len(content)
        if self._stored > self.plan.spec.keep.gb * 1e9 / 20:
            self.trim()
        if kind == "weights":
            self.schedule.queue.release(key)

    def trim(self) -> None:
        self._stored = 0
        self.weights.trim(self.plan.spec.keep.gb * 1e9, self.schedule.needed(), self.schedule.best_fits)

    def again(self, slot: Slot) -> None:
        del self.running[slot]
        self.schedule.again(slot)

    def finish(self, slot: Slot, result: TrialResult) -> None:
        if not self._intact(self.running[slot]):
            self.again(slot)
            return
        spec = self.running.pop(slot)
        result.error, result.log = redact(result.error), redact(result.log)
        result.environment |= self.origin
        for path in result.environment.get(UNFORESEEN, ()):
            self.note(
                f"{path} is imported by a computed name, so it is not in the key or sent to other nodes. Results are "
                "reused only while it is unchanged; a plain import statement would key it."
            )
        self.schedule.finish(slot, result)
        if result.state == "complete" or (result.state == "pruned" and not spec.pause_at):
            self.weights.discard("checkpoints", spec.whole_key)
        while self.schedule.spare_checkpoints:
            self.weights.discard("checkpoints", self.schedule.spare_checkpoints.pop())
