"""The trial process: it is forked from the fork server, and is the only process that calls the objective."""

import atexit
import gc
import io
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from sweeper.errors import Refusal
from sweeper.execution.running import execute
from sweeper.execution.settings import ProcessState, TrialSettings, apply_settings
from sweeper.execution.spool import STORED_KINDS
from sweeper.records import TrialResult, TrialSpec
from sweeper.trial import Objective


@dataclass(frozen=True)
class TrialRequest:
    """A request that a trial process run one trial."""

    spec: TrialSpec
    scratch: Path
    """The trial writes its large files here."""
    wrap: Callable[[Objective], Objective] | None = None
    """If given, the trial runs the objective that this makes of the real one."""
    new_settings: tuple[TrialSettings, ProcessState] | None = None
    """If given, a process that is reused takes these on first."""


class TrialProcess:
    """Runs the trials that arrive on a connection: one, or with `reuses_process` all up to the first failure."""

    def __init__(
        self, connection: Connection, settings: TrialSettings, objective: Objective | None, code_file: Path
    ) -> None:
        """`objective` is None if the fork server has not imported it."""
        self._connection = connection
        self._settings = settings
        self._objective = objective
        self._code_file = code_file
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    def serve(self) -> None:
        """Answer each request with the trial's messages and, last, its result."""
        atexit._clear()  # what the fork server registered is not this process's to run
        sys.stdin = _CallersInput(self._ask_for_line)
        if self._settings.threads > 1:
            threadpool_limits(self._settings.threads)
        is_last = False
        while not is_last:
            try:
                request = self._connection.recv()
            except (EOFError, ConnectionError):
                return
            result = self._run(request)
            _end_mlflow_runs()
            is_last = not self._settings.reuses_process or result.state == "failed"
            if is_last:
                atexit._run_exitfuncs()
                gc.collect()  # files that the trial left open are written out
            with suppress(ValueError, OSError):  # the trial may have closed it
                sys.stdout.flush()
            self._send("result", result)

    def _run(self, request: TrialRequest) -> TrialResult:
        """Run one trial, importing the objective first if need be."""
        if request.new_settings:
            self._settings, state = request.new_settings
            apply_settings(self._settings, state, self._code_file)
            threadpool_limits(self._settings.threads)
            self._objective = None
        source = self._settings.source
        try:
            self._objective = self._objective or source.load()
        except Refusal as refusal:
            return TrialResult("failed", error=f"On a worker, {refusal}", started=time.time())
        objective = request.wrap(self._objective) if request.wrap else self._objective
        self._send("started", os.getpid())
        with source.as_script():
            unkeyed = source.code.unkeyed_imports
            return execute(
                objective, request.spec, self._send_from_trial, unkeyed, request.scratch, self._settings.requires_gpu
            )

    def _send(self, kind: str, payload: Any) -> None:
        """Send a message to the caller. Any of the trial's threads may do so."""
        with self._sending:
            self._connection.send((kind, payload))

    def _ask(self, kind: str, payload: Any) -> str:
        """Send a message to the caller, and wait for its answer."""
        with self._asking:
            self._send(kind, payload)
            answer: str = self._connection.recv()
        return answer

    def _send_from_trial(self, kind: str, payload: Any) -> None:
        """Pass on a message of the trial's. If it hands over a file, wait until the driver has that."""
        if kind in STORED_KINDS:
            self._ask(kind, payload)
        else:
            self._send(kind, payload)

    def _ask_for_line(self) -> str:
        """Return the next line of the caller's standard input, or "" at its end."""
        return self._ask("input", None)


class _CallersInput(io.TextIOBase):
    """A standard input that the caller serves, so that `breakpoint()` works from a terminal and from a notebook."""

    def __init__(self, ask_for_line: Callable[[], str]) -> None:
        self._ask_for_line = ask_for_line

    def readable(self) -> bool:
        return True

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._ask_for_line()

    def read(self, size: int | None = -1, /) -> str:
        return "".join(iter(self._ask_for_line, ""))


def _end_mlflow_runs() -> None:
    """End the MLflow runs that the trial left open."""
    mlflow = sys.modules.get("mlflow")
    with suppress(Exception):  # whatever the objective's own store raises
        while mlflow and mlflow.active_run():
            mlflow.end_run()
