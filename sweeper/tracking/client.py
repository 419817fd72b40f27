"""The calls that sweeper makes to MLflow's public client. Use them only inside an `MlflowProcess`."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sweeper.errors import Refusal, cause
from sweeper.tracking import backend, database, values
from sweeper.tracking.process import MlflowProcess, is_permanent
from sweeper.tracking.values import MetricValue

MAX_EXPERIMENT_NAMES = 1000


@dataclass(slots=True)
class Run:
    """What we know of one MLflow run."""

    id: str
    status: str
    tags: dict[str, str]
    logged: set[MetricValue] = field(default_factory=set)
    """These are the values that this launch has logged, and need not send again."""


class Client:
    """A connection to the MLflow of one workspace."""

    def __init__(self, workspace: Path, uri: str) -> None:
        from mlflow import MlflowClient

        self.workspace = workspace
        self.uri = uri
        self.is_local = uri == backend.local_uri(workspace)
        self.upload_problem: str | None = None
        """This says why MLflow lacks some files, if it does."""
        if self.is_local:
            database.prepare(workspace)
        self.mlflow = MlflowClient(uri)

    def ping(self) -> None:
        """Make a request that changes nothing, to see that it is answered."""
        self.mlflow.get_experiment_by_name(backend.experiment_name("sweeper-doctor", self.uri))

    def open_experiment(self, name: str) -> str:
        """Return an experiment's id, creating it if need be. If `name` is unusable, `name-2` follows, and so on."""
        name = backend.experiment_name(name, self.uri)
        for number in range(1, MAX_EXPERIMENT_NAMES):
            candidate = name if number == 1 else f"{name}-{number}"
            experiment = self.mlflow.get_experiment_by_name(candidate)
            if experiment is None:
                artifacts = backend.artifact_root(self.workspace, self.uri)
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return str(self.mlflow.create_experiment(candidate, artifacts, tags))
            if experiment.lifecycle_stage == "active" and not self._was_moved(experiment.artifact_location):
                return str(experiment.experiment_id)
        raise Refusal(f"every experiment named like {name} is deleted")

    def _was_moved(self, artifact_location: str | None) -> bool:
        """Return whether an experiment's artifacts go to where the workspace once was. MLflow cannot change that."""
        location = unquote(artifact_location or "")
        if not self.is_local or not location.endswith(f"/{backend.ARTIFACTS}"):
            return False
        return location != unquote((self.workspace / backend.ARTIFACTS).as_uri())

    def search_runs(self, experiments: list[str], condition: str) -> list[Run]:
        """Return all runs that meet a condition in MLflow's search syntax."""
        runs = []
        token = None
        while True:
            page = self.mlflow.search_runs(experiments, condition, max_results=1000, page_token=token)
            runs += [Run(run.info.run_id, run.info.status, dict(run.data.tags)) for run in page]
            token = page.token
            if not token:
                return runs

    def create_run(self, experiment: str, name: str, tags: Mapping[str, Any], started: float | None = None) -> Run:
        """Create a run whose status is RUNNING."""
        texts = values.texts(tags)
        start_time = values.milliseconds(started or time.time())
        created = self.mlflow.create_run(experiment, start_time, texts, values.run_name(name))
        return Run(created.info.run_id, "RUNNING", texts)

    def log(
        self,
        run: Run,
        metrics: Iterable[MetricValue] = (),
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Log parameters, and the metrics and tags that the run does not have yet, in one batch."""
        from mlflow.entities import Metric, Param, RunTag

        # MLflow would store infinity as 1.8e308.
        new_metrics = [metric for metric in metrics if metric not in run.logged and not math.isinf(metric.value)]
        new_tags = {key: text for key, text in values.texts(tags or {}).items() if run.tags.get(key) != text}
        self.mlflow.log_batch(
            run.id,
            metrics=[
                Metric(values.key(metric.name), metric.value, values.milliseconds(metric.time), metric.step)
                for metric in new_metrics
            ],
            params=[Param(key, text) for key, text in values.texts(params or {}).items()],
            tags=[RunTag(key, text) for key, text in new_tags.items()],
            synchronous=True,
        )
        run.logged.update(new_metrics)
        run.tags.update(new_tags)

    def set_status(self, run: Run, status: str, ended: float | None = None) -> None:
        """Give a run a status, unless it has that already."""
        if run.status == status:
            return
        if status == "RUNNING":
            self.mlflow.update_run(run.id, status)
        else:
            self.mlflow.set_terminated(run.id, status, values.milliseconds(ended or time.time()))
        run.status = status

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """Note an upload that is refused and go on, so that it does not cost a run its scores or its status."""
        try:
            yield
        except Exception as error:
            if not is_permanent(error):
                raise
            self.upload_problem = f"files were not stored: {cause(error)}"


def client_process(workspace: Path) -> closing[MlflowProcess[Client]]:
    """Return a context manager with a process that holds a `Client` of the workspace's MLflow."""
    return closing(MlflowProcess(partial(Client, workspace, backend.tracking_uri(workspace))))


def check_connection(workspace: Path) -> None:
    """Raise `MlflowError` unless the workspace's MLflow can be read."""
    with client_process(workspace) as process:
        process.call(Client.ping)
