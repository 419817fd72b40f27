"""A real MLflow server on PostgreSQL that wants a password, and databases that older MLflows left."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient

from sweeper.tracking import backend
from tests.conftest import write
from tests.processes import free_port, wait_for
from tests.tracking.test_mlflow import runs

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
ADMIN, USER = ("admin", "admin-password-1"), ("researcher", "researcher-password-1")


def serve(stack, command, ending=signal.SIGKILL, **options):
    process = subprocess.Popen(command, start_new_session=True, **options)
    stack.callback(process.wait)
    stack.callback(os.killpg, process.pid, ending)
    return process


@pytest.fixture(scope="module")
def hosted():
    if POSTGRES is None:
        pytest.skip("needs PostgreSQL")
    with ExitStack() as stack:
        folder, database, port = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))),
            free_port(),
            free_port(),
        )
        owner = {"user": "nobody"} if os.getuid() == 0 else {}
        shutil.chown(folder, owner.get("user", os.getuid()))
        subprocess.run([POSTGRES / "initdb", "-N", "-U", "mlflow", "db"], cwd=folder, check=True, **owner)
        options = ["-F", "-D", "db", "-h", "127.0.0.1", "-p", str(database), "-k", folder]
        serve(stack, [POSTGRES / "postgres", *options], signal.SIGQUIT, cwd=folder, **owner)
        settings = {
            "default_permission": "NO_PERMISSIONS",
            "database_uri": f"sqlite:///{folder}/users.db",
            "admin_username": ADMIN[0],
            "admin_password": ADMIN[1],
        }
        write(folder / "auth.ini", "[mlflow]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
        command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--backend-store-uri"]
        command += [f"postgresql+psycopg2://mlflow@127.0.0.1:{database}/postgres"]
        variables = {
            "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "test",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        server, url = serve(stack, command, cwd=folder, env=os.environ | variables), f"http://127.0.0.1:{port}"

        def ready():
            assert server.poll() is None
            with suppress(requests.ConnectionError):
                return requests.get(f"{url}/health", timeout=60).ok

        wait_for(ready)
        user = dict(zip(("username", "password"), USER))
        requests.post(f"{url}/api/2.0/mlflow/users/create", json=user, auth=ADMIN, timeout=60).raise_for_status()
        yield url


def log_in(monkeypatch, url, name, password):
    for variable, value in {"URI": url, "USERNAME": name, "PASSWORD": password}.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{variable}", value)


def test_a_server_with_passwords(hosted, toy, launch, monkeypatch):
    from sweeper.cluster.doctor import _mlflow

    log_in(monkeypatch, hosted, USER[0], "wrong-password")
    assert _mlflow("sweeps").status == "failed"
    refused = launch(toy, "mlflow.enabled=true")
    assert ("not up to date" in refused.text, "wrong-password" in refused.text) == (True, False)
    log_in(monkeypatch, hosted, *USER)
    assert _mlflow("sweeps").status == "ok"
    answer = launch(toy, "mlflow.enabled=true")
    assert (answer.counts, "not up to date" in answer.text) == ((0, 4), False)
    client, found = runs(hosted)
    assert [run.info.status for run in found] == ["FINISHED"] * 7
    (sweep,) = runs(hosted, "sweep")[1]
    assert sweep.info.artifact_uri.startswith("mlflow-artifacts:")
    assert "report.html" in {item.path for item in client.list_artifacts(sweep.info.run_id)}


def test_who_may_write_but_not_delete_gets_every_trial_once(hosted, toy, launch, monkeypatch):
    from mlflow.server.auth.client import AuthServiceClient

    log_in(monkeypatch, hosted, *ADMIN)
    experiment = MlflowClient(hosted).create_experiment("shared")
    AuthServiceClient(hosted).grant_user_permission(USER[0], "experiment", experiment, "EDIT")
    log_in(monkeypatch, hosted, *USER)
    for more in ([], ["--fresh"], []):
        assert "not up to date" not in launch(toy, "mlflow.enabled=true", "mlflow.experiment=shared", *more).text
    found = MlflowClient(hosted).search_runs([experiment])
    levels = [run.data.tags["sweeper.level"] for run in found if run.info.status == "FINISHED"]
    assert (levels.count("trial"), levels.count("superseded"), len(found)) == (4, 4, 11)


@pytest.mark.parametrize(
    "uri", ["databricks", "databricks://work", "azureml://x/y", "arn:aws:sagemaker:x", "https://x"]
)
def test_a_hosted_server_chooses_where_artifacts_go(uri, here):
    assert backend.artifact_root(here, uri) is None


def test_a_database_of_an_older_schema_is_upgraded_with_all_that_it_holds(toy, launch, here):
    import sqlalchemy
    from alembic import command
    from mlflow.store.db import utils

    (here / "sweeps").mkdir()
    engine = sqlalchemy.create_engine(uri := backend.local_uri(here / "sweeps"))
    utils.InitialBase.metadata.create_all(engine)
    command.upgrade(utils._get_alembic_config(uri), "acf3f17fdcc7")  # the schema of MLflow 2.10
    engine.dispose()
    with closing(sqlite3.connect("sweeps/mlflow.db")) as database, database:
        database.execute("INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (7, 'old', 'active')")
    assert "not up to date" not in launch(toy, "mlflow.enabled=true").text
    client, found = runs()
    assert (len(found), client.get_experiment("7").name) == (7, "old")
    assert Path("sweeps/mlflow.before-acf3f17fdcc7.db").exists()
