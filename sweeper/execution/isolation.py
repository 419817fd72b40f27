"""Trials in processes of their own, so that none can change the next, and a crash or a hang costs only itself.

    caller ── template ── fork server ── trial process ── whatever the trial starts

The caller is the driver of an inline launch, or a Ray worker. It is never forked itself, because it may hold threads,
locks or a GPU context, none of which survives a fork. Instead it starts one fresh interpreter, the template, and keeps
it. For each launch the template forks a fork server, which imports the objective and then forks a process for each
trial. This module is the caller's side.
"""

import codecs
import functools
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sweeper.execution import gpus, spool, usage
from sweeper.execution.process import child_variables, thread_variables
from sweeper.execution.running import LESS_MEMORY, OUT_OF_MEMORY, out_of_memory_in
from sweeper.execution.settings import ProcessState, TrialSettings
from sweeper.execution.trial_process import TrialRequest
from sweeper.objectives import output, own_mlflow
from sweeper.records import TrialResult, TrialSpec
from sweeper.trial import Objective

Message = tuple[str, Any]
"""A kind and a payload. The kinds are those of `running.Send`, and `input` and `result`."""

TIMED_OUT = "Ran past trial.timeout"  # how such errors begin
KILLED_FOR_MEMORY = "A worker died: the system killed the trial for memory."  # how such errors begin
_KILLED = re.compile(r"(?i)killed|SIGKILL|(status|signal|code) (-?9|137)\b")
LAST_WORDS = 8000  # characters of a log
URGENT_KINDS = (*spool.STORED_KINDS, "input")  # the trial waits for an answer to these


class _Template:
    """The caller's handle on its template process."""

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "sweeper.execution.template", str(theirs.fileno())],
                env=child_variables() | thread_variables(1),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )


@functools.cache
def _template() -> _Template:
    """Return this process's template, starting it on the first call."""
    return _Template()


def _start_fork_server(log: "_Log") -> Connection:
    """Have the template fork a fork server, and return the lifeline to it."""
    if _template().process.poll() is not None:
        _template.cache_clear()
    lifeline, theirs = Pipe()
    with theirs:
        socket.send_fds(_template().socket, [b"."], [theirs.fileno(), log.file.fileno()])
    return lifeline


class _Log:
    """The file to which a fork server and its trial processes print."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._echoed = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def _read_from(self, offset: int) -> bytes:
        """Return the file's content from an offset on, without moving the position that its writers share."""
        size = os.fstat(self.file.fileno()).st_size
        return os.pread(self.file.fileno(), max(0, size - offset), offset)

    def echo(self) -> None:
        """Copy what is new to this process's standard error."""
        content = self._read_from(self._echoed)
        if content:
            self._echoed += len(content)
            print(self._decoder.decode(content), end="", file=sys.stderr, flush=True)

    def take(self) -> str:
        """Return the end of what was printed, and empty the file."""
        size = os.fstat(self.file.fileno()).st_size
        content = self._read_from(max(0, size - output.LOG_BYTES))
        self.file.truncate(0)
        self._echoed = 0
        return output.as_log(content)


