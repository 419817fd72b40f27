"""The fork server: it imports the objective once, forks the trial processes, and cleans up after each.

Its caller holds the other end of its lifeline, and repeats two requests: it sends a connection, for which a trial
process is forked, and later the word "stop", which is answered with that process's exit status. When the lifeline
closes, however the caller ended, the server ends everything below it.
"""

import faulthandler
import gc
import importlib
import io
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from sweeper.errors import Refusal
from sweeper.execution import children
from sweeper.execution.process import environment, gc_paused, thread_variables
from sweeper.execution.settings import TrialSettings, apply_settings
from sweeper.execution.trial_process import TrialProcess
from sweeper.trial import Objective

POLL_SECONDS = 0.2
NOT_FORKABLE = ("jax", "tensorflow")


def serve(lifeline_descriptor: int, log_descriptor: int) -> None:
    """Run a fork server until its caller goes away, or until the objective turns out not to survive a fork."""
    _become_independent(log_descriptor)
    lifeline = Connection(lifeline_descriptor)
    with tempfile.NamedTemporaryFile(prefix="sweeper-code-") as code_file, suppress(EOFError, ConnectionError):
        try:
            _serve_requests(lifeline, Path(code_file.name))
        finally:
            children.end_descendants()


def _become_independent(log_descriptor: int) -> None:
    """Leave the caller's process group, so as to outlive what kills it, and send all output to the log file."""
    os.setsid()
    children.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts out ignoring it
    os.dup2(log_descriptor, 1)
    os.dup2(log_descriptor, 2)
    os.close(log_descriptor)
    sys.stdout = _unbuffered(1)
    sys.stderr = _unbuffered(2)
    faulthandler.enable()


def _unbuffered(descriptor: int) -> io.TextIOWrapper:
    """Return a text stream that loses nothing if the process crashes."""
    file = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)


def _serve_requests(lifeline: Connection, code_file: Path) -> None:
    """Import what trials need, then fork and supervise one trial process after another."""
    settings, state, imports_objective = lifeline.recv()
    apply_settings(settings, state, code_file)
    objective = None
    with environment(thread_variables(1)), gc_paused():  # a pool of threads does not survive a fork
        for name in settings.libraries:
            with suppress(ImportError):  # the trial that needs it will say so
                importlib.import_module(name)
        if imports_objective:
            objective = _import_forkable(settings)
            if objective is None:
                return
    gc.freeze()  # a collection in a trial process would otherwise copy every page
    while True:
        connection = _receive_connection(lifeline)
        process_id = os.fork()
        if process_id == 0:
            lifeline.close()
            children.run_and_exit(TrialProcess(connection, settings, objective, code_file).serve)
        connection.close()
        lifeline.send(_supervise(psutil.Process(process_id), lifeline))


def _import_forkable(settings: TrialSettings) -> Objective | None:
    """Import the objective. Return None if that fails, or leaves a thread, an open file or a GPU context behind."""
    before = _open_files_and_threads()
    try:
        objective = settings.source.load()
    except Refusal:
        return None
    if _open_files_and_threads() != before or any(name in sys.modules for name in NOT_FORKABLE):
        return None
    torch = sys.modules.get("torch")
    if torch and (torch.cuda.is_initialized() or torch.get_num_threads() > 1):
        return None
    return objective


def _open_files_and_threads() -> tuple[int, int]:
    """Count this process's open files and its threads."""
    return psutil.Process().num_fds(), threading.active_count()


def _receive_connection(lifeline: Connection) -> Connection:
    """Wait for the connection over which the next trial process is to talk to the caller."""
    with socket.fromfd(lifeline.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as line:
        _, descriptors, _, _ = socket.recv_fds(line, 1, 1)
    if not descriptors:
        raise EOFError
    os.set_inheritable(descriptors[0], False)
    return Connection(descriptors[0])


def _supervise(process: psutil.Process, lifeline: Connection) -> int | None:
    """Wait for the request to stop a trial process, end it with all that it started, and return its exit status."""
    status = None
    while status is None and not lifeline.poll(POLL_SECONDS):
        status = _exit_status(process, 0)
    if status is None:
        process.send_signal(signal.SIGINT)  # so that a trial that is still running can remove its temporary files
        status = _exit_status(process, children.GRACE_SECONDS)
    # This comes first, because the caller notices a crash only once no descendant holds the connection open.
    children.end_descendants()
    lifeline.recv()
    return status


def _exit_status(process: psutil.Process, seconds: float) -> int | None:
    """Return a child's exit status, or None if it still runs after so many seconds."""
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        return None
