"""Keeps a sweep's folder up to date while it runs, so that other terminals can follow it."""

import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import IO, Any

from sweeper import catalog, storage
from sweeper.plan.cells import Plan
from sweeper.records import Listener, Slot, TrialResult, TrialRow
from sweeper.store.formats import MANIFEST, ROWS, STATUS, log_name, read_or_empty, write_versioned


class Recorder(Listener):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder = plan, plan.folder
        self.began, self._total = time.time(), plan.manifest.planned
        self.cut: str | None = None
        """The bound on time that ended the launch."""
        self.has_begun = False
        """Whether a trial has started."""
        self._known: list[str] = []
        self._file: IO[str] | None = None
        self._running: set[Slot] = set()
        self._written, self._shown, self._state, self._lock = 0.0, 0, "running", threading.Lock()
        self.experiment: str | None = read_or_empty(self.folder / STATUS).get("experiment")
        shutil.rmtree(self.folder / "logs", ignore_errors=True)

    def replanned(self, trials: int) -> None:
        self._total = trials

    def tracked_in(self, experiment: str) -> None:
        """Called from the tracker's thread, perhaps after the sweep has ended."""
        self.experiment = experiment
        self.status()

    def open(self) -> None:
        """Once what the ledger knew has been told: the list is replaced at one stroke, and then appended to."""
        storage.write(self.folder / "spec.yaml", catalog.dump_yaml(self.plan.spec_content()))
        write_versioned(self.folder / MANIFEST, asdict(self.plan.manifest))
        storage.write(self.folder / ROWS, "".join(self._known), durable=False)
        self._known.clear()
        self._file = (self.folder / ROWS).open("a", encoding="utf-8", buffering=1)
        self.status("running")

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self._running.add(slot)
        self.has_begun = True
        self._tick()

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        self._running.discard(trial.slot)
        if trial.state == "failed":
            heading = f"{self.plan.manifest.cells[trial.slot.cell].label}, {trial.slot.name}\n{trial.error}\n\n"
            storage.write(self.folder / log_name(trial.slot), (heading + result.log).encode(errors="replace"), False)
        if self._file:
            self._file.write(trial.line())
            self._tick()
        else:
            self._known.append(trial.line())

    def _tick(self) -> None:
        self._written = 0.0 if len(self._running) > self._shown else self._written
        if time.monotonic() - self._written > 1:
            self.status("running")

    def status(self, state: str | None = None) -> None:
        with self._lock, suppress(OSError):
            self._state = state = state or self._state
            self._written, self._shown = time.monotonic(), len(self._running) if state == "running" else 0
            content = {"state": state, "began": self.began, "running": self._shown, "experiment": self.experiment}
            content |= {"planned": self._total, "cut": self.cut}
            write_versioned(self.folder / STATUS, content, durable=False)

    def close(self, state: str) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
        self.status(state)
