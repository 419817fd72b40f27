"""Reading back what a launch wrote to MLflow."""

import shutil
import uuid
from pathlib import Path

from mlflow import MlflowClient

ADMIN = ("admin", "admin-password-1")
USER = ("researcher", "researcher-password-1")
BEHIND = "MLflow is not up to date"


def log_in(monkeypatch, name, password):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)


class Runs:
    """The runs that are not deleted, in one experiment or in all."""

    def __init__(self, uri, experiment=None):
        self.client = MlflowClient(uri)
        experiments = [found for found in self.client.search_experiments() if experiment in (None, found.name)]
        self.all = []
        if experiments:
            self.all = list(self.client.search_runs([found.experiment_id for found in experiments]))

    def at(self, level):
        """Return the runs of one level: sweep, cell, trial or superseded."""
        return [run for run in self.all if run.data.tags["sweeper.level"] == level]

    def statuses(self, level=None):
        runs = self.at(level) if level else self.all
        return [run.info.status for run in runs]

    def artifacts(self, run):
        return {item.path for item in self.client.list_artifacts(run.info.run_id)}

    def history(self, run, metric):
        return self.client.get_metric_history(run.info.run_id, metric)


def local_runs(workspace="sweeps", experiment=None):
    """Return the runs in a copy of a workspace's database, since MLflow would go on reading a file that is replaced."""
    copy = shutil.copy(Path(workspace, "mlflow.db"), f"{uuid.uuid4().hex}.db")
    return Runs(f"sqlite:///{Path(copy).resolve()}", experiment)


def server_runs(proxy):
    """Return the runs of a test's experiment, read from the server itself."""
    return Runs(proxy.upstream, proxy.experiment)
