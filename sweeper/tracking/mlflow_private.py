"""Every use of an interface that MLflow does not publish. A test of the same name says which has moved."""

from typing import Any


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
