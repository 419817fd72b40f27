"""Operations on a sweep that has run: write its report again, rerun one trial, and export its best model."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.execution import resources
from sweeper.execution.inline import inline_runner, wait_for_result
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.process import limited_threads
from sweeper.execution.running import RunningTrial, send_nowhere
from sweeper.objectives.command.relevance import EXPORT_MARKER
from sweeper.objectives.command.working_folder import DIR, FILES, MASKED, WRITTEN
from sweeper.objectives.snapshot import Snapshot
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan
from sweeper.planning import plan_sweep
from sweeper.records import TrialResult, TrialRow, TrialSpec, label, show
from sweeper.report import page
from sweeper.report.layout import TableOptions
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.wording import listed
from sweeper.storage import expanded
from sweeper.store import outputs
from sweeper.store.folder import Recorded
from sweeper.store.weights import Weights
from sweeper.store.workspace import Workspace

ABOUT_FILE = EXPORT_MARKER  # in an exported model's folder


def write_report(folder: Path, table_options: TableOptions, labels: dict[str, str]) -> Summary:
    """Write a sweep's report again, with the given layout and labels, and return its summary."""
    recorded = Recorded.read(folder)
    recorded.manifest.labels.update(labels)
    summary = Summary(recorded)
    own_figures = None
    problems = []
    code = Snapshot()
    with code.active():
        if summary.manifest.has_figures:
            try:
                own_figures = Source.of(summary.manifest.objective or "a Python function", folder, code).load().figures
            except Refusal as refusal:
                problems.append(f"The objective's own figures are left out: {refusal}")
        page.write(summary, own_figures, problems, table_options)
    return summary


def rerun(plan: Plan, name: str, folder: Path) -> TrialResult:
    """Run one trial that `folder` lists again, inline and with the code as it is now. Nothing is recorded."""
    trials = {trial.slot.id: trial for trial in Recorded.read(folder).trials if trial.slot.cell < len(plan.cells)}
    if name not in trials:
        raise Refusal(f"--trial {name}: this sweep has no such trial. {nearest(name, trials)}")
    request = resources.request_for(plan, [resources.this_machine()], local=True)
    with plan.source.code.active(), Interrupts().installed() as interrupts, inline_runner(plan, request) as runner:
        spec = _spec_of(plan, trials[name], trials[name].values)
        spec.threads = request.threads
        spec.gpus = request.gpus
        runner.start(spec, timeout=None)
        return wait_for_result(runner, send_nowhere, interrupts)


def export(folder: Path, target: Path | None, wanted: list[str]) -> tuple[Path, dict[str, Any]]:
    """Write the model of the best cell's best seed, both by validation, and return its folder and its description.

    `wanted` narrows the cells, as in `["model=bica"]`. Weights that were not kept are trained again.
    """
    summary = Summary(Recorded.read(folder))
    metric = summary.manifest.metric or summary.metric
    cell = _best_cell(summary, metric, wanted)
    ranked = outputs.best_first(summary.manifest, cell.finals)
    target = expanded(target or folder / "model").resolve()
    _refuse_occupied(target)
    if summary.manifest.command:
        return target, _export_written_files(summary, folder, cell, ranked, target)
    best = ranked[0]
    plan = plan_sweep([f"ablation={folder / 'spec.yaml'}"])
    if plan.objective.export is None or plan.objective.fit is None:
        raise Refusal("This objective does not export models; give its Objective fit, evaluate and export.")
    spec = _spec_with_weights(plan, folder, cell, best)
    if spec.weights is None:
        print(f"The weights of {cell.info.label} were not kept; training them again.", file=sys.stderr)
    about = _description(summary, folder, cell, best)
    with _replacing_export(target, about) as staged:
        trial = RunningTrial(spec)
        with limited_threads(spec.threads), redirect_stdout(sys.stderr), plan.source.code.active():
            plan.objective.export(trial.params(spec.params), trial.fitted(plan.objective), trial, staged)
    return target, about


def _description(summary: Summary, folder: Path, cell: CellSummary, trial: TrialRow) -> dict[str, Any]:
    """Return what an export says of the trial that it comes from."""
    return {
        "format": 1,
        "sweep": folder.name,
        "preview": summary.manifest.preview,
        "axes": cell.info.axes,
        "seed": trial.seed,
        "metrics": trial.metrics,
    }


