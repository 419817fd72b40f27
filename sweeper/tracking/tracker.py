"""Writes to MLflow on a thread of its own, and tries again what fails: a slow or broken MLflow never stops a sweep."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sweeper.errors import cause
from sweeper.records import Listener, Point, Slot, TrialResult, TrialRow
from sweeper.tracking.backend import refused
from sweeper.tracking.runs import Runs

# Showing a trial as running doubles what it costs in MLflow, so one that ends this soon is written once.
BRIEF_SECONDS = 0.5
SHOWN_A_SECOND = 4  # with many trials at once, "soon" grows so as to keep to this
FIRST_WAIT, LONGEST_WAIT = 0.25, 15.0
PATIENCE = 30.0  # once the sweep has ended, a server that has failed for this long is given up
PATIENCE_IF_UNREACHED = 5.0

Work = Callable[[Runs], None]


class Tracker(Listener):
    def __init__(self, connect: Callable[[], Runs], connected: Callable[[str], None]) -> None:
        """`connected` is told the experiment's id."""
        self.problem: str | None = None
        self._connect, self._connected = connect, connected
        self._runs: Runs | None = None
        self._work: deque[tuple[Slot | None, Work]] = deque()
        self._wake, self._closing, self._abandoned = threading.Event(), threading.Event(), False
        self._points: dict[Slot, list[Point]] = {}
        self._live: dict[Slot, float] = {}
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="mlflow", daemon=True)

    def start(self) -> None:
        """Work that was queued before is kept. Call it once the main thread has done its large imports."""
        if self._thread.ident is None:
            self._thread.start()

    def put(self, work: Work, while_running: Slot | None = None) -> None:
        if not self._abandoned:
            self._work.append((while_running, work))
            self._wake.set()

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self._live[slot] = time.monotonic()
        self.put(lambda runs: runs.started(slot, params, seed), slot)

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        with self._lock:
            if slot not in self._points:
                self.put(lambda runs: runs.reported(slot, self._take(slot)), slot)
            self._points.setdefault(slot, []).extend(points)

    def _take(self, slot: Slot) -> list[Point]:
        """Points that then fail to arrive come with the trial's result."""
        with self._lock:
            return self._points.pop(slot, [])

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        self._live.pop(trial.slot, None)  # what is still queued of its start and curve is covered by the record
        self._take(trial.slot)
        self.put(lambda runs: runs.settled(trial, result, params))

    def _serve(self) -> None:
        wait, failing_since = FIRST_WAIT, None
        while not self._abandoned and (self._runs is None or self._work or not self._closing.is_set()):
            try:
                self._step()
                wait, failing_since = FIRST_WAIT, None
            except Exception as error:  # MLflow passes on whatever its database or server raised
                failing_since = failing_since or time.monotonic()
                patience = PATIENCE if self._runs else PATIENCE_IF_UNREACHED
                if refused(error) or (self._closing.is_set() and time.monotonic() - failing_since > patience):
                    self.problem = self.problem or cause(error)
                    self._abandoned = self._runs is None or not refused(error)
                else:
                    time.sleep(min(wait, 2.0)) if self._closing.is_set() else self._closing.wait(wait)
                    wait = min(2 * wait, LONGEST_WAIT)
        with suppress(Exception):  # the next launch ends the runs that this leaves open
            if self._runs:
                self.problem = self.problem or self._runs.left_out
                self._runs.close()

    def _step(self) -> None:
        if self._runs is None:
            self._runs = self._connect()
            self._connected(self._runs.experiment)
        elif not self._work:
            self._wake.wait()
            self._wake.clear()
        else:
            slot, work = item = self._work.popleft()
            try:
                if slot is None or self._lasts(slot):
                    work(self._runs)
            except Exception as error:
                if not refused(error):  # to the back, so that one bad request holds up no other
                    self._work.append(item)
                raise

    def _lasts(self, slot: Slot) -> bool:
        while (began := self._live.get(slot)) is not None and not self._closing.is_set():
            if time.monotonic() - began > max(BRIEF_SECONDS, len(self._live) / SHOWN_A_SECOND):
                break
            time.sleep(0.1)
        return slot in self._live

    def finish(self, seconds: float | None = None) -> bool:
        """Wait for the queue to be written. Returns whether that is over."""
        self.start()
        self._closing.set()
        self._wake.set()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def abandon(self, seconds: float) -> None:
        """Skip the queue, and wait only so long for the open runs to get a final status."""
        self._abandoned = True
        if self._thread.ident is not None:
            self.finish(seconds)
