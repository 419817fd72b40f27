"""The queue between a launch and MLflow. A slow or broken MLflow never holds up a sweep."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from sweeper.records import Listener, Manifest, Point, Slot, TrialResult, TrialRow
from sweeper.tracking import backend
from sweeper.tracking.process import MlflowError, MlflowProcess
from sweeper.tracking.sweep_runs import SweepRuns

# Showing a trial as running doubles what it costs in MLflow, so one that ends this soon is written only once.
BRIEF_SECONDS = 0.5
SHOWN_PER_SECOND = 4  # with many trials at once, "brief" grows so that no more than this many are shown as running

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 15.0
LONGEST_RETRY_SECONDS_AT_END = 2.0
# Once the sweep has ended, an MLflow that has failed for this long is left to the next launch.
GIVE_UP_SECONDS = 30.0
GIVE_UP_SECONDS_IF_NEVER_REACHED = 5.0

Work = Callable[[SweepRuns], None]
"""A piece of work is a method of `SweepRuns`, with its other arguments bound by `functools.partial`."""

_Task = Callable[[MlflowProcess[SweepRuns]], None]


class Tracker(Listener):
    """Queue what a launch reports, and write it to MLflow from a thread, trying again what fails."""

    def __init__(self, manifest: Manifest, folder: Path, experiment: str, on_connected: Callable[[str], None]) -> None:
        """`experiment` is the experiment's name. `on_connected` is called with its id, from the tracker's thread."""
        self.problem: str | None = None
        """This says why MLflow is not up to date, if it is not."""
        self._open_runs = partial(SweepRuns, manifest, folder, backend.tracking_uri(folder.parent), experiment)
        self._on_connected = on_connected
        self._is_connected = False
        self._is_abandoned = False
        self._thread: threading.Thread | None = None
        self._tasks: deque[_Task] = deque()
        self._wake = threading.Event()
        self._finishing = threading.Event()
        self._running_since: dict[Slot, float] = {}
        self._unsent_points: dict[Slot, list[Point]] = {}
        self._points_lock = threading.Lock()

    def start(self) -> None:
        """Start writing, unless that has begun. Work that was queued before is kept."""
        if self._thread is None:
            process = MlflowProcess(self._open_runs)
            self._thread = threading.Thread(target=self._run, args=[process], name="mlflow", daemon=True)
            self._thread.start()

    def put(self, work: Work) -> None:
        """Queue a piece of work."""
        self._enqueue(lambda process: process.call(work))

    def finish(self, seconds: float | None = None) -> bool:
        """Wait for the queue to be written, for at most `seconds`. Return whether the tracker has stopped."""
        self.start()
        assert self._thread is not None
        self._finishing.set()
        self._wake.set()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def abandon(self, seconds: float) -> None:
        """Drop the queue, and wait at most `seconds` for the open runs to get a final status."""
        self._is_abandoned = True
        if self._thread is not None:
            self.finish(seconds)

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        """Queue showing a trial as running."""
        self._running_since[slot] = time.monotonic()
        self._enqueue(partial(self._send_start, slot, params, seed))

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        """Queue a running trial's new points. All that gather before their turn go in one request."""
        with self._points_lock:
            if slot not in self._unsent_points:
                self._unsent_points[slot] = []
                self._enqueue(partial(self._send_points, slot))
            self._unsent_points[slot].extend(points)

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Queue a trial's record, which also covers whatever is still queued of its start and its curve."""
        self._running_since.pop(trial.slot, None)
        self._take_points(trial.slot)
        if trial.state != "failed":  # The queue may grow long, and the ledger has the curve.
            result = replace(result, curve=[])
        self.put(partial(SweepRuns.finish_trial, trial=trial, result=result, params=params))

    def _enqueue(self, task: _Task) -> None:
        """Add a task for the thread, unless the tracker has been abandoned."""
        if not self._is_abandoned:
            self._tasks.append(task)
            self._wake.set()

    def _take_points(self, slot: Slot) -> list[Point]:
        """Remove and return the points of a trial that have not been sent."""
        with self._points_lock:
            return self._unsent_points.pop(slot, [])

    # The rest runs on the tracker's thread.

    def _run(self, process: MlflowProcess[SweepRuns]) -> None:
        """Write the queue until the launch ends, and then end the runs that are still open."""
        with closing(process):
            self._write_queue(process)
            if self._is_connected:
                with suppress(MlflowError):  # the next launch ends the runs that this leaves open
                    self.problem = self.problem or process.call(attrgetter("client.upload_problem"))
                    process.call(SweepRuns.end_running_runs)

    def _write_queue(self, process: MlflowProcess[SweepRuns]) -> None:
        """Take step after step until none is left, with growing pauses while they fail."""
        pause = FIRST_RETRY_SECONDS
        failing_since = None
        while not self._is_done():
            try:
                self._step(process)
            except MlflowError as error:
                failing_since = failing_since or time.monotonic()
                if error.permanent and self._is_connected:  # other requests may still be accepted
                    self.problem = self.problem or error.message
                elif error.permanent or self._has_waited_enough(failing_since):
                    self.problem = self.problem or error.message
                    self._is_abandoned = True
                else:
                    self._pause(pause)
                    pause = min(2 * pause, LONGEST_RETRY_SECONDS)
            else:
                pause = FIRST_RETRY_SECONDS
                failing_since = None

    def _is_done(self) -> bool:
        """Return whether the thread has nothing more to write."""
        return self._is_abandoned or (self._is_connected and self._finishing.is_set() and not self._tasks)

    def _has_waited_enough(self, failing_since: float) -> bool:
        """Return whether to leave a failing MLflow to the next launch."""
        limit = GIVE_UP_SECONDS if self._is_connected else GIVE_UP_SECONDS_IF_NEVER_REACHED
        return self._finishing.is_set() and time.monotonic() - failing_since > limit

    def _pause(self, seconds: float) -> None:
        """Wait before the next attempt, but not for long once the launch is waiting for us."""
        if self._finishing.is_set():
            time.sleep(min(seconds, LONGEST_RETRY_SECONDS_AT_END))
        else:
            self._finishing.wait(seconds)

    def _step(self, process: MlflowProcess[SweepRuns]) -> None:
        """Connect, or carry out the next task, or wait for one."""
        if not self._is_connected:
            self._on_connected(process.call(attrgetter("experiment")))
            self._is_connected = True
        elif self._tasks:
            task = self._tasks.popleft()
            try:
                task(process)
            except MlflowError as error:
                if not error.permanent:
                    self._tasks.append(task)  # at the back, so that one bad request holds up no other
                raise
        else:
            self._wake.wait()
            self._wake.clear()

    def _send_start(self, slot: Slot, params: Mapping[str, Any], seed: int, process: MlflowProcess[SweepRuns]) -> None:
        """Show a trial as running, unless it turns out to be brief."""
        if self._keeps_running(slot):
            process.call(partial(SweepRuns.start_trial, slot=slot, params=params, seed=seed))

    def _send_points(self, slot: Slot, process: MlflowProcess[SweepRuns]) -> None:
        """Send a running trial's unsent points. Any that fail to arrive come later, with its record."""
        if self._keeps_running(slot):
            points = self._take_points(slot)
            if points:
                process.call(partial(SweepRuns.log_curve, slot=slot, points=points))

    def _keeps_running(self, slot: Slot) -> bool:
        """Wait until a trial has ended or is no longer brief. Return whether it is still running."""
        while not self._finishing.is_set():
            started = self._running_since.get(slot)
            brief = max(BRIEF_SECONDS, len(self._running_since) / SHOWN_PER_SECOND)
            if started is None or time.monotonic() - started > brief:
                break
            time.sleep(0.1)
        return slot in self._running_since
