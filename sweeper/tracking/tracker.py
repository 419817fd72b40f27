"""Writes to MLflow on a thread of its own: a slow or broken MLflow never stops a sweep."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sweeper.errors import redact
from sweeper.results import Entry, Listener, Outcome, Point, Slot
from sweeper.tracking.runs import Runs

# Showing a trial as running doubles what it costs in MLflow, so one that ends this soon is written once.
BRIEF_SECONDS = 0.5


class Tracker(Listener):
    def __init__(self, connect: Callable[[], Runs], connected: Callable[[str], None]) -> None:
        """`connected` is told the experiment's id."""
        self.problem: str | None = None
        self._connect, self._connected = connect, connected
        self._work: deque[tuple[Slot | None, Callable[[Runs], None]] | None] = deque()
        self._wake = threading.Semaphore(0)
        self._points: dict[Slot, list[Point]] = {}
        self._live: dict[Slot, float] = {}
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="mlflow", daemon=True)

    def start(self) -> None:
        """Work that was queued before is kept. Call it once the main thread has done its large imports."""
        if self._thread.ident is None:
            self._thread.start()

    def put(self, work: Callable[[Runs], None], while_running: Slot | None = None) -> None:
        if self.problem is None:
            self._work.append((while_running, work))
            self._wake.release()

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self._live[slot] = time.monotonic()
        self.put(lambda runs: runs.started(slot, params, seed), slot)

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        with self._lock:
            if slot not in self._points:
                self.put(lambda runs: runs.reported(slot, self._take(slot)), slot)
            self._points.setdefault(slot, []).extend(points)

    def _take(self, slot: Slot) -> list[Point]:
        with self._lock:
            return self._points.pop(slot, [])

    def settled(self, entry: Entry, outcome: Outcome, params: Mapping[str, Any]) -> None:
        self._live.pop(entry.slot, None)  # what is still queued of its start and curve is covered by the record
        self._take(entry.slot)
        self.put(lambda runs: runs.settled(entry, outcome, params))

    def _serve(self) -> None:
        runs = None
        try:
            runs = self._connect()
            self._connected(runs.experiment)
            while self._wake.acquire() and (item := self._work.popleft()):
                if item[0] is None or self._lasts(item[0]):
                    item[1](runs)
        except Exception as error:  # MLflow passes on whatever its database or server raised
            self._fail(error)
        try:
            if runs:
                runs.close()
        except Exception as error:
            self._fail(error)

    def _lasts(self, slot: Slot) -> bool:
        if (began := self._live.get(slot)) is not None:
            time.sleep(max(0.0, began + BRIEF_SECONDS - time.monotonic()))
        return slot in self._live

    def _fail(self, error: Exception) -> None:
        self.problem = self.problem or redact(str(error).strip() or type(error).__name__).splitlines()[0][:200]

    def close(self, patience: float | None = None) -> None:
        """Finish the queue and give every run a final status. With `patience`, skip the queue and wait only so long."""
        if patience is None:
            self.start()
            self._work.append(None)
        else:
            self._work.appendleft(None)
        self._wake.release()
        if self._thread.ident is not None:
            self._thread.join(patience)