def _export_written_files(
    summary: Summary, folder: Path, cell: CellSummary, ranked: list[TrialRow], target: Path
) -> dict[str, Any]:
    """Copy what the best of a command's trials wrote, of those that still have it all, and describe it."""
    kept = [(trial, folder.parent / trial.attachments) for trial in ranked if trial.attachments]
    whole = [(trial, path) for trial, path in kept if outputs.files_of(path) and not (path / outputs.DROPPED).exists()]
    if not whole:
        raise Refusal(
            f"The trials of {cell.info.label} wrote no files, or those were deleted for keep.gb. Let the program save "
            "its model; or raise keep.gb, and launch with --fresh."
        )
    trial, attachments = whole[0]
    if trial is not ranked[0]:
        print(f"The files of seed {ranked[0].seed}, the best, were not kept; this is the next best.", file=sys.stderr)
    if (attachments / MASKED).exists():
        masked = (attachments / MASKED).read_text(errors="replace").splitlines()
        print(f"A credential was overwritten with asterisks in {listed(masked)}.", file=sys.stderr)
    about = _description(summary, folder, cell, trial)
    about |= {"command": summary.manifest.command, "params": cell.info.params | cell.chosen}
    with _replacing_export(target, about) as staged:
        present = [name for name in WRITTEN if (attachments / name).is_dir()]
        for name in present:
            is_main = name == FILES or present == [DIR]
            shutil.copytree(attachments / name, staged if is_main else staged / name, symlinks=True, dirs_exist_ok=True)
    return about


def _spec_of(plan: Plan, trial: TrialRow, values: dict[str, Any]) -> TrialSpec:
    """Return the spec that runs a recorded trial with the given searched values, and stores no weights."""
    cell = plan.cells[trial.slot.cell]
    spec = plan.resolve(cell.given | cell.space.restored(values)).trial(trial.slot, trial.seed, {})
    spec.shares_fit = False
    return spec


def _spec_with_weights(plan: Plan, folder: Path, cell: CellSummary, trial: TrialRow) -> TrialSpec:
    """Return a final trial's spec, with the threads that it ran on and with its weights if they were kept."""
    with plan.source.code.active():
        spec = _spec_of(plan, trial, cell.chosen)
    if spec.key != trial.key:
        raise Refusal("The data or the objective has changed since this sweep ran. Launch it again, then export.")
    ledger = Workspace(folder.parent).ledger(folder)
    spec.weights = Weights(ledger).find("weights", str(trial.fit))
    if result := ledger.trial(trial.key):
        spec.threads = result.environment.get("threads", 1)
    return spec


def _best_cell(summary: Summary, metric: str, wanted: list[str]) -> CellSummary:
    """Return the cell that is best on a metric, among those that have the wanted axis values."""
    conditions = []
    for cells in summary.by_condition(metric):
        if matching := [cell for cell in cells if _has_values(cell, wanted)]:
            conditions.append(matching)
    if not conditions:
        finished = "; ".join(cell.info.label for cell in summary.cells if cell.finals)[:400] or "none"
        raise Refusal(f"No finished cell matches {' '.join(wanted) or 'this sweep'}. Finished cells: {finished}.")
    if len(conditions) > 1:
        names = "; ".join(label(cells[0].info.condition) for cells in conditions[:12])
        raise Refusal(f"A cell is best only within a condition. Choose one with --cell: {names}.")
    return summary.best_of(conditions[0], metric, summary.manifest.mode)


def _has_values(cell: CellSummary, wanted: list[str]) -> bool:
    """Return whether a cell has every axis value in texts such as "model=bica, shots=5"."""
    for text in ",".join(wanted).split(","):
        if not text.strip():
            continue
        name, _, value = text.strip().partition("=")
        if name not in cell.info.axes or show(cell.info.axes[name]) not in (value, f"{value}.0"):
            return False
    return True


def _refuse_occupied(target: Path) -> None:
    """Refuse a place that holds anything but an earlier export."""
    if not target.exists() or (target / ABOUT_FILE).exists():
        return
    if target.is_file() or any(target.iterdir()):
        raise Refusal(f"{target} exists and is not an exported model. Choose another place with --to.")


@contextmanager
def _replacing_export(target: Path, about: dict[str, Any]) -> Iterator[Path]:
    """Yield an empty folder, and move its files into `target` once all are written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        staged = Path(scratch) / "model"
        staged.mkdir()
        yield staged
        names = sorted(item.name for item in staged.iterdir())
        (staged / ABOUT_FILE).write_text(json.dumps(about | {"files": names}, indent=2))
        target.mkdir(exist_ok=True)
        replaced = {*names, *_exported_earlier(target)}
        for item in list(target.iterdir()):  # Whatever else the user keeps there stays.
            if item.name in replaced:
                item.replace(Path(scratch, f"earlier-{item.name}"))
        for item in list(staged.iterdir()):
            item.replace(target / item.name)


def _exported_earlier(target: Path) -> list[str]:
    """Return the names of the files and folders that an earlier export put into a folder."""
    try:
        return list(json.loads((target / ABOUT_FILE).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
