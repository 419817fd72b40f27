"""Trials in processes of their own, so that none can change the next, and a crash or a hang costs only itself.

    worker ── keeper ── runner ── whatever the trial starts

The keeper imports the objective once, and forks a runner for each trial. It is no child of the worker, so nothing that
ends the worker ends it; it notices, and ends all that is below it.
"""

import atexit
import faulthandler
import gc
import importlib
import io
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from threadpoolctl import ThreadpoolController, threadpool_limits

from sweeper.errors import Refusal
from sweeper.executors import children, restoring
from sweeper.executors.process import environment, thread_variables, versions
from sweeper.executors.running import Send, execute, timed_out, with_logged
from sweeper.objectives import output, own_mlflow
from sweeper.objectives.source import Source
from sweeper.records import TrialResult, TrialSpec

WATCH_SECONDS = 0.1
POLL_SECONDS = 0.5
_NOT_FORKABLE = ("jax", "tensorflow")


@dataclass(frozen=True)
class Setting:
    source: Source
    threads: int
    tracked: bool
    lasting: bool
    """One runner takes trial after trial, until one fails."""
    libraries: Sequence[str] = ()
    """Imported once, for all runners."""
    preloads: bool = True
    """Whether the keeper imports the objective too."""


class Apart:
    """The worker's side."""

    def __init__(self, setting: Setting, forked: Callable[[], None] = lambda: None) -> None:
        """`forked` is called in the keeper."""
        self.setting, self.forked = replace(setting, preloads=not setting.lasting), forked
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.pipes: tuple[Connection, Connection] | None = None

    def _start(self) -> Connection:
        while self.pipes is None:
            (near, far), (lifeline, held) = Pipe(), Pipe()
            self.pipes = near, lifeline
            versions()
            with own_mlflow.redirected(self.setting.source.reference, self.setting.tracked):
                if (middle := os.fork()) == 0:
                    if os.fork() == 0:
                        near.close()
                        lifeline.close()
                        _ending(partial(_keep, self.setting, far, held, self.log.fileno(), self.forked))
                    os._exit(0)
            os.waitpid(middle, 0)
            far.close()
            held.close()
            try:
                near.recv()
            except (EOFError, OSError):
                self.close()
                if not self.setting.preloads:
                    raise
                self.setting = replace(self.setting, preloads=False)
                self.log.truncate(0)
        return self.pipes[0]

    def run(self, spec: TrialSpec, send: Send, timeout: float | None) -> TrialResult:
        started, deadline, result = time.time(), None, None
        try:
            (pipe := self._start()).send(spec)
            while result is None:
                if pipe.poll(POLL_SECONDS if deadline is None else min(POLL_SECONDS, deadline - time.monotonic())):
                    kind, payload = pipe.recv()
                    if kind == "result":
                        result = payload
                        break
                    if kind == "started" and timeout:
                        deadline = time.monotonic() + timeout
                    send(kind, payload)
                if self.setting.tracked and (points := own_mlflow.receiver().new_points()):
                    send("logged", points)
                if deadline is not None and time.monotonic() > deadline:
                    self.close()
                    result = timed_out(timeout or 0)
        except (EOFError, OSError):
            error = f"A worker died: {_fate(self.close())}."
            result = TrialResult("failed", error=error, started=started, seconds=time.time() - started, lost=True)
        self.log.seek(max(0, os.fstat(self.log.fileno()).st_size - output.LOG_BYTES))
        result.log = output.as_log(self.log.read()) + result.log
        self.log.truncate(0)
        return with_logged(result, send) if self.setting.tracked else result

    def close(self) -> int | None:
        """Returns, with the runner's exit status if it died, once all that the keeper started has ended."""
        status = None
        if self.pipes:
            (pipe, lifeline), self.pipes = self.pipes, None
            with pipe, lifeline, suppress(EOFError, OSError):
                with suppress(OSError):
                    lifeline.send(None)
                status = lifeline.recv()
        return status


def _fate(status: int | None) -> str:
    if status is None or status == -signal.SIGKILL:
        return "the trial's process was killed, perhaps by the system for memory"
    if status < 0:
        return f"the trial's process crashed ({signal.strsignal(-status)})"
    return f"the trial's process exited with status {status}"


def _ending(work: Callable[[], None]) -> NoReturn:
    """A forked process must never return into the code that forked it."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _keep(setting: Setting, pipe: Connection, lifeline: Connection, log: int, forked: Callable[[], None]) -> None:
    gc.freeze()  # the worker's objects are not this process's to finalise
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for fd in (1, 2)
    )
    faulthandler.enable()
    forked()
    children.adopt_orphans()
    setting.source.code.activate()
    done, status = mmap.mmap(-1, 1), None

    def watch(*_: Any) -> None:
        if lifeline.poll():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise SystemExit

    try:
        pools, objective = _preload(setting)
        pipe.send("ready")
        signal.signal(signal.SIGALRM, watch)
        signal.setitimer(signal.ITIMER_REAL, WATCH_SECONDS, WATCH_SECONDS)
        while status is None:
            done[0] = 0
            if (runner := os.fork()) == 0:
                lifeline.close()
                _ending(lambda: _serve(setting, objective, pools, pipe, done))
            ended = os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1])
            status = None if done[0] else ended
            children.end()
    except SystemExit:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        children.end()
        with suppress(OSError):
            lifeline.send(status)


def _held() -> tuple[int, int]:
    return len(os.listdir("/dev/fd")), threading.active_count()  # noqa: PTH208


def _preload(setting: Setting) -> tuple[ThreadpoolController | None, Any]:
    """On one thread, since a pool of them does not survive a fork. Nor do a card's context or an open connection:
    where importing the objective leaves such things, the keeper gives up, and each runner imports it."""
    objective = None
    threadpool_limits(1)
    with environment(thread_variables(1)):
        for name in setting.libraries:
            importlib.import_module(name)
        if setting.preloads:
            before = _held()
            with suppress(Refusal):
                objective = setting.source.load()
            torch = sys.modules.get("torch")
            busy = torch and (torch.cuda.is_initialized() or torch.get_num_threads() > 1)
            if not objective or busy or _held() != before or any(name in sys.modules for name in _NOT_FORKABLE):
                raise SystemExit
    os.environ.update(thread_variables(setting.threads))
    pools = ThreadpoolController() if setting.threads > 1 else None
    gc.freeze()
    return pools, objective


def _serve(setting: Setting, objective: Any, pools: ThreadpoolController | None, pipe: Connection, done: Any) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    atexit._clear()
    source, lock = setting.source, threading.Lock()

    def send(kind: str, payload: Any) -> None:
        with lock:
            pipe.send((kind, payload))

    if pools:
        pools.limit(limits=setting.threads)
    children.pickle_by_value({"__main__", *source.code.in_memory})
    while not done[0]:
        try:
            spec = pipe.recv()
            objective = objective or source.load()
        except EOFError:
            return
        except Refusal as refusal:
            result = TrialResult("failed", error=f"On a worker, {refusal}", started=time.time())
        else:
            with ExitStack() as stack:
                for context in (source.as_script(), children.spawning(source.code, with_main=False)):
                    stack.enter_context(context)
                stack.enter_context(restoring.restored()) if setting.lasting else None
                send("started", None)
                result = execute(objective, spec, send, source.code.unforeseen)
        if not setting.lasting or result.state == "failed":
            restoring.end_mlflow_runs()
            atexit._run_exitfuncs()
            gc.collect()  # files that the trial left open are written out
            done[0] = 1
        with suppress(ValueError, OSError):
            sys.stdout.flush()
        send("result", result)
