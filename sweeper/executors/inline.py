"""Trials one after another in this process, where a debugger can reach them."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeper.executors.interrupts import Interrupts
from sweeper.executors.process import limited_threads
from sweeper.executors.resources import Share
from sweeper.executors.running import TimedOut, execute, timed_out
from sweeper.schedule.schedule import Schedule


class Direct:
    """The channel of a trial that shares the driver's process."""

    def __init__(self, receive: Callable[[int, str, Any], None] = lambda *_: None) -> None:
        self.receive = receive

    def local(self, path: Path, lasting: bool = True) -> Path:
        return path

    def send(self, job: int, kind: str, payload: Any) -> None:
        self.receive(job, kind, payload)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: Any) -> None:
        raise TimedOut

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def run_inline(schedule: Schedule, share: Share, interrupts: Interrupts, tick: Callable[[], None]) -> None:
    plan, channel = schedule.plan, Direct(schedule.receive)
    with limited_threads(share.threads):
        while job := schedule.next():
            job.threads, job.gpus = share.threads, share.gpus
            schedule.receive(job.id, "started", None)
            try:
                with interrupts.immediately(), time_limit(plan.spec.trial.timeout):
                    result = execute(plan.objective, job, channel)
            except TimedOut:
                result = timed_out(plan.spec.trial.timeout or 0)
            interrupts.check()  # an objective may have swallowed the interrupt and returned a part of its work
            schedule.finish(job.id, result)
            tick()
