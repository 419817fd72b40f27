"""Finding MLflow, and fitting names and values to what it accepts."""

import logging
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from filelock import FileLock

from sweeper import storage
from sweeper.errors import redact
from sweeper.objectives.own_mlflow import QUIET
from sweeper.records import show
from sweeper.tracking import mlflow_private

# The tracker does the waiting and the retrying.
IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
RUNS_VIEW = "?workflowType=machine_learning"


def local_uri(workspace: Path) -> str:
    return f"sqlite:///{quote(str(workspace / 'mlflow.db'), safe='/ ')}"


def tracking_uri(workspace: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)


def view_key(folder: Path) -> str:
    return folder.name[-8:]


def runs_link(server: str, experiment: str, folder: Path, run: str | None = None) -> str:
    """Opens on a run; or on the runs table, not on the GenAI view, in the view that was saved for this sweep."""
    page = f"{redact(server).replace('***@', '').rstrip('/')}/#/experiments/{experiment}/runs"
    return f"{page}/{run}{RUNS_VIEW}" if run else f"{page}{RUNS_VIEW}&viewStateShareKey={view_key(folder)}"


def prepare(workspace: Path) -> str:
    """Call before any trial runs, which may change this process's variables. Returns the tracking URI."""
    os.environ.update(QUIET)
    for name, value in IMPATIENT.items():
        os.environ.setdefault(name, value)
    return tracking_uri(workspace)


def connect(workspace: Path, uri: str) -> Any:
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if uri != local_uri(workspace):
        return mlflow.MlflowClient(uri)
    with FileLock(workspace / ".mlflow.lock"):
        template = _template(mlflow)
        _create(workspace, template)
        _upgrade(workspace / "mlflow.db", template)
        _follow_move(workspace)
        client = mlflow.MlflowClient(uri)
    # Waiting for the disk at each commit is a third of a run's cost, and the ledger can fill in what a power cut takes.
    with suppress(AttributeError):
        from sqlalchemy import event

        event.listen(engine := mlflow_private.engine_of(client), "connect", _without_waiting)
        engine.dispose()
    return client


def _without_waiting(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA synchronous = OFF")


def _template(mlflow: Any) -> Path:
    """Creating the tables takes seconds, and a kill in the middle leaves a database that MLflow cannot open. So they
    are made once, apart, and copied in."""
    template = storage.cache_dir() / f"mlflow-{mlflow.__version__}.db"
    if not template.exists():
        template.parent.mkdir(parents=True, exist_ok=True)
        partial = template.with_suffix(f".{os.getpid()}.partial")
        mlflow_private.create_tables(f"sqlite:///{quote(str(partial))}")
        partial.replace(template)
    return template


def _create(workspace: Path, template: Path) -> None:
    database = workspace / "mlflow.db"
    if database.exists() and database.stat().st_size:
        try:
            with closing(sqlite3.connect(database, timeout=0)) as connection:
                connection.execute("SELECT count(*) FROM sqlite_master")
            return
        except sqlite3.OperationalError:
            return  # locked, not damaged
        except sqlite3.DatabaseError:
            database.replace(workspace / f"mlflow.damaged-{int(time.time())}.db")
    storage.write(database, template.read_bytes())


def _schema(database: Path) -> str:
    with closing(sqlite3.connect(database, timeout=5)) as connection:
        return str(connection.execute("SELECT version_num FROM alembic_version").fetchone()[0])


def _upgrade(database: Path, template: Path) -> None:
    """MLflow refuses an older schema. A copy is upgraded, so that a kill in the middle harms nothing."""
    if (version := _schema(database)) == _schema(template) or not mlflow_private.is_older(version):
        return
    before, partial = database.with_name(f"mlflow.before-{version}.db"), database.with_name(".mlflow.partial")
    with closing(sqlite3.connect(database, timeout=5)) as connection, closing(sqlite3.connect(before)) as copy:
        connection.backup(copy)
    shutil.copyfile(before, partial)
    mlflow_private.upgrade_tables(f"sqlite:///{quote(str(partial))}")
    partial.replace(database)


def release(client: Any) -> None:
    """MLflow keeps connections and artifact paths for the whole process, even of a workspace that is gone."""
    with suppress(AttributeError):
        mlflow_private.engine_of(client).dispose()
    with suppress(AttributeError, ImportError):
        mlflow_private.forget_artifact_paths()


def artifact_root(workspace: Path, uri: str) -> str | None:
    """None leaves the choice to a server. A bare database has no one else to make it."""
    bare = urlsplit(uri).scheme.partition("+")[0] in ("sqlite", "postgresql", "mysql", "mssql")
    return (workspace / "mlartifacts").as_uri() if bare else None


def experiment_name(name: str, uri: str) -> str:
    """Databricks takes only a path in its workspace."""
    return f"/Shared/{name}" if uri.startswith("databricks") and not name.startswith("/") else name


def refused(error: Exception) -> bool:
    """The request was understood, and will not be carried out however often it is made."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    status = status or getattr(error, "get_http_status_code", lambda: 500)()
    taken = getattr(error, "error_code", "") == "RESOURCE_ALREADY_EXISTS"  # by another launch, a moment ago
    lacking = isinstance(error, ImportError | PermissionError)  # the means to reach an artifact store
    return lacking or bool(400 <= status < 500 and status not in (408, 409, 429) and not taken)


def _follow_move(workspace: Path) -> None:
    """MLflow stores absolute artifact paths, which a moved workspace leaves behind."""
    root = (workspace / "mlartifacts").as_uri()
    with closing(sqlite3.connect(workspace / "mlflow.db", timeout=5)) as database, database:
        found = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE '%/mlartifacts'"
        )
        for (old,) in found.fetchall():
            if old != root:
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", (root, old)
                )
                database.execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", (old, root))


def key(name: str) -> str:
    """MLflow's keys are short relative paths of few characters. A changed name gets a suffix, and so stays distinct."""
    cleaned = re.sub(r"[^\w./ -]|\.\.|^[./]|/[./]|[./]$", "_", name)[:240]
    return name if cleaned == name and name else f"{cleaned}-{storage.digest(name)[:4]}"


def texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {key(name): redact(show(value))[:5000] for name, value in values.items()}
