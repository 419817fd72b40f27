"""Operations on a sweep that has run: its report, and its best model."""

import json
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from sweeper.api.launching import plan_sweep
from sweeper.errors import Refusal
from sweeper.executors.inline import Direct
from sweeper.executors.process import limited_threads
from sweeper.executors.running import Job, Running
from sweeper.objectives.source import Source
from sweeper.report import page
from sweeper.report.summary import CellSummary, Summary
from sweeper.results import Recorded, label, show
from sweeper.storage import expanded
from sweeper.store.workspace import Workspace


def write_report(folder: Path) -> Summary:
    summary = Summary(Recorded.read(folder))
    own_figures, problems = None, []
    if summary.manifest.has_figures:
        try:
            own_figures = Source.of(summary.manifest.objective or "a Python function", folder).load().figures
        except Refusal as refusal:
            problems.append(f"The objective's own figures are left out: {refusal}")
    page.write(summary, own_figures, problems)
    return summary


def _choose(summary: Summary, wanted: list[str]) -> CellSummary:
    """The cell that is best on the selection metric, among those that have the wanted axis values."""
    metric = summary.manifest.metric or summary.metric
    pairs = [text.strip().partition("=")[::2] for argument in wanted for text in argument.split(",") if text.strip()]
    groups = [
        found
        for cells in summary.by_condition(metric)
        if (
            found := [
                c
                for c in cells
                if all(name in c.info.axes and show(c.info.axes[name]) == value for name, value in pairs)
            ]
        )
    ]
    if not groups:
        finished = "; ".join(cell.info.label for cell in summary.cells if cell.finals)[:400] or "none"
        raise Refusal(f"No finished cell matches {' '.join(wanted) or 'this sweep'}. Finished cells: {finished}.")
    if len(groups) > 1:
        conditions = "; ".join(label(cells[0].info.condition) for cells in groups[:12])
        raise Refusal(f"A cell is best only within a condition. Choose one with --cell: {conditions}.")
    return summary.best_of(groups[0], metric, summary.manifest.mode)


def export(folder: Path, target: Path | None, wanted: list[str]) -> tuple[Path, dict[str, Any]]:
    """Write the best cell's best seed, both by validation. Weights that were not kept are trained again."""
    summary = Summary(Recorded.read(folder))
    cell, manifest = _choose(summary, wanted), summary.manifest
    sign = -1 if manifest.mode == "min" else 1
    entry = max(cell.finals, key=lambda entry: sign * entry.metrics[manifest.metric or summary.metric])
    target = expanded(target or folder / "model").resolve()
    if target.exists() and not (target / "trial.json").exists() and (target.is_file() or any(target.iterdir())):
        raise Refusal(f"{target} exists and is not an exported model. Choose another place with --to.")
    plan = plan_sweep([f"ablation={folder / 'spec.yaml'}"])
    if plan.objective.export is None or plan.objective.fit is None:
        raise Refusal("This objective does not export models; give its Objective fit, evaluate and export.")
    configuration = plan.resolve(plan.cells[cell.index].given | cell.chosen)
    if configuration.key(entry.seed, "final") != entry.key:
        raise Refusal("The data or the objective has changed since this sweep ran. Launch it again, then export.")
    ledger = Workspace(folder.parent).ledger(folder, record=False)
    job = Job(0, configuration.params, configuration.fit_params, configuration.files, entry.seed, "final")
    job.weights = ledger.bulk("weights", str(entry.fit))
    outcome = ledger.trial(entry.key)
    job.threads = outcome.environment.get("threads", 1) if outcome else 1
    if job.weights is None:
        print(f"The weights of {cell.info.label} were not kept; training them again.", file=sys.stderr)
    about: dict[str, Any] = {
        "format": 1,
        "sweep": folder.name,
        "preview": manifest.preview,
        "axes": cell.info.axes,
        "seed": entry.seed,
    }
    about["metrics"] = entry.metrics
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as scratch,
        limited_threads(job.threads),
        redirect_stdout(sys.stderr),
    ):
        (staged := Path(scratch) / "model").mkdir()
        trial = Running(job, Direct())
        plan.objective.export(trial.params(job.params), trial.fitted(plan.objective), trial, staged)
        (staged / "trial.json").write_text(json.dumps(about, indent=2))
        target.mkdir(exist_ok=True)
        for item in staged.iterdir():  # whatever else the user keeps there stays
            shutil.rmtree(target / item.name, ignore_errors=True)
            item.replace(target / item.name)
    return target, about
