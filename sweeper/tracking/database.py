"""A workspace's own `mlflow.db`: creating it, replacing a damaged one and upgrading an old one.

A kill while MLflow creates or upgrades its tables leaves a database that it cannot open. So both are done in another
file, which then takes the database's place.
"""

import importlib.metadata
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.locks import lock_at
from sweeper.tracking import backend


def prepare(workspace: Path) -> None:
    """Make sure that the workspace has a database that the installed MLflow can open."""
    database = workspace / backend.DATABASE
    with lock_at(workspace / ".mlflow.lock"):
        template = _empty_database()
        if database.exists() and _is_damaged(database):
            database.replace(workspace / f"mlflow.damaged-{int(time.time())}.db")
        if not database.exists() or database.stat().st_size == 0:
            storage.write(database, template.read_bytes())
        if _schema_version(database) != _schema_version(template):
            _upgrade(database)


def _empty_database() -> Path:
    """Return a database with MLflow's tables and no runs. Creating one takes seconds, so it is cached."""
    template = storage.cache_dir() / f"mlflow-{importlib.metadata.version('mlflow')}.db"
    if not template.exists():
        template.parent.mkdir(parents=True, exist_ok=True)
        partial = template.with_suffix(f".{os.getpid()}.partial")
        _run_db_upgrade(partial)
        partial.replace(template)
    return template


def _is_damaged(database: Path) -> bool:
    """Return whether SQLite cannot make sense of the file."""
    try:
        with closing(sqlite3.connect(database, timeout=0)) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.OperationalError:
        return False  # it is only locked
    except sqlite3.DatabaseError:
        return True
    return False


def _schema_version(database: Path) -> str:
    """Return the revision that Alembic, MLflow's migration tool, has stamped on a database."""
    with closing(sqlite3.connect(database, timeout=5)) as connection:
        (version,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    return str(version)


def _upgrade(database: Path) -> None:
    """Bring a database to the installed MLflow's schema, and keep the old one as `mlflow.before-VERSION.db`."""
    backup = database.with_name(f"mlflow.before-{_schema_version(database)}.db")
    partial = database.with_name(".mlflow.partial")
    with closing(sqlite3.connect(database, timeout=5)) as original, closing(sqlite3.connect(backup)) as copy:
        original.backup(copy)
    shutil.copyfile(backup, partial)
    try:
        _run_db_upgrade(partial)
    except Refusal:  # as for the schema of a later MLflow
        partial.unlink()
        backup.unlink()
        raise
    partial.replace(database)


def _run_db_upgrade(database: Path) -> None:
    """Run `mlflow db upgrade`, which also creates the tables of a new database."""
    command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", backend.sqlite_uri(database)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode != 0:
        last_line = finished.stderr.strip().rpartition("\n")[2]
        raise Refusal(f"`mlflow db upgrade` failed: {last_line}")
