"""Operations on a sweep that has run: its report, and its best model."""

import json
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.execution import resources
from sweeper.execution.inline import Inline
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.process import limited_threads
from sweeper.execution.running import Running
from sweeper.objectives.snapshot import Snapshot
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan
from sweeper.planning import plan_sweep
from sweeper.records import TrialResult, label, show
from sweeper.report import page
from sweeper.report.layout import Wishes
from sweeper.report.summary import CellSummary, Summary
from sweeper.storage import expanded
from sweeper.store.folder import Recorded
from sweeper.store.weights import Weights
from sweeper.store.workspace import Workspace


def write_report(folder: Path, wishes: Wishes, labels: dict[str, str]) -> Summary:
    recorded = Recorded.read(folder)
    recorded.manifest.labels.update(labels)
    summary = Summary(recorded)
    own_figures, problems, code = None, [], Snapshot()
    with code.active():
        if summary.manifest.has_figures:
            try:
                own_figures = Source.of(summary.manifest.objective or "a Python function", folder, code).load().figures
            except Refusal as refusal:
                problems.append(f"The objective's own figures are left out: {refusal}")
        page.write(summary, own_figures, problems, wishes)
    return summary


def rerun(plan: Plan, name: str, folder: Path) -> TrialResult:
    """One trial that `folder` lists, in this process and with the code as it is now. Nothing is recorded."""
    trials = {trial.slot.id: trial for trial in Recorded.read(folder).trials if trial.slot.cell < len(plan.cells)}
    if name not in trials:
        raise Refusal(f"--trial {name}: this sweep has no such trial. {nearest(name, trials)}")
    trial, cell = trials[name], plan.cells[trials[name].slot.cell]
    share = resources.share_for(plan, [resources.this_machine()], local=True)
    with plan.source.code.active(), limited_threads(share.threads), Interrupts().installed() as interrupts:
        spec = plan.resolve(cell.given | cell.fitted.restored(trial.values)).trial(trial.slot, trial.seed, {})
        spec.threads, spec.gpus, spec.shares_fit = share.threads, share.gpus, False
        return Inline(plan, interrupts).run(spec, lambda *_: None, None)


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
                if all(
                    name in c.info.axes and show(c.info.axes[name]) in (value, f"{value}.0") for name, value in pairs
                )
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
    best = manifest.mode.ranked(cell.finals, lambda trial: trial.metrics[manifest.metric or summary.metric])[0]
    target = expanded(target or folder / "model").resolve()
    if target.exists() and not (target / "trial.json").exists() and (target.is_file() or any(target.iterdir())):
        raise Refusal(f"{target} exists and is not an exported model. Choose another place with --to.")
    plan = plan_sweep([f"ablation={folder / 'spec.yaml'}"])
    if plan.objective.export is None or plan.objective.fit is None:
        raise Refusal("This objective does not export models; give its Objective fit, evaluate and export.")
    with plan.source.code.active():
        planned = plan.cells[cell.index]
        spec = plan.resolve(planned.given | planned.fitted.restored(cell.chosen)).trial(best.slot, best.seed, {})
    if spec.key != best.key:
        raise Refusal("The data or the objective has changed since this sweep ran. Launch it again, then export.")
    ledger = Workspace(folder.parent).ledger(folder)
    spec.weights, result = Weights(ledger).find("weights", str(best.fit)), ledger.trial(best.key)
    spec.threads, spec.shares_fit = result.environment.get("threads", 1) if result else 1, False
    if spec.weights is None:
        print(f"The weights of {cell.info.label} were not kept; training them again.", file=sys.stderr)
    about: dict[str, Any] = {
        "format": 1,
        "sweep": folder.name,
        "preview": manifest.preview,
        "axes": cell.info.axes,
        "seed": best.seed,
    }
    about["metrics"] = best.metrics
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as scratch,
        limited_threads(spec.threads),
        redirect_stdout(sys.stderr),
        plan.source.code.active(),
    ):
        (staged := Path(scratch) / "model").mkdir()
        trial = Running(spec)
        plan.objective.export(trial.params(spec.params), trial.fitted(plan.objective), trial, staged)
        (staged / "trial.json").write_text(json.dumps(about, indent=2))
        target.mkdir(exist_ok=True)
        for item in staged.iterdir():  # whatever else the user keeps there stays
            shutil.rmtree(target / item.name, ignore_errors=True)
            item.replace(target / item.name)
    return target, about
