"""Each test names a private interface of MLflow's that `mlflow_private.py` relies on."""

from sweeper.tracking import backend, mlflow_private


def test_creating_the_tables_and_the_clients_engine(here):
    client = backend.connect(here, backend.local_uri(here))
    with mlflow_private.engine_of(client).connect() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 0
        assert connection.exec_driver_sql("SELECT count(*) FROM runs").scalar() == 0


def test_the_cache_of_artifact_paths():
    from mlflow.tracking._tracking_service import utils

    utils._artifact_repos_cache["run"] = "path"
    mlflow_private.forget_artifact_paths()
    assert not utils._artifact_repos_cache
