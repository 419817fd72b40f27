"""Keeps a sweep's folder up to date while it runs, so that other terminals can follow it."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import IO, Any

from sweeper import catalog, storage
from sweeper.plan.cells import Plan
from sweeper.results import ENTRIES, MANIFEST, STATUS, Entry, Listener, Outcome, Slot, read_versioned, write_versioned


def log_name(slot: Slot) -> str:
    return f"logs/cell{slot.cell}-{slot.name.replace(' ', '')}.log"


class Recorder(Listener):
    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder = plan, plan.folder
        self.began = time.time()
        self._known: list[str] = []
        self._file: IO[str] | None = None
        self._running: set[Slot] = set()
        self._written, self._shown = 0.0, 0
        self.experiment: str | None = None
        with suppress(OSError, ValueError):
            self.experiment = read_versioned(self.folder / STATUS).get("experiment")
        storage.write(self.folder / "spec.yaml", catalog.dump_yaml(plan.spec_content()))
        write_versioned(self.folder / MANIFEST, asdict(plan.manifest))
        shutil.rmtree(self.folder / "logs", ignore_errors=True)

    def tracked_in(self, experiment: str) -> None:
        self.experiment = experiment

    def open(self) -> None:
        """Once what the ledger knew has been told: the list is replaced at one stroke, and then appended to."""
        storage.write(self.folder / ENTRIES, "".join(self._known), durable=False)
        self._known.clear()
        self._file = (self.folder / ENTRIES).open("a", encoding="utf-8", buffering=1)
        self.status("running")

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self._running.add(slot)
        self._tick()

    def settled(self, entry: Entry, outcome: Outcome, params: Mapping[str, Any]) -> None:
        self._running.discard(entry.slot)
        if entry.state == "failed":
            heading = f"{self.plan.manifest.cells[entry.slot.cell].label}, {entry.slot.name}\n{entry.error}\n\n"
            storage.write(self.folder / log_name(entry.slot), (heading + outcome.log).encode(errors="replace"), False)
        if self._file:
            self._file.write(entry.line())
            self._tick()
        else:
            self._known.append(entry.line())

    def _tick(self) -> None:
        self._written = 0.0 if len(self._running) > self._shown else self._written
        if time.monotonic() - self._written > 1:
            self.status("running")

    def status(self, state: str) -> None:
        self._written, self._shown = time.monotonic(), len(self._running) if state == "running" else 0
        with suppress(OSError):
            content = {"state": state, "began": self.began, "running": self._shown, "experiment": self.experiment}
            write_versioned(self.folder / STATUS, content, durable=False)

    def close(self, state: str) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
        self.status(state)
