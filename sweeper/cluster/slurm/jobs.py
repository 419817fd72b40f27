"""The worker jobs of one launch. A thread talks to Slurm, so that a slow controller holds up no trial."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from sweeper.cluster.slurm.commands import SlurmError
from sweeper.execution.losses import Fate

POLL_SECONDS = 15.0
LEAST_POLL_SECONDS = 2.0
IDLE_SECONDS = 20.0  # a job that is not needed is kept this long, in case the next trials are about to come
JOIN_SECONDS = 600.0
BACK_OFF_SECONDS = 60.0
MOST_FAILED_STARTS = 3
SETTLE_SECONDS = 1.0  # a job's processes may be signalled this long before its state changes
PATIENCE_SECONDS = 90.0  # for a job to finish ending

WAITING = ("PENDING", "CONFIGURING")
ENDING = "COMPLETING"
GONE = "GONE"  # Slurm no longer lists it
_ACTIVE = (*WAITING, "RUNNING", "SUSPENDED")
_NOT_ITS_OWN_FAULT = ("CANCELLED", "PREEMPTED")


class Queue(Protocol):
    """The part of Slurm that holds one launch's jobs. Each method may raise `SlurmError`."""

    def submit(self) -> str:
        """Submit a worker job, and return its id."""

    def states(self) -> dict[str, tuple[str, str]]:
        """Return each job's state, and the reason for which it waits."""

    def cancel(self, job_ids: list[str]) -> None:
        """Cancel some jobs."""

    def last_words(self, job_id: str) -> str:
        """Say what a job printed last, and where its log is."""


@dataclass
class _Job:
    """What is known of one job."""

    id: str
    since: float
    """It has been in its state since this time."""
    last_needed: float
    state: str = "PENDING"
    has_joined: bool = False
    is_cancelled: bool = False

    @property
    def is_active(self) -> bool:
        """Whether it works or will work."""
        return self.state in _ACTIVE and not self.is_cancelled