class IsolatedRunner:
    """Runs one trial at a time in a trial process. Call `start`, then `poll` until it returns the result."""

    def __init__(self, settings: TrialSettings) -> None:
        self.use_settings(settings)
        self.echoes = False
        """If true, what trials print also appears on this process's standard error."""
        self.serves_input = False
        """If true, a trial that reads its input, as a debugger does, sends `input`, and is echoed from then on."""
        self.spool: Path | None = None
        """Trials write their large files below this folder, or else to the temporary one."""
        self._scratch: Path | None = None
        self._trial_has_read_input = False
        self._owes_receipt = False
        self._log = _Log()
        self._server_imports_objective = not settings.reuses_process
        self._lifeline: Connection | None = None
        self._connection: Connection | None = None
        self._request: TrialRequest | None = None
        self._process_id: int | None = None
        self._gpu_watch: usage.GpuWatch | None = None
        self._kills_before = 0
        self._timeout = math.inf
        self._started: float | None = None

    def use_settings(self, settings: TrialSettings) -> None:
        """Run the next trials with these settings, and with this process's present folder and variables.

        Once a trial has run, this has an effect only with `reuses_process`.
        """
        self._settings = settings
        self._state = ProcessState.for_trials(settings)
        self._process_has_settings = False

    @property
    def busy(self) -> bool:
        """Whether a trial has been started whose result `poll` has not yet returned."""
        return self._request is not None

    def memory_gb(self) -> float:
        """Return the memory that the running trial's processes hold now."""
        return usage.memory_gb(self._process_id) if self.busy and self._process_id else 0.0

    def start(
        self, spec: TrialSpec, timeout: float | None, wrap: Callable[[Objective], Objective] | None = None
    ) -> None:
        """Start a trial. Its `timeout`, in seconds, does not count the time to import the objective."""
        new_settings = None
        if self._settings.reuses_process and not self._process_has_settings:
            new_settings = (self._settings, self._state)
        self._remove_scratch()
        self._scratch = spool.new_path(self.spool) if self.spool else spool.temporary_spool()
        self._trial_has_read_input = False
        self._owes_receipt = False
        self._request = TrialRequest(spec, self._scratch, wrap, new_settings)
        self._process_has_settings = True
        self._timeout = timeout or math.inf
        self._started = None
        self._process_id = None
        self._kills_before = usage.out_of_memory_kills()
        self._send_request()

    def poll(self, seconds: float) -> list[Message]:
        """Collect the trial's messages for so many seconds, or up to one that should not wait, such as its result.

        A trial that has handed over a file goes on with the next call, so the driver must have the file by then.
        """
        if self._owes_receipt:
            self.answer("")
        messages = self._receive(seconds)
        self._owes_receipt = bool(messages) and messages[-1][0] in spool.STORED_KINDS
        self._echo()
        if self._settings.captures_mlflow and self.busy:
            points = own_mlflow.receiver().new_points()
            if points:
                messages.insert(0, ("logged", points))
        return messages

    def answer(self, line: str) -> None:
        """Answer the trial's `input` message with a line, or with "" for the end of the input."""
        assert self._connection is not None
        with suppress(ConnectionError):  # `poll` will say how it died
            self._connection.send(line)

    def close(self) -> None:
        """End the fork server, and with it the trial that is running and all that it started."""
        if self._connection and self._started is not None:  # before that, the server may be deep in an import
            self._stop_process()
        self._disconnect()
        self._request = None
        self._stop_gpu_watch()
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        """Remove the last trial's large files. They outlast its result, which may name some."""
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _echo(self) -> None:
        """Show what the trial has printed since the last call, if someone is watching it."""
        if self.echoes or self._trial_has_read_input:
            self._log.echo()

    def _send_request(self) -> None:
        """Send the request to the trial process, starting that and the fork server if need be."""
        with suppress(ConnectionError):  # `poll` will say how it died
            connection = self._connection or self._start_process()
            connection.send(self._request)

    def _start_process(self) -> Connection:
        """Have the fork server fork a trial process, and return the connection to it."""
        self._connection, theirs = Pipe()
        with theirs:
            if self._lifeline is None:
                self._lifeline = _start_fork_server(self._log)
                self._lifeline.send((self._settings, self._state, self._server_imports_objective))
            with socket.fromfd(self._lifeline.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as line:
                socket.send_fds(line, [b"."], [theirs.fileno()])
        return self._connection

    def _stop_process(self) -> int | None:
        """End the trial process with all that it started, and return its exit status if that is known."""
        status: int | None = None
        try:
            if self._lifeline:
                self._lifeline.send("stop")
                status = self._lifeline.recv()
        except (EOFError, ConnectionError):
            self._disconnect()
        if self._connection:
            self._connection.close()
        self._connection = None
        self._process_has_settings = False
        return status

    def _disconnect(self) -> None:
        """Close the connections, whereupon the fork server ends everything below it."""
        for connection in (self._lifeline, self._connection):
            if connection:
                connection.close()
        self._lifeline = None
        self._connection = None
        self._process_has_settings = False

    def _receive(self, seconds: float) -> list[Message]:
        """Read messages as `poll` describes, and end the trial if it has died or run out of time."""
        assert self._connection is not None
        messages: list[Message] = []
        until = time.monotonic() + seconds
        while self._connection.poll(max(0, min(until - time.monotonic(), self._seconds_to_timeout()))):
            try:
                kind, payload = self._connection.recv()
            except (EOFError, OSError):
                return messages + self._after_death()
            if kind == "result":
                return messages + self._finish(payload)
            if kind == "input" and not self.serves_input:
                self.answer("")
                continue
            messages.append((kind, payload))
            self._trial_has_read_input |= kind == "input"
            if kind == "started":
                self._on_started(payload)
            if kind in URGENT_KINDS or time.monotonic() > until:
                break
        if self._seconds_to_timeout() <= 0:
            error = f"{TIMED_OUT}={self._timeout:g} seconds. Raise the limit, or train for less."
            messages += self._finish(self._failure(error))
        return messages

    def _on_started(self, process_id: int) -> None:
        """Start the trial's clock, and the watch on its GPU."""
        self._started = time.monotonic()
        self._process_id = process_id
        if self._settings.measures_gpu and self._request and self._request.spec.gpus:
            self._gpu_watch = usage.GpuWatch(process_id)

    def _stop_gpu_watch(self) -> float | None:
        """Stop watching the trial's GPU, and return its peak memory there if that is known."""
        watch, self._gpu_watch = self._gpu_watch, None
        return watch.stop() if watch else None

    def _seconds_to_timeout(self) -> float:
        """Return how much longer the trial may run."""
        if self._started is None:
            return math.inf
        return self._started + self._timeout - time.monotonic()

    def _after_death(self) -> list[Message]:
        """Deal with a trial process that has gone without a result, and return the messages that follow from it."""
        status = self._stop_process()
        if self._lifeline is None and self._server_imports_objective and self._started is None:
            # The fork server gave up, since the objective does not survive a fork. Each trial now imports it.
            self._server_imports_objective = False
            self._log.take()
            self._send_request()
            return []
        return self._finish(self._failure(f"A worker died: {_cause_of_death(status)}.", lost=True))

    def _was_killed_for_memory(self, result: TrialResult) -> bool:
        """Return whether a trial failed because the kernel killed its process, or a program that it ran, for memory."""
        return bool(_KILLED.search(result.error)) and usage.out_of_memory_kills() > self._kills_before

    def _failure(self, error: str, lost: bool = False) -> TrialResult:
        """Return the result of a trial that could not send its own."""
        seconds = 0.0 if self._started is None else time.monotonic() - self._started
        return TrialResult("failed", error=error, started=time.time() - seconds, seconds=seconds, lost=lost)

    def _finish(self, result: TrialResult) -> list[Message]:
        """Complete a result with what the trial printed and logged, and return the trial's last messages."""
        had_gpu = bool(self._request and self._request.spec.gpus)
        self._request = None
        if (peak_gb := self._stop_gpu_watch()) is not None:
            result.environment.setdefault(gpus.PEAK_MEMORY_KEY, peak_gb)
        if result.state == "failed" and self._was_killed_for_memory(result):
            result.error = f"{KILLED_FOR_MEMORY} {LESS_MEMORY}"
            result.lost = True
        if self._connection and (result.state == "failed" or not self._settings.reuses_process):
            self._stop_process()
        self._echo()
        printed = self._log.take()
        result.log = printed + result.log
        is_unexplained = result.state == "failed" and not result.error.startswith((OUT_OF_MEMORY, TIMED_OUT))
        if had_gpu and is_unexplained and not result.lost:  # a program may print more after its error, as torchrun does
            result.error = out_of_memory_in(printed[-LAST_WORDS:]) or result.error
        messages: list[Message] = []
        if self._settings.captures_mlflow:
            attachments, warnings = own_mlflow.receiver().take()
            result.attached |= attachments
            messages = [("warning", warning) for warning in warnings]
        return [*messages, ("result", result)]


def _cause_of_death(status: int | None) -> str:
    """Put a trial process's exit status into words."""
    if status is None or status == -signal.SIGKILL:
        return "the trial's process was killed"
    if status < 0:
        return f"the trial's process crashed ({signal.strsignal(-status)})"
    return f"the trial's process exited with status {status}"
