"""MLflow's UI for a sweep: a link into it, and a small server on loopback where none is running."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from sweeper.errors import Refusal, redact
from sweeper.objectives.own_mlflow import QUIET
from sweeper.store.formats import STATUS, read_or_empty
from sweeper.tracking import backend
from sweeper.tracking.client import Client, client_process
from sweeper.tracking.process import MlflowError

HOST = "127.0.0.1"
USUAL_PORT = 5000
ANY_PORT = 0
STARTUP_SECONDS = 120

Returned = TypeVar("Returned")


def experiment_of(folder: Path) -> str | None:
    """Return the id of the experiment that a sweep last logged to, if it has logged to any."""
    return read_or_empty(folder / STATUS).get("experiment")


@contextmanager
def serving(
    folder: Path, port: int | None, cell: int | None = None
) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """Yield the link to a sweep's table of runs, or to one cell's run, and the server if one had to be started."""
    workspace = folder.parent
    uri = backend.tracking_uri(workspace)
    is_local = uri == backend.local_uri(workspace)
    if is_local and not (workspace / backend.DATABASE).exists():
        raise Refusal(f"{workspace} has no mlflow.db. Launch the sweep again to fill it in.")
    experiment = experiment_of(folder) or "1"
    run = None
    if cell is not None:
        run = _run_of_cell(folder, experiment, cell)
    elif is_local:
        _read(workspace, Client.ping)  # connecting upgrades a database of an older MLflow

    if uri.startswith(("http://", "https://")):
        yield backend.runs_link(uri, experiment, folder, run), None
        return
    port = _choose_port(port)
    with _server(workspace, uri, port) as server:
        yield backend.runs_link(f"http://{HOST}:{port}", experiment, folder, run), server


def _read(workspace: Path, query: Callable[[Client], Returned]) -> Returned:
    """Return what a query of the workspace's MLflow returns."""
    try:
        with client_process(workspace) as process:
            return process.call(query)
    except MlflowError as error:
        raise Refusal(f"MLflow cannot be read ({error}).") from None


def _run_of_cell(folder: Path, experiment: str, cell: int) -> str:
    """Return the id of a cell's run."""
    condition = f"tags.`sweeper.sweep` LIKE '{backend.view_key(folder)}%' and tags.`sweeper.run` = '{cell}'"
    runs = _read(folder.parent, partial(Client.search_runs, experiments=[experiment], condition=condition))
    if not runs:
        raise Refusal(f"--cell {cell}: MLflow has no run of it. Cells count from 0; launching again fills MLflow in.")
    return runs[0].id


def _choose_port(wanted: int | None) -> int:
    """Return the wanted port if it is free. With none wanted, return MLflow's usual one or any other."""
    candidates = [wanted] if wanted else [USUAL_PORT, ANY_PORT]
    for port in candidates:
        with socket.socket() as probe, suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return int(probe.getsockname()[1])
    raise Refusal(f"Port {wanted} is not free. Choose another with --port.")


@contextmanager
def _server(workspace: Path, uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run `mlflow server` for the length of the block. By default it would take 16 processes and 2.5 GB."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    settings = {**QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            command, cwd=workspace, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        )
        try:
            _wait_until_listening(server, port, log)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _wait_until_listening(server: subprocess.Popen[bytes], port: int, log: IO[bytes]) -> None:
    """Wait for the server to accept connections. If it does not, refuse with the end of its log."""
    deadline = time.monotonic() + STARTUP_SECONDS
    while not _is_listening(port):
        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            printed = log.read().decode(errors="replace")
            raise Refusal(f"The MLflow server did not start:\n{redact(printed)[-800:]}")
        time.sleep(0.2)


def _is_listening(port: int) -> bool:
    """Return whether a port on loopback accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
