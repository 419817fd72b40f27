"""A sweep as MLflow runs: sweep → cell → trial. Every method can be repeated without duplicating anything."""

import json
import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.errors import cause, redact
from sweeper.records import LOGGED, Manifest, Point, Slot, TrialResult, TrialRow
from sweeper.store.workspace import Workspace
from sweeper.tracking import backend, mlflow_private, view

STATUS = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}

Value = tuple[str, float, float, int]
"""A metric's name, value, time and step."""


@dataclass(slots=True)
class Run:
    id: str
    status: str
    stamp: str = ""
    """What it last recorded in full; empty while it is open."""
    logged: set[Value] | None = field(default=None, repr=False)


class Runs:
    def __init__(self, manifest: Manifest, folder: Path, workspace: Workspace, uri: str, experiment: str) -> None:
        self.manifest, self.folder, self.uri = manifest, folder, uri
        self.client = backend.connect(folder.parent, uri)
        self.experiment = self._experiment(backend.experiment_name(experiment, uri))
        self.left_out: str | None = None
        """Why the server lacks some files."""
        self.common = {"sweeper.sweep": manifest.id, "sweeper.workspace": workspace.id}
        if manifest.preview:
            self.common["sweeper.preview"] = "true"
        here = f"tags.`sweeper.workspace` = '{workspace.id}'"
        searched = [self.experiment]
        self._whole: mlflow_private.WholeRuns | None = None
        if uri == backend.local_uri(folder.parent):  # a server may hold thousands of others, and forbid looking
            self._whole = mlflow_private.WholeRuns(folder.parent / "mlflow.db")
            searched = [experiment.experiment_id for experiment in self.client.search_experiments()]
        open_runs = list(self._search(searched, f"{here} and attributes.status = 'RUNNING'"))
        live = {backend.view_key(other) for other in workspace.running() - {folder}}
        for run in open_runs:
            if run.data.tags.get("sweeper.sweep", "")[:8] not in live:
                self.client.set_terminated(run.info.run_id, "KILLED")
        self._mine = f"{here} and tags.`sweeper.sweep` = '{manifest.id}'"
        self._unanswered: set[str] = set()
        self._viewed = False
        self.runs = self._known(self._mine)

    def _known(self, condition: str) -> dict[str, Run]:
        return {
            tags.get("sweeper.run", ""): Run(run.info.run_id, run.info.status, tags.get("sweeper.stamp", ""))
            for run in self._search([self.experiment], condition)
            if (tags := run.data.tags)
        }

    @contextmanager
    def _uploading(self) -> Iterator[None]:
        """An artifact store that is closed to us must not cost a run its scores or its status."""
        try:
            yield
        except Exception as error:
            if not backend.refused(error):
                raise
            self.left_out = f"files were not stored: {cause(error)}"

    def _search(self, experiments: list[str], condition: str) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs(experiments, condition, max_results=1000, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _experiment(self, name: str) -> str:
        """A deleted experiment blocks its name; the next free one is taken."""
        for count in range(1, 1000):
            candidate = name if count == 1 else f"{name}-{count}"
            found = self.client.get_experiment_by_name(candidate)
            if found is None:
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return str(
                    self.client.create_experiment(candidate, backend.artifact_root(self.folder.parent, self.uri), tags)
                )
            if found.lifecycle_stage == "active":
                return str(found.experiment_id)
        raise RuntimeError(f"every experiment named like {name} is deleted")

    def _tags(self, place: str, parent: Run | None, tags: Mapping[str, Any]) -> dict[str, str]:
        above = {"mlflow.parentRunId": parent.id} if parent else {}
        return backend.texts({**self.common, "sweeper.run": place, **tags, **above})

    def _open(self, place: str, name: str, parent: Run | None, tags: Mapping[str, Any], began: float = 0) -> Run:
        if place in self._unanswered:  # a request that failed may have been carried out all the same
            if found := self._known(f"{self._mine} and tags.`sweeper.run` = '{place}'").get(place):
                self.runs[place] = Run(found.id, found.status, logged=set())
            self._unanswered.remove(place)
        if place not in self.runs:
            self._unanswered.add(place)
            run = self.client.create_run(
                self.experiment, _ms(began or time.time()), self._tags(place, parent, tags), redact(name)[:240]
            )
            self.runs[place] = Run(run.info.run_id, "RUNNING", logged=set())
            self._unanswered.remove(place)
        return self.runs[place]

    def _log(self, run: Run, metrics: Sequence[Value] = (), **texts: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        points = [Metric(*value) for value in _accepted(metrics)]
        params = [Param(*item) for item in backend.texts(texts.get("params", {})).items()]
        tags = [RunTag(*item) for item in backend.texts(texts.get("tags", {})).items()]
        self.client.log_batch(run.id, points, params, tags, synchronous=True)
        if run.logged is not None:
            run.logged.update(metrics)

    def _set_status(self, run: Run, status: str, ended: float | None = None) -> None:
        if run.status != status:
            if status == "RUNNING":
                self.client.update_run(run.id, status)
            else:
                self.client.set_terminated(run.id, status, _ms(ended or time.time()))
            run.status = status

    def sweep(self) -> Run:
        name = self.folder.name + " (preview)" * self.manifest.preview
        tags = {"sweeper.level": "sweep", "mlflow.note.content": self.manifest.description}
        run = self._open("sweep", name, None, tags)
        if not self._viewed:
            key = f"mlflow.sharedViewState.{backend.view_key(self.folder)}"
            with suppress(Exception):  # a server may forbid it, and not say so in a way that MLflow passes on
                self.client.set_experiment_tag(self.experiment, key, json.dumps(view.of_cells(self.manifest)))
            self._viewed = True
        return run

    def cell(self, index: int) -> Run:
        return self._open(str(index), self.manifest.cells[index].label, self.sweep(), {"sweeper.level": "cell"})

    def _of_trial(self, slot: Slot, more: Mapping[str, Any]) -> tuple[str, str, Run, dict[str, Any]]:
        """Its place, name, parent and tags."""
        cell = self.manifest.cells[slot.cell]
        tags = {"sweeper.level": "trial", "sweeper.role": slot.role, "sweeper.data_fingerprint": cell.fingerprint}
        name = f"{cell.label}, {slot.name}" if cell.axes else slot.name
        return f"{slot.cell}/{slot.name}", name, self.cell(slot.cell), {**tags, **more}

    def _trial(self, slot: Slot) -> Run:
        return self._open(*self._of_trial(slot, {}))

    def _replace_if_settled(self, slot: Slot) -> None:
        """A trial that runs again, after a failure or with --fresh, supersedes its run: parameters cannot change."""
        place = f"{slot.cell}/{slot.name}"
        if place in self.runs and self.runs[place].logged is None:
            run = self.runs[place]
            self._log(run, tags={"sweeper.run": f"superseded/{place}", "sweeper.level": "superseded"})
            with suppress(Exception):  # without the right to, the tags set it aside
                self.client.delete_run(run.id)
            del self.runs[place]

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self._replace_if_settled(slot)
        for run in (self.sweep(), self.cell(slot.cell)):
            self._set_status(run, "RUNNING")
        self._log(self._trial(slot), params={"seed": seed, **params})

    def _unlogged(self, run: Run, points: Iterable[Point]) -> list[Value]:
        return [value for value in _values(points) if value not in (run.logged or ())]

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        self._log(run := self._trial(slot), self._unlogged(run, points))

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        stamp = storage.digest([trial.key, trial.state, trial.started])
        known = self.runs.get(f"{trial.slot.cell}/{trial.slot.name}")
        ended = result.started + result.seconds or time.time()
        if known is None or (known.stamp, known.status) != (stamp, STATUS[trial.state]):  # the status is set last
            self._replace_if_settled(trial.slot)
            tags = {"sweeper.key": trial.key, "sweeper.state": trial.state, "sweeper.reused": trial.reused}
            tags |= {f"version.{name}": value for name, value in result.environment.items()}
            tags |= {"sweeper.stamp": stamp} | ({"sweeper.error": trial.error} if trial.error else {})
            place, name, parent, tags = self._of_trial(trial.slot, tags)
            was_open, settings = place in self.runs or place in self._unanswered, {"seed": trial.seed, **params}
            if self._whole and self._whole.understood and not (was_open or self._has_files(result)):
                times, values = (_ms(result.started or ended), _ms(ended)), _values(_with_result(result, [], ended))
                content = self._tags(place, parent, tags), backend.texts(settings), _accepted(values)
                run = self._whole.add(self.experiment, redact(name)[:240], STATUS[trial.state], times, *content)
                self.runs[place] = Run(run, STATUS[trial.state], stamp)
                return
            known = self._open(place, name, parent, tags, result.started)
            if trial.state == "failed":
                with self._uploading():
                    self.client.log_text(known.id, f"{trial.error}\n\n{result.log}", "log.txt")
            own = self._own(known, result)
            self._log(
                known,
                self._unlogged(known, _with_result(result, own["points"], ended)),
                params=settings | _beside(settings, own["params"]),
                tags=own["tags"] | (tags if was_open else {}),
            )
            known.stamp, known.logged = stamp, None
        self._set_status(known, STATUS[trial.state], ended)

    def _has_files(self, result: TrialResult) -> bool:
        """A failure's log, or what the objective logged itself."""
        stored = result.attachments and any((self.folder.parent / result.attachments).glob(f"{LOGGED}*"))
        return bool(result.state == "failed" or result.attached or stored)

    def _own(self, run: Run, result: TrialResult) -> dict[str, Any]:
        """Upload the artifacts that the objective logged itself, and return the rest of what it did."""
        own: dict[str, Any] = {"points": [], "params": {}, "tags": {}}
        if not result.attachments and not result.attached:
            return own
        with tempfile.TemporaryDirectory() as scratch, suppress(FileNotFoundError, codec.Damaged):
            folder = self.folder.parent / result.attachments if result.attachments else Path(scratch)
            for name, content in {} if result.attachments else result.attached.items():
                storage.write(folder / name, content, durable=False)
            if (folder / LOGGED).is_dir():
                with self._uploading():
                    self.client.log_artifacts(run.id, str(folder / LOGGED))
            own = codec.unpack((folder / f"{LOGGED}.pack").read_bytes())
        return own

    def summarise(self, index: int, params: Mapping[str, Any], metrics: Mapping[str, float], complete: bool) -> None:
        """A cell's run: its axes as parameters, its means and intervals as metrics."""
        run, stamp = self.cell(index), storage.digest([params, metrics])
        if run.stamp != stamp:
            # A retried search can choose anew, and a parameter cannot change: the tag is always current.
            fixed = self.client.get_run(run.id).data.params if run.stamp else {}
            new = {name: value for name, value in params.items() if backend.key(name) not in fixed}
            tags = {"sweeper.stamp": stamp, "sweeper.params": dict(params)}
            self._log(run, [(name, value, time.time(), 0) for name, value in metrics.items()], params=new, tags=tags)
        self._set_status(run, "FINISHED" if complete else "FAILED")

    def conclude(self, files: Sequence[Path], stamp: str, note: str, complete: bool) -> None:
        run, manifest = self.sweep(), self.manifest
        if run.stamp != stamp:
            with self._uploading():
                for path in files:
                    self.client.log_artifact(run.id, str(path), "figures" if path.parent.name == "figures" else None)
            params = {
                "preset": manifest.preset,
                "cells": len(manifest.cells),
                "seeds": "auto" if manifest.looks else len(manifest.seeds),
            }
            self._log(run, params=params, tags={"sweeper.stamp": stamp, "mlflow.note.content": note})
        self._set_status(run, "FINISHED" if complete else "FAILED")

    def close(self) -> None:
        try:
            for run in self.runs.values():
                if run.status == "RUNNING":
                    self._set_status(run, "KILLED")
        finally:
            backend.release(self.client)
            self._whole.connection.close() if self._whole else None


def _with_result(result: TrialResult, logged: Iterable[Any], ended: float) -> list[Point]:
    """MLflow shows a metric's value at its highest step, so the result goes one step past the curve."""
    points = [*result.curve, *(Point(*point) for point in logged)]
    return [*points, Point(max((point.step + 1 for point in points), default=0), result.metrics, ended)]


def _values(points: Iterable[Point]) -> list[Value]:
    return list(
        dict.fromkeys((name, x, point.time, point.step) for point in points for name, x in point.metrics.items())
    )


def _accepted(values: Iterable[Value]) -> list[tuple[str, float, int, int]]:
    return [(backend.key(name), x, _ms(when), step) for name, x, when, step in values if not math.isinf(x)]


def _beside(settings: Mapping[str, Any], logged: Mapping[str, str]) -> dict[str, str]:
    """A parameter has one value. Where the objective logs another under the same name, both are kept."""
    differing = {name: text for name, text in logged.items() if name not in settings or text != str(settings[name])}
    return {f"logged.{name}" if name in settings else name: text for name, text in differing.items()}


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
