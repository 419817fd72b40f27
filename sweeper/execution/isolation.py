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
import math
import os
import signal
import socket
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
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from threadpoolctl import ThreadpoolController, threadpool_limits

from sweeper.errors import Refusal
from sweeper.execution import children, restoring
from sweeper.execution.process import environment, thread_variables, uncollected, versions
from sweeper.execution.running import Send, execute, timed_out, with_logged
from sweeper.objectives import output, own_mlflow
from sweeper.objectives.source import Source
from sweeper.records import TrialResult, TrialSpec

GRACE_SECONDS = 0.3
POLL_SECONDS = 0.5
_NOT_FORKABLE = ("jax", "tensorflow")


@dataclass(frozen=True)
class Setting:
    source: Source
    tracked: bool
    lasting: bool
    """One runner takes trial after trial, until one fails."""
    libraries: Sequence[str] = ()
    """Imported once, for all runners."""
    preloads: bool = True
    """Whether the keeper imports the objective too."""
    threads: int = 1


class Apart:
    """The worker's side."""

    def __init__(self, setting: Setting, forked: Callable[[], None] = lambda: None) -> None:
        """`forked` is called in the keeper."""
        self.setting, self.forked = replace(setting, preloads=not setting.lasting), forked
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.lifeline: Connection | None = None
        """To the keeper. Each pipe sent down it ends the present runner and starts another; it answers with how each
        runner ended."""
        self.pipe: Connection | None = None
        self._unread = 0

    def _start_keeper(self) -> Connection:
        while True:
            near, far = Pipe()
            versions()
            with own_mlflow.redirected(self.setting.source.reference, self.setting.tracked):
                if (middle := os.fork()) == 0:
                    if os.fork() == 0:
                        near.close()
                        _ending(partial(_keep, self.setting, far, self.log.fileno(), self.forked))
                    os._exit(0)
            os.waitpid(middle, 0)
            far.close()
            try:
                near.recv()
                return near
            except EOFError:
                if not self.setting.preloads:
                    raise
                self.setting = replace(self.setting, preloads=False)
                self.log.truncate(0)

    def _next_runner(self) -> None:
        self.lifeline = self.lifeline or self._start_keeper()
        self.pipe, far = Pipe()
        with far:
            _send_pipe(self.lifeline, far)
        self._unread += 1

    def _ended(self, leaving: int) -> int | None:
        """Wait until all runners but the newest few have ended, with all that they started. Returns the last status."""
        status = None
        while self.lifeline and self._unread > leaving:
            status, self._unread = self.lifeline.recv(), self._unread - 1
        return status

    def run(self, spec: TrialSpec, send: Send, timeout: float | None) -> TrialResult:
        started, result, status = time.time(), None, None
        with suppress(EOFError, ConnectionError):
            if self.pipe is None:
                self._next_runner()
            result = self._follow(spec, send, timeout)
        try:
            if result is None or result.state == "failed" or not self.setting.lasting:
                self._next_runner()
                status = self._ended(leaving=2 if result and result.state != "failed" else 1)
        except (EOFError, ConnectionError):
            self.close()
        if result is None:
            error = f"A worker died: {_fate(status)}."
            result = TrialResult("failed", error=error, started=started, seconds=time.time() - started, lost=True)
        self.log.seek(max(0, os.fstat(self.log.fileno()).st_size - output.LOG_BYTES))
        result.log = output.as_log(self.log.read()) + result.log
        self.log.truncate(0)
        return with_logged(result, send) if self.setting.tracked else result

    def _follow(self, spec: TrialSpec, send: Send, timeout: float | None) -> TrialResult:
        assert self.pipe is not None
        self.pipe.send(spec)
        deadline = math.inf
        while (left := deadline - time.monotonic()) > 0:
            if self.pipe.poll(min(POLL_SECONDS, left)):
                try:
                    kind, payload = self.pipe.recv()
                except OSError:  # it died in the middle of a message
                    raise EOFError from None
                if kind == "result":
                    result: TrialResult = payload
                    return result
                if kind == "started" and timeout:
                    deadline = time.monotonic() + timeout
                send(kind, payload)
            if self.setting.tracked and (points := own_mlflow.receiver().new_points()):
                send("logged", points)
        return timed_out(timeout or 0)

    def close(self) -> None:
        """The keeper then ends, with all that is below it."""
        for connection in filter(None, (self.lifeline, self.pipe)):
            connection.close()
        self.lifeline, self.pipe, self._unread = None, None, 0


