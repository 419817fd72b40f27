"""Where a workspace's MLflow is: its tracking URI, its experiment's name, and links into its UI."""

import os
from pathlib import Path
from urllib.parse import quote, urlsplit

from sweeper.errors import redact

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


def sqlite_uri(database: Path) -> str:
    """Return the URI of a SQLite file."""
    return f"sqlite:///{quote(str(database), safe='/ ')}"


def local_uri(workspace: Path) -> str:
    """Return the URI of the workspace's own MLflow database."""
    return sqlite_uri(workspace / DATABASE)


def tracking_uri(workspace: Path) -> str:
    """Return `MLFLOW_TRACKING_URI` if it is set, or else the URI of the workspace's own database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)


def artifact_root(workspace: Path, uri: str) -> str | None:
    """Return where a new experiment keeps its artifacts, or None if a server chooses that."""
    scheme = urlsplit(uri).scheme.partition("+")[0]  # without the driver of `postgresql+psycopg2`
    if scheme in DATABASE_SCHEMES:
        return (workspace / ARTIFACTS).as_uri()
    return None


def experiment_name(name: str, uri: str) -> str:
    """Return the experiment's name as the server takes it. Databricks takes only a path."""
    if uri.startswith("databricks") and not name.startswith("/"):
        return f"/Shared/{name}"
    return name


def view_key(folder: Path) -> str:
    """Return the key of a sweep's saved view: the start of its id, with which its folder's name ends."""
    return folder.name[-8:]


def runs_link(server: str, experiment: str, folder: Path, run: str | None = None) -> str:
    """Return a link without credentials to one run, or else to the table of runs in the sweep's saved view."""
    address = redact(server).replace("***@", "").rstrip("/")
    page = f"{address}/#/experiments/{experiment}/runs"
    query = "workflowType=machine_learning"  # without this, MLflow opens its GenAI view
    if run:
        return f"{page}/{run}?{query}"
    return f"{page}?{query}&viewStateShareKey={view_key(folder)}"
