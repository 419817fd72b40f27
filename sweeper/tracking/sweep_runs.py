"""A sweep as nested MLflow runs: sweep → cell → trial.

Every method can be repeated, in this launch or a later one, without duplicating anything. Two tags make that so. A
run's place, such as `sweep`, `3` or `3/seed 0`, says what it stands for. Its stamp is a hash of what it shows.
"""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.direction import is_test_score
from sweeper.records import Manifest, Point, Slot, TrialResult, TrialRow, label, show
from sweeper.report.names import Names
from sweeper.store.workspace import Workspace
from sweeper.tracking import backend, values, view
from sweeper.tracking.client import Client, Run
from sweeper.tracking.logged import logged_by
from sweeper.tracking.values import MetricValue, metric_values

PLACE = "sweeper.run"
STAMP = "sweeper.stamp"
WINNER = "sweeper.winner"
SHOWN_NAME_LENGTH = 24
STATUS_OF_STATE = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


class SweepRuns:
    """The MLflow runs of one sweep. This object lives in an `MlflowProcess`."""

    def __init__(self, manifest: Manifest, folder: Path, uri: str, experiment_name: str) -> None:
        self.manifest = manifest
        self.folder = folder
        self.client = Client(folder.parent, uri)
        self.experiment = self.client.open_experiment(experiment_name)
        workspace = Workspace(folder.parent)
        self._common_tags = {"sweeper.sweep": manifest.id, "sweeper.workspace": workspace.id}
        if manifest.preview:
            self._common_tags["sweeper.preview"] = "true"
        self._end_abandoned_runs(workspace)
        self._of_this_sweep = f"tags.`sweeper.workspace` = '{workspace.id}' and tags.`sweeper.sweep` = '{manifest.id}'"
        found = self.client.search_runs([self.experiment], self._of_this_sweep)
        self._runs = {run.tags.get(PLACE, ""): run for run in found}
        self._open_places: set[str] = set()
        """This launch has created these places' runs, and has not yet finished them."""
        self._unanswered_places: set[str] = set()
        """The request to create these places' runs failed, but the server may have carried it out."""
        self._is_view_saved = False

    def _end_abandoned_runs(self, workspace: Workspace) -> None:
        """Mark as KILLED the workspace's RUNNING runs that no other launch is writing to."""
        experiments = [self.experiment]
        if self.client.is_local:  # a server may hold thousands of other experiments, and forbid searching them
            experiments = [experiment.experiment_id for experiment in self.client.mlflow.search_experiments()]
        condition = f"tags.`sweeper.workspace` = '{workspace.id}' and attributes.status = 'RUNNING'"
        running = self.client.search_runs(experiments, condition)
        live_sweeps = tuple(backend.view_key(folder) for folder in workspace.running() - {self.folder})
        for run in running:
            if not run.tags.get("sweeper.sweep", "").startswith(live_sweeps):
                self.client.set_status(run, "KILLED")

    def start_trial(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        """Show a trial, its cell and its sweep as running."""
        self._supersede(slot)
        self.client.set_status(self._sweep_run(), "RUNNING")
        self.client.set_status(self._cell_run(slot.cell), "RUNNING")
        self.client.log(self._trial_run(slot), params={"seed": seed, **params})

    def log_curve(self, slot: Slot, points: Sequence[Point]) -> None:
        """Add points to the curves of a running trial."""
        self.client.log(self._trial_run(slot), self._shown_values(slot, points))

    def finish_trial(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Show a trial's whole record. That takes three calls: create the run, log one batch, and set the status."""
        place = _place_of(trial.slot)
        stamp = storage.digest([trial.key, trial.state, trial.started])
        status = STATUS_OF_STATE[trial.state]
        run = self._runs.get(place)
        if run and run.tags.get(STAMP) == stamp and run.status == status:
            return  # the status is set last, so this run is whole

        self._supersede(trial.slot)
        run = self._trial_run(trial.slot, result.started)
        if trial.state == "failed":
            with self.client.uploading():
                self.client.mlflow.log_text(run.id, f"{trial.error}\n\n{result.log}", "log.txt")
        with logged_by(result, self.folder.parent) as logged:
            if logged.artifacts:
                with self.client.uploading():
                    self.client.mlflow.log_artifacts(run.id, str(logged.artifacts))

        ended = result.started + result.seconds or time.time()
        curve = [*self._curve(trial, result), *logged.points]
        # MLflow shows a metric's value at its highest step, so the result goes one step past the curve.
        last_step = max((point.step + 1 for point in curve), default=0)
        self.client.log(
            run,
            self._shown_values(trial.slot, [*curve, Point(last_step, result.metrics, ended)]),
            params=logged.merged_params({"seed": trial.seed, **params}),
            tags=logged.tags | _result_tags(trial, result) | {STAMP: stamp},
        )
        self.client.set_status(run, status, ended)
        self._open_places.remove(place)
        run.logged.clear()

    def finish_cell(
        self,
        index: int,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        mark: str,
        winner: Slot | None,
        complete: bool,
    ) -> None:
        """Show a cell's settings as parameters and its means and intervals as metrics, and tag its search's winner."""
        run = self._cell_run(index)
        if winner and (winning_run := self._runs.get(_place_of(winner))) and WINNER not in winning_run.tags:
            self.client.log(winning_run, tags={WINNER: True})
        stamp = storage.digest([params, metrics, mark])
        if run.tags.get(STAMP) != stamp:
            # A repeated search may choose other values, but a parameter cannot change. The tag is always current.
            fixed = self.client.mlflow.get_run(run.id).data.params if STAMP in run.tags else {}
            self.client.log(
                run,
                [MetricValue(name, value, time.time(), 0) for name, value in metrics.items()],
                params={name: value for name, value in params.items() if values.key(name) not in fixed},
                tags={STAMP: stamp, "sweeper.params": dict(params), "sweeper.mark": mark},
            )
        self.client.set_status(run, "FINISHED" if complete else "FAILED")

    def finish_sweep(self, files: Sequence[Path], stamp: str, note: str, complete: bool) -> None:
        """Give the sweep's run the report's files as artifacts, and the findings as its note."""
        run = self._sweep_run()
        if run.tags.get(STAMP) != stamp:
            with self.client.uploading():
                for path in files:
                    subfolder = "figures" if path.parent.name == "figures" else None
                    self.client.mlflow.log_artifact(run.id, str(path), subfolder)
            params = {
                "preset": self.manifest.preset,
                "cells": len(self.manifest.cells),
                "seeds": "auto" if self.manifest.interim_seeds else len(self.manifest.seeds),
            }
            self.client.log(run, params=params, tags={STAMP: stamp, "mlflow.note.content": note})
        self.client.set_status(run, "FINISHED" if complete else "FAILED")

    def end_running_runs(self) -> None:
        """Mark as KILLED the runs that are still RUNNING when the launch ends."""
        for run in self._runs.values():
            if run.status == "RUNNING":
                self.client.set_status(run, "KILLED")

    def _curve(self, trial: TrialRow, result: TrialResult) -> list[Point]:
        """Return a trial's curve. Where the tracker's queue left it out, the ledger has it."""
        if result.curve or not trial.steps:
            return result.curve
        recorded = Workspace(self.folder.parent).ledger(self.folder).trial(trial.key)
        return recorded.curve if recorded else []

    def _shown_values(self, slot: Slot, points: Sequence[Point]) -> list[MetricValue]:
        """Return the values that a trial's run shows. A search trial's test scores choose nothing, and stay out."""
        found = metric_values(points)
        if slot.role != "search":
            return found
        return [value for value in found if value.name == self.manifest.metric or not is_test_score(value.name)]

    def _cell_name(self, index: int) -> str:
        """Return a short name for a cell's run, since MLflow's list cuts a long one before the part that differs."""
        axes = self.manifest.cells[index].axes
        names = Names({}, list(self.manifest.axes))
        name = label({names.short_key(axis): value for axis, value in axes.items()})
        return name if len(name) <= SHOWN_NAME_LENGTH else ", ".join(map(show, axes.values()))

    def _sweep_run(self) -> Run:
        """Return the sweep's run, creating it if need be."""
        name = f"{self.folder.name} (preview)" if self.manifest.preview else self.folder.name
        run = self._run_at("sweep", name, {"sweeper.level": "sweep", "mlflow.note.content": self.manifest.description})
        if not self._is_view_saved:
            self._save_view()
        return run

    def _save_view(self) -> None:
        """Save the view that the sweep's link opens."""
        key = f"mlflow.sharedViewState.{backend.view_key(self.folder)}"
        with suppress(Exception):  # a server may forbid it, and not say so in a way that MLflow passes on
            self.client.mlflow.set_experiment_tag(self.experiment, key, json.dumps(view.of_cells(self.manifest)))
        self._is_view_saved = True

    def _cell_run(self, index: int) -> Run:
        """Return a cell's run, creating it if need be."""
        tags = {"sweeper.level": "cell", "mlflow.parentRunId": self._sweep_run().id}
        return self._run_at(str(index), self._cell_name(index), tags)

    def _trial_run(self, slot: Slot, started: float | None = None) -> Run:
        """Return a trial's run, creating it if need be."""
        cell = self.manifest.cells[slot.cell]
        name = f"{slot.name}, {self._cell_name(slot.cell)}" if cell.axes else slot.name
        tags = {
            "sweeper.level": "trial",
            "sweeper.role": slot.role,
            "sweeper.data_fingerprint": cell.fingerprint,
            "mlflow.parentRunId": self._cell_run(slot.cell).id,
        }
        return self._run_at(_place_of(slot), name, tags, started)

    def _run_at(self, place: str, name: str, tags: Mapping[str, Any], started: float | None = None) -> Run:
        """Return the run at a place. If there is none, create one with this name, these tags and this start."""
        if place in self._runs:
            return self._runs[place]
        found = []
        if place in self._unanswered_places:
            found = self.client.search_runs([self.experiment], f"{self._of_this_sweep} and tags.`{PLACE}` = '{place}'")
        if found:
            run = found[0]
        else:
            self._unanswered_places.add(place)
            run = self.client.create_run(self.experiment, name, {**self._common_tags, PLACE: place, **tags}, started)
        self._unanswered_places.remove(place)
        self._open_places.add(place)
        self._runs[place] = run
        return run

    def _supersede(self, slot: Slot) -> None:
        """Set aside the run of an earlier attempt at a trial, since a run's parameters cannot be changed."""
        place = _place_of(slot)
        if place not in self._runs or place in self._open_places:
            return
        run = self._runs[place]
        self.client.log(run, tags={PLACE: f"superseded/{place}", "sweeper.level": "superseded"})
        with suppress(Exception):  # where we may not delete it, the tags suffice
            self.client.mlflow.delete_run(run.id)
        del self._runs[place]


def _place_of(slot: Slot) -> str:
    """Return the place of a trial's run."""
    return f"{slot.cell}/{slot.name}"


def _result_tags(trial: TrialRow, result: TrialResult) -> dict[str, Any]:
    """Return the tags that say how a trial ended, and what it ran on."""
    tags: dict[str, Any] = {"sweeper.key": trial.key, "sweeper.state": trial.state, "sweeper.reused": trial.reused}
    for name, version in result.environment.items():
        tags[f"version.{name}"] = version
    if trial.source:
        tags["sweeper.source"] = trial.source
    if trial.error:
        tags["sweeper.error"] = trial.error
    return tags
