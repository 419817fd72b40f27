"""Trials one after another in this process, where a debugger can reach them."""

import math
import re
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psutil

from sweeper.execution import cards, children, restoring
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.process import environment, limited_threads
from sweeper.execution.resources import Share
from sweeper.execution.running import Send, TimedOut, execute, timed_out, with_logged
from sweeper.objectives import closure, output, own_mlflow
from sweeper.plan.cells import Plan
from sweeper.records import TrialResult, TrialSpec

REMEDY = "runner=ray gives each trial a clean process."
CHANGED = (
    "A trial changed a value that the function uses from outside itself. An inline run cannot undo that, so later "
    f"trials see it; {REMEDY}"
)
RUINED = f"After a CUDA error this process cannot use the card again, and an inline run has no other; {REMEDY}"


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: Any) -> None:
        raise TimedOut

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _spared(earlier: list[psutil.Process]) -> list[psutil.Process]:
    """Those that were there before, with theirs; and the two that `multiprocessing` keeps for the life of a process."""
    found = []
    for process in children.living():
        with suppress(psutil.Error):
            if re.search(r"multiprocessing\.(resource_tracker|forkserver)", " ".join(process.cmdline())):
                found += [process] * (process.ppid() == psutil.Process().pid)
            elif process in earlier:
                found += [process, *process.children(recursive=True)]
    return found


class Inline:
    def __init__(self, plan: Plan, interrupts: Interrupts) -> None:
        self.plan, self.source, self.interrupts = plan, plan.source, interrupts
        self.objective = plan.objective
        self.tracked = plan.spec.mlflow.enabled and self.source.users_own
        self.state = self._state()

    def _state(self) -> str | None:
        """Of the values that the objective uses. Where those of a file cannot be told, it never comes out the same."""
        if not self.source.users_own:
            return None
        found = closure.Fingerprint(self.objective, "", [])
        return uuid.uuid4().hex if found.doubt and self.source.given is None else found.digest

    def run(self, spec: TrialSpec, send: Send, timeout: float | None) -> TrialResult:
        source, earlier, result = self.source, children.living(), None
        send("started", None)
        try:
            with (
                own_mlflow.redirected(source.reference, self.tracked),
                restoring.restored(),
                environment(cards.HIDDEN if self.plan.spec.resources.gpus == 0 else {}),
                source.as_script(),
                children.spawning(source.code, with_main=source.given is not None),
                output.captured() as printed,
                self.interrupts.immediately(),
                time_limit(timeout),
            ):
                result = execute(self.objective, spec, send, source.code.unforeseen)
        except TimedOut:
            result = timed_out(timeout or 0)
        finally:
            if result is None or result.state != "complete":  # one that ends well may keep a pool for the next
                children.end(_spared(earlier))
        self.interrupts.check()  # an objective may have swallowed the interrupt and returned a part of its work
        result.log = output.as_log(printed) + result.log
        if "CUDA error" in result.error:
            send("warning", RUINED)
        self._reset(send)
        return with_logged(result, send) if self.tracked else result

    def _reset(self, send: Send) -> None:
        """A file whose values a trial has changed is run again; a function in memory cannot be."""
        if self.state is None or self._state() == self.state:
            return
        if self.source.given is None and self.source.path:
            self.source.code.forget()
            with own_mlflow.redirected(self.source.reference, self.tracked):
                self.objective = self.source.load()
            self.state = self._state()
        else:
            send("warning", CHANGED)
            self.state = None


def run_inline(dispatcher: Dispatcher, share: Share, interrupts: Interrupts) -> None:
    inline = Inline(dispatcher.plan, interrupts)
    children.adopt_orphans()
    try:
        with limited_threads(share.threads):
            while spec := dispatcher.next():
                spec.threads, spec.gpus = share.threads, share.gpus
                send = partial(dispatcher.receive, spec.slot)
                limit = min(dispatcher.plan.spec.trial.timeout or math.inf, dispatcher.seconds_left())
                result = inline.run(spec, send, limit if math.isfinite(limit) else None)
                if result.state == "failed":
                    dispatcher.seconds_left()
                dispatcher.finish(spec.slot, result)
                dispatcher.tick()
    finally:
        children.adopt_orphans(False)
