# TRANSITION: until the other tests use tests.tracking.runs.
from pathlib import Path

from tests.tracking.runs import Runs


def runs(uri=None, level=None):
    found = Runs(uri or f"sqlite:///{Path('sweeps/mlflow.db').resolve()}")
    return found.client, found.at(level) if level else found.all
