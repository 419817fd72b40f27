"""Writing a sweep's folder while it runs, so that other terminals can follow it."""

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

STATUS_SECONDS = 1.0


class Recorder(Listener):
    """Keep a sweep's list of trials, its status and the logs of its failures up to date."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.folder = plan.folder
        self.began = time.time()
        self.time_limit_hit: str | None = None
        """This is the `time=` limit that ended the launch, if one did."""
        self.has_begun = False
        """This is true once a trial has started."""
        self.experiment: str | None = read_or_empty(self.folder / STATUS).get("experiment")
        """This is the id of the sweep's MLflow experiment."""
        self._planned = plan.manifest.planned
        self._state = "running"
        self._running: set[Slot] = set()
        self._lines_before_open: list[str] = []
        self._rows_file: IO[str] | None = None
        self._status_lock = threading.Lock()
        self._status_written_at = 0.0
        self._running_in_status = 0
        shutil.rmtree(self.folder / "logs", ignore_errors=True)

    def open(self) -> None:
        """Write the spec, the manifest and the trials so far, and append each trial from now on.

        Call this after the trials that the ledger knew have been reported, so that the list never shrinks for a reader.
        """
        storage.write(self.folder / "spec.yaml", catalog.dump_yaml(self.plan.spec_content()))
        write_versioned(self.folder / MANIFEST, asdict(self.plan.manifest))
        storage.write(self.folder / ROWS, "".join(self._lines_before_open), durable=False)
        self._lines_before_open.clear()
        self._rows_file = (self.folder / ROWS).open("a", encoding="utf-8", buffering=1)
        self.status("running")

    def close(self, state: str) -> None:
        """Close the list of trials, and write the sweep's final state."""
        if self._rows_file:
            with suppress(OSError):
                self._rows_file.close()
        self.status(state)

    def replanned(self, trials: int) -> None:
        """Note how many trials are now planned."""
        self._planned = trials

    def set_experiment(self, experiment: str) -> None:
        """Note the id of the MLflow experiment. The tracker's thread calls this, perhaps after the sweep has ended."""
        self.experiment = experiment
        self.status()

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        """Count a trial as running."""
        self._running.add(slot)
        self.has_begun = True
        self._write_status_if_due()

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Add a trial to the list, and keep its log if it failed."""
        self._running.discard(trial.slot)
        if trial.state == "failed":
            self._write_log(trial, result)
        if self._rows_file:
            self._rows_file.write(trial.line())
            self._write_status_if_due()
        else:
            self._lines_before_open.append(trial.line())

    def status(self, state: str | None = None) -> None:
        """Write `status.json`, with a new state if one is given."""
        with self._status_lock, suppress(OSError):
            if state:
                self._state = state
            self._status_written_at = time.monotonic()
            self._running_in_status = len(self._running) if self._state == "running" else 0
            content = {
                "state": self._state,
                "began": self.began,
                "running": self._running_in_status,
                "experiment": self.experiment,
                "planned": self._planned,
                "cut": self.time_limit_hit,
            }
            write_versioned(self.folder / STATUS, content, durable=False)

    def _write_status_if_due(self) -> None:
        """Write the status if it is old, or if more trials are running than it says."""
        is_old = time.monotonic() - self._status_written_at > STATUS_SECONDS
        if is_old or len(self._running) > self._running_in_status:
            self.status("running")

    def _write_log(self, trial: TrialRow, result: TrialResult) -> None:
        """Write a failed trial's error and output to its file in `logs/`."""
        cell = self.plan.manifest.cells[trial.slot.cell]
        text = f"{cell.label}, {trial.slot.name}\n{trial.error}\n\n{result.log}"
        storage.write(self.folder / log_name(trial.slot), text.encode(errors="replace"), durable=False)
