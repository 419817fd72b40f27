"""Every use of an interface that MLflow does not publish. A test of the same name says which has moved."""

import math
import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

COLUMNS = {
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time end_time source_version "
    "lifecycle_stage artifact_uri experiment_id deleted_time",
    "tags": "key value run_uuid",
    "params": "key value run_uuid",
    "metrics": "key value timestamp run_uuid step is_nan",
    "latest_metrics": "key value timestamp step is_nan run_uuid",
}


class WholeRuns:
    """Writes a finished run into a workspace's own database at one stroke. The client takes twenty times as long."""

    def __init__(self, database: Path) -> None:
        self.connection = sqlite3.connect(database, timeout=5)
        self.connection.execute("PRAGMA synchronous = OFF")
        self.understood = all(
            [column[1] for column in self.connection.execute(f"PRAGMA table_info({table})")] == names.split()
            for table, names in COLUMNS.items()
        )

    def add(
        self,
        experiment: str,
        name: str,
        status: str,
        times: tuple[int, int],
        tags: Mapping[str, str],
        params: Mapping[str, str],
        metrics: Sequence[tuple[str, float, int, int]],
    ) -> str:
        """`metrics` are name, value, time and step. Returns the run's id."""
        run, query = uuid.uuid4().hex, "SELECT artifact_location FROM experiments WHERE experiment_id = ?"
        artifacts = f"{self.connection.execute(query, [experiment]).fetchone()[0]}/{run}/artifacts"
        points = sorted({(key, step, time, 0 if math.isnan(x) else x, math.isnan(x)) for key, x, time, step in metrics})
        rows: dict[str, list[Any]] = {
            "runs": [
                (run, name, "UNKNOWN", "", "", "unknown", status, *times, "", "active", artifacts, experiment, None)
            ],
            "tags": [(*tag, run) for tag in {**tags, "mlflow.runName": name}.items()],
            "params": [(*param, run) for param in params.items()],
            "metrics": [(key, x, time, run, step, nan) for key, step, time, x, nan in points],
            "latest_metrics": list(
                {key: (key, x, time, step, nan, run) for key, step, time, x, nan in points}.values()
            ),
        }
        with self.connection:
            for table, names in COLUMNS.items():
                self.connection.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(names.split()))})", rows[table]
                )
        return run


def engine_of(client: Any) -> Any:
    """Of a client that writes to a database itself; raises `AttributeError` for any other."""
    return client._tracking_client.store.engine


def create_tables(uri: str) -> None:
    from mlflow.store.db import utils

    engine = utils.create_sqlalchemy_engine(uri)
    utils._initialize_tables(engine)
    engine.dispose()


def is_older(version: str) -> bool:
    """Whether this MLflow can upgrade from that schema."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    known = ScriptDirectory.from_config(utils._get_alembic_config(""))
    return version in [step.revision for step in known.walk_revisions()][1:]


def upgrade_tables(uri: str) -> None:
    from mlflow.store.db import utils

    engine = utils.create_sqlalchemy_engine(uri)
    utils._upgrade_db(engine)
    engine.dispose()


def forget_artifact_paths() -> None:
    from mlflow.tracking._tracking_service import utils

    utils._artifact_repos_cache.clear()