class WorkerJobs:
    """Submits jobs while trials wait, replaces those that end, and cancels those that are idle."""

    def __init__(self, queue: Queue, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.notes: deque[str] = deque()
        """These messages for the user are yet to be shown."""
        self.failure: str | None = None
        """This says why no worker can be had, once that is clear."""
        self._queue = queue
        self._most = most
        self._clock = clock
        self._jobs: dict[str, _Job] = {}
        self._wanted = 0
        self._joined: Collection[str] = ()
        self._busy: Collection[str] = ()
        self._states_as_of = -math.inf
        self._next_submission = -math.inf
        self._failed_starts = 0
        self._wake = threading.Event()
        self._stop = threading.Event()

    def want(self, count: int, joined: Collection[str], busy: Collection[str]) -> None:
        """Say how many workers the trials need, which jobs are nodes of the cluster now, and which run a trial."""
        count = min(count, self._most)
        if count > self._wanted or set(joined) != set(self._joined):
            self._wake.set()
        self._wanted = count
        self._joined = joined
        self._busy = busy

    def fate(self, job_id: str, failed_at: float) -> Fate | None:
        """Return what had become of a job when one of its trials failed, or None until Slurm has said."""
        job = self._jobs.get(job_id)
        if job is None or job.is_cancelled:
            return "withdrawn"
        if job.state == ENDING or self._states_as_of < failed_at + SETTLE_SECONDS:
            self._wake.set()
            return "withdrawn" if self._clock() - failed_at > PATIENCE_SECONDS else None
        if job.state == "OUT_OF_MEMORY" or (job.state == "RUNNING" and job_id in self._joined):
            return "unrelated"
        return "timed out" if job.state == "TIMEOUT" else "withdrawn"

    def update(self) -> None:
        """Read the jobs' states, and then submit or cancel some."""
        try:
            if self._jobs:
                self._read_states()
            self._cancel_useless()
            self._submit_missing()
        except SlurmError as error:
            self.notes.append(f"Slurm is asked again in a while ({error}).")

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Keep calling `update` in a thread."""
        thread = threading.Thread(target=self._keep_updating, name="slurm", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            self._wake.set()
            thread.join()

    def _keep_updating(self) -> None:
        """Update now and then, and sooner when something has changed."""
        try:
            while not self._stop.is_set():
                self._wake.clear()
                self.update()
                self._stop.wait(LEAST_POLL_SECONDS)
                self._wake.wait(POLL_SECONDS - LEAST_POLL_SECONDS)
        except OSError as error:
            self.failure = f"Worker jobs cannot be submitted: {error}."

    def _read_states(self) -> None:
        """Bring each job's state up to date."""
        now = self._clock()
        states = self._queue.states()
        for job in self._jobs.values():
            if job.id in self._joined and not job.has_joined:
                job.has_joined = True
                self._failed_starts = 0
            if job.state not in (*_ACTIVE, ENDING):
                continue
            state, reason = states.get(job.id, (GONE, ""))
            if state == "PENDING" and reason not in ("None", "Priority", "Resources"):
                self.notes.append(f"Slurm keeps a worker job waiting: {reason}.")
            if state != job.state:
                job.state = state
                job.since = now
                has_ended = state not in (*_ACTIVE, ENDING, *_NOT_ITS_OWN_FAULT)
                if has_ended and not (job.has_joined or job.is_cancelled):
                    self._on_failed_start(f"ended before it joined. {self._queue.last_words(job.id)}")
        self._states_as_of = now

    def _on_failed_start(self, what_happened: str) -> None:
        """Count a job that never became a worker. After several in a row, give up, or wait if other jobs work."""
        self._failed_starts += 1
        if self._failed_starts < MOST_FAILED_STARTS:
            return
        self._next_submission = self._clock() + BACK_OFF_SECONDS
        if any(job.has_joined for job in self._jobs.values()):
            self.notes.append(f"A worker job {what_happened}")
        elif not any(job.is_active and job.state == "RUNNING" for job in self._jobs.values()):
            self.failure = f"{self._failed_starts} worker jobs have failed. The last {what_happened}"

    def _cancel_useless(self) -> None:
        """Cancel the jobs that run without being nodes, and those that have not been needed for a while."""
        now = self._clock()
        active = [job for job in self._jobs.values() if job.is_active]
        # Those that are kept come first: the busy, then the joined, and then the oldest.
        active.sort(key=lambda job: (job.id not in self._busy, job.id not in self._joined))
        useless = []
        for position, job in enumerate(active):
            has_left = job.has_joined and job.id not in self._joined
            never_joined = not job.has_joined and job.state == "RUNNING" and now - job.since > JOIN_SECONDS
            if not has_left and (position < self._wanted or job.id in self._busy):
                job.last_needed = now
            if never_joined or now - job.last_needed > IDLE_SECONDS:
                useless.append((job, never_joined))
        if useless:
            self._queue.cancel([job.id for job, _ in useless])
        for job, never_joined in useless:
            job.is_cancelled = True
            if never_joined:
                self._on_failed_start(f"did not join in time. {self._queue.last_words(job.id)}")

    def _submit_missing(self) -> None:
        """Submit jobs until there are as many as wanted, and no more than `most` with those that are ending."""
        now = self._clock()
        active = sum(job.is_active for job in self._jobs.values())
        ending = sum(job.state == ENDING and now - job.since < PATIENCE_SECONDS for job in self._jobs.values())
        for _ in range(min(self._wanted, self._most - ending) - active):
            if now < self._next_submission or self.failure or self._stop.is_set():
                return
            try:
                job_id = self._queue.submit()
            except SlurmError:
                self._next_submission = now + BACK_OFF_SECONDS
                raise
            self._jobs[job_id] = _Job(job_id, since=now, last_needed=now)
