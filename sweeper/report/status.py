"""How far a sweep has come, read from its folder while it runs or afterwards."""

import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper.direction import Direction
from sweeper.records import TrialRow
from sweeper.report.time_left import TimeEstimator
from sweeper.storage import local_workspace
from sweeper.store.folder import Recorded, find_sweep
from sweeper.store.formats import MANIFEST, log_name
from sweeper.store.workspace import Workspace


@dataclass(frozen=True)
class TrialCounts:
    """How many of a sweep's trials are in each state. Failed and pruned trials also count as done."""

    planned: int
    done: int
    running: int
    failed: int
    pruned: int


@dataclass(frozen=True)
class BestCell:
    """The cell with the best mean score so far."""

    metric: str
    mean: float
    axes: dict[str, Any]
    text: str
    """This gives the score for people, such as "test/acc 61.20%"."""


@dataclass(frozen=True)
class SweepStatus:
    """A sweep's progress. The fields are those that `sweeper status --json` prints."""

    status: str
    """This is `running`, `finished`, `incomplete` or `interrupted`."""
    dir: str
    preview: bool
    began: str
    best: BestCell | None
    trials: TrialCounts
    seconds_left: float | None


def read_status(folder: Path) -> SweepStatus:
    """Return the status of the sweep in `folder`."""
    # The lock is looked at first: a launch that ends in between has then recorded how it ended.
    has_launch = folder in Workspace(folder.parent).running()
    recorded = Recorded.read(folder)
    state = recorded.status.get("state", "running")
    if state == "running" and not has_launch:
        state = "interrupted"
    began = recorded.status.get("began") or (folder / MANIFEST).stat().st_mtime
    running = 0
    seconds_left = None
    if state == "running":
        running = recorded.status.get("running", 0)
        seconds_left = _seconds_left(recorded, time.time() - began, running)
    states = Counter(trial.state for trial in recorded.trials)
    return SweepStatus(
        status=state,
        dir=str(folder),
        preview=recorded.manifest.preview,
        began=time.strftime("%Y-%m-%d %H:%M", time.localtime(began)),
        best=_best_cell(recorded),
        trials=TrialCounts(recorded.planned, len(recorded.trials), running, states["failed"], states["pruned"]),
        seconds_left=seconds_left,
    )


def find_sweeps(name: str | None, out: str) -> list[Path]:
    """Return the folder of the sweep `name`. For None or a workspace, return those of all its sweeps, oldest first."""
    latest = find_sweep(name, out)
    workspace = latest.parent
    if name is not None and local_workspace(name).resolve() != workspace:
        return [latest]
    manifests = sorted(workspace.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns)
    return [manifest.parent for manifest in manifests]


def read_log(recorded: Recorded, trial: TrialRow) -> str:
    """Return what a trial printed, under a line that names the trial."""
    folder = recorded.folder
    log_file = folder / log_name(trial.slot)
    if log_file.exists():  # only a failed trial has one
        return log_file.read_text(encoding="utf-8")
    result = Workspace(folder.parent).ledger(folder).trial(trial.key)
    heading = f"{recorded.manifest.cells[trial.slot.cell].label}, {trial.slot.name}"
    return f"{heading}\n\n{result.log if result else ''}"


def _seconds_left(recorded: Recorded, elapsed: float, running: int) -> float | None:
    """Estimate how long a running sweep has left, or return None if no trial has ended yet."""
    estimate = TimeEstimator(recorded.manifest)
    for trial in recorded.trials:
        estimate.add(trial)
    return estimate.seconds_left(elapsed, running)


def _best_cell(recorded: Recorded) -> BestCell | None:
    """Return the cell whose final trials have the best mean so far, or None if cells cannot be ranked yet."""
    manifest = recorded.manifest
    metric = manifest.compare
    if metric is None or manifest.compare_mode is Direction.NONE:
        return None
    scores_by_cell = defaultdict(list)
    for trial in recorded.trials:
        if trial.slot.role == "final" and trial.state == "complete" and metric in trial.metrics:
            scores_by_cell[trial.slot.cell].append(trial.metrics[metric])
    if not scores_by_cell:
        return None
    means = {cell: statistics.fmean(scores) for cell, scores in scores_by_cell.items()}
    best = manifest.compare_mode.ranked(means, lambda cell: means[cell])[0]
    number = f"{means[best]:.2%}" if manifest.score(metric).percent else f"{means[best]:.4g}"
    return BestCell(metric, means[best], manifest.cells[best].axes, f"{metric} {number}")
