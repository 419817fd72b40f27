"""The MLflow UI on a workspace, on loopback, with one worker."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweeper.errors import Refusal, cause, redact
from sweeper.objectives import own_mlflow
from sweeper.store.formats import STATUS, read_or_empty
from sweeper.tracking import backend

STARTUP_SECONDS = 120


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _choose_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [5000, 0]:
        with socket.socket() as probe, suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return int(probe.getsockname()[1])
    raise Refusal(f"Port {wanted} is not free. Choose another with --port.")


def experiment_of(folder: Path) -> str | None:
    return read_or_empty(folder / STATUS).get("experiment")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # MLflow passes on whatever its database or server raised
        raise Refusal(f"MLflow cannot be read ({cause(error)}).") from None


def _run_of(folder: Path, experiment: str, cell: int) -> str:
    condition = f"tags.`sweeper.sweep` LIKE '{backend.view_key(folder)}%' and tags.`sweeper.run` = '{cell}'"
    with _reading():
        found = backend.connect(folder.parent, backend.prepare(folder.parent)).search_runs([experiment], condition)
    if not found:
        raise Refusal(f"--cell {cell}: MLflow has no run of it. Cells count from 0; launching again fills MLflow in.")
    return str(found[0].info.run_id)


@contextmanager
def serving(
    folder: Path, port: int | None, cell: int | None = None
) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """Yields the link to a sweep's runs table, or to one cell's run, and the server if one had to be started."""
    uri, experiment = backend.tracking_uri(workspace := folder.parent), experiment_of(folder) or "1"
    run = None if cell is None else _run_of(folder, experiment, cell)
    if uri.startswith(("http://", "https://")):
        yield backend.runs_link(uri, experiment, folder, run), None
        return
    if uri == backend.local_uri(workspace):
        if not (workspace / "mlflow.db").exists():
            raise Refusal(f"{workspace} has no mlflow.db. Launch the sweep again to fill it in.")
        with _reading():  # which mends what a move or an upgrade of MLflow has left behind
            backend.release(backend.connect(workspace, backend.prepare(workspace)))
    port = _choose_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    settings = {**own_mlflow.QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            command, cwd=workspace, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not _listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Refusal(
                        f"The MLflow server did not start:\n{redact(log.read().decode(errors='replace')[-800:])}"
                    )
                time.sleep(0.2)
            yield backend.runs_link(f"http://127.0.0.1:{port}", experiment, folder, run), server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
