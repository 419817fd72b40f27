"""The part of MLflow's REST API that logs to a run, answered from memory. `own_mlflow` serves it."""

import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper.records import Point

Json = dict[str, Any]

_EXPERIMENT = {"experiment_id": "0", "name": "sweeper", "lifecycle_stage": "active"}
_SINGLE_ITEM_CALLS = {"runs/log-metric": "metrics", "runs/log-parameter": "params", "runs/set-tag": "tags"}


@dataclass
class Logged:
    """What a trial has logged, over all its runs."""

    points: list[Point] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


@dataclass
class _Run:
    """A run or a logged model, as MLflow's client expects to get it back."""

    info: Json
    prefix: str
    """This goes before its names: "fold0/" for a nested run of that name, and nothing for the trial's own."""
    data: dict[str, list[Json]] = field(default_factory=dict)

    def as_json(self) -> Json:
        """Return the run in the form of MLflow's API."""
        return {"info": self.info, "data": self.data}


class LoggedRuns:
    """The runs that an objective has opened. Whichever it logs to, the values are collected in `logged`."""

    def __init__(self, artifact_folder: Path) -> None:
        self.logged = Logged()
        self._artifact_folder = artifact_folder
        self._runs: dict[str, _Run] = {}

    def answer(self, call: str, body: Json) -> Json | None:
        """Answer a call such as "runs/log-batch", or return None if it is not about the objective's own runs."""
        if call.startswith("experiments/") and call != "experiments/search":
            return {"experiment": _EXPERIMENT, "experiment_id": "0"}
        if call == "runs/create":
            return {"run": self._create(body, is_model=False).as_json()}
        if call == "logged-models":
            return {"model": self._create(body, is_model=True).as_json()}
        is_model = call.startswith("logged-models/")
        key = call.split("/")[1] if is_model else body.get("run_id") or body.get("run_uuid", "")
        run = self._runs.get(key)
        if run is None:
            return None
        run.info |= {name: body[name] for name in ("status", "end_time") if name in body}
        if is_model:
            return {"model": run.as_json()}
        batch = {_SINGLE_ITEM_CALLS[call]: [body]} if call in _SINGLE_ITEM_CALLS else body
        for kind in ("metrics", "params", "tags"):
            for item in batch.get(kind, ()):
                self._log(run, kind, item)
        return {"run": run.as_json(), "run_info": run.info}

    def _create(self, body: Json, is_model: bool) -> _Run:
        """Create a run or a logged model."""
        key = uuid.uuid4().hex
        tags = {tag["key"]: tag.get("value", "") for tag in body.get("tags", ())}
        name = body.get("run_name") or body.get("name") or tags.get("mlflow.runName") or key[:6]
        prefix = f"{name}/" if is_model or "mlflow.parentRunId" in tags else ""
        artifacts = self._artifact_folder / prefix.replace("..", "_").lstrip("/")
        info = {"experiment_id": "0", "artifact_uri": artifacts.as_uri()}
        if is_model:
            key = f"m-{key}"
            info |= {"model_id": key, "name": name, "status": "LOGGED_MODEL_PENDING"}
        else:
            info |= {"run_id": key, "run_uuid": key, "run_name": name, "status": "RUNNING", "lifecycle_stage": "active"}
        run = _Run(info, prefix)
        self._runs[key] = run
        for tag in body.get("tags", ()):
            self._log(run, "tags", tag)
        return run

    def _log(self, run: _Run, kind: str, item: Json) -> None:
        """Note one of a run's `metrics`, `params` or `tags`."""
        latest: Json = {part: item[part] for part in ("key", "value", "step", "timestamp") if part in item}
        others = [earlier for earlier in run.data.get(kind, ()) if earlier["key"] != item["key"]]
        run.data[kind] = [*others, latest]
        name = run.prefix + item["key"]
        if kind == "metrics":
            when = int(item.get("timestamp", 0)) / 1000 or time.time()
            self.logged.points.append(Point(int(item.get("step", 0)), {name: float(item["value"])}, when))
        elif not item["key"].startswith("mlflow."):
            values = self.logged.params if kind == "params" else self.logged.tags
            values[name] = item.get("value", "")