def _send_pipe(lifeline: Connection, pipe: Connection) -> None:
    """Not by `multiprocessing.reduction`, which from Python 3.14 on waits for an answer on the same line."""
    with socket.fromfd(lifeline.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as line:
        socket.send_fds(line, [b"."], [pipe.fileno()])


def _receive_pipe(lifeline: Connection) -> Connection:
    with socket.fromfd(lifeline.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as line:
        if not (handles := socket.recv_fds(line, 1, 1)[1]):
            raise EOFError
    return Connection(handles[0])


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


def _keep(setting: Setting, lifeline: Connection, log: int, forked: Callable[[], None]) -> None:
    gc.freeze()  # the worker's objects are not this process's to finalise
    os.setsid()
    faulthandler.disable()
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
    try:
        pools, objective = _preload(setting)
    except SystemExit:
        children.end()
        return
    with suppress(EOFError, OSError):
        lifeline.send("ready")
        while True:
            pipe = _receive_pipe(lifeline)
            if (runner := os.fork()) == 0:
                lifeline.close()
                _ending(partial(_serve, setting, objective, pools, pipe))
            pipe.close()
            status = _wait(runner, lifeline)
            children.end()
            lifeline.send(status)


def _wait(runner: int, lifeline: Connection) -> int | None:
    """Its exit status; or None if the worker speaks or goes first."""
    ended, signalled = os.pipe()
    os.set_blocking(signalled, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(signalled)
    try:
        deadline = None
        while not (found := os.waitpid(runner, os.WNOHANG))[0]:
            ready = wait([ended], max(0, deadline - time.monotonic())) if deadline else wait([ended, lifeline])
            if ended in ready:
                os.read(ended, 4096)
            if deadline and time.monotonic() > deadline:
                return None
            if lifeline in ready:  # one that is on its way out is given a moment, so that its status is known
                deadline = time.monotonic() + GRACE_SECONDS
        return os.waitstatus_to_exitcode(found[1])
    finally:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(ended)
        os.close(signalled)


def _held() -> tuple[int, int]:
    return len(os.listdir("/dev/fd")), threading.active_count()  # noqa: PTH208


def _preload(setting: Setting) -> tuple[ThreadpoolController | None, Any]:
    """On one thread, since a pool of them does not survive a fork. Nor do a card's context or an open connection:
    where importing the objective leaves such things, the keeper gives up, and each runner imports it."""
    objective = None
    threadpool_limits(1)
    with environment(thread_variables(1)), uncollected():
        for name in setting.libraries:
            with suppress(ImportError):  # the trial that needs it will say so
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


def _serve(setting: Setting, objective: Any, pools: ThreadpoolController | None, pipe: Connection) -> None:
    atexit._clear()
    source, lock = setting.source, threading.Lock()

    def send(kind: str, payload: Any) -> None:
        with lock:
            pipe.send((kind, payload))

    if pools:
        pools.limit(limits=setting.threads)
    children.pickle_by_value({"__main__", *source.code.in_memory})
    done = False
    while not done:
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
        if done := not setting.lasting or result.state == "failed":
            restoring.end_mlflow_runs()
            atexit._run_exitfuncs()
            gc.collect()  # files that the trial left open are written out
        with suppress(ValueError, OSError):
            sys.stdout.flush()
        send("result", result)
