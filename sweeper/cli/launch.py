"""`sweeper launch`."""

import shlex
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from sweeper import finished, launch, planning
from sweeper.cli.output import MOST_ROWS, Outcome, near, say, table
from sweeper.errors import Refusal, redact
from sweeper.execution.estimate import estimate
from sweeper.plan.cells import Plan
from sweeper.plan.power_analysis import power_of
from sweeper.records import Slot, show
from sweeper.report import findings, tables, tuning
from sweeper.report.overall import overall
from sweeper.report.progress import Progress, describe, preface
from sweeper.report.summary import Summary
from sweeper.report.tables import duration
from sweeper.storage import expanded
from sweeper.store.folder import Recorded
from sweeper.store.formats import MANIFEST
from sweeper.tracking import backend, ui


def launch_command(arguments: Namespace) -> Outcome:
    if not arguments.overrides:
        raise Refusal(
            "Say what to run, such as ablation=heads or model=bica learner=finetune,maml. See `sweeper list`."
        )
    plan = planning.plan_sweep(arguments.overrides)
    if arguments.trial:
        return _one_trial(plan, arguments)
    if arguments.dry_run or arguments.estimate:
        with plan.source.code.active():
            return 0, _dry_run(plan, arguments.fresh, arguments.estimate)
    uri = backend.tracking_uri(plan.folder.parent)
    progress = arguments.afterwards.enter_context(Progress(animated=plan.spec.runner == "ray"))

    def link() -> None:
        """A server's is known only once it has answered."""
        if plan.spec.mlflow.enabled and uri.startswith("http") and (experiment := ui.experiment_of(plan.folder)):
            (progress.note if arguments.json else say)(f"MLflow: {backend.runs_link(uri, experiment, plan.folder)}")

    arguments.afterwards.callback(link)
    launched = arguments.afterwards.enter_context(launch.launch(plan, progress, arguments.fresh))
    progress.stop()
    summary = launched.summary or Summary(Recorded.read(plan.folder))
    counts = launched.counts
    if launched.status == "interrupted":
        command = redact(shlex.join(["python", "-m", "sweeper.launch", *arguments.overrides]))
        progress.note(f"Interrupted; every finished trial is kept. To resume:\n  {command}")
    else:
        show_summary(summary)
        say(f"Trials: {counts.ran} ran, {counts.reused} reused, {counts.failed} failed, {counts.pruned} pruned.")
        if counts.failed:
            say(f"Logs:   sweeper logs {near(plan.folder)}")
        say(f"Report: {near(plan.folder / 'report.html')}")
        if plan.spec.mlflow.enabled and not uri.startswith("http"):
            say(f"MLflow: sweeper ui {near(plan.folder)}")
        if plan.studies:
            say(f"Optuna: optuna-dashboard sqlite:///{near(plan.folder.parent / 'optuna.db')}")
        if launched.stopped:
            progress.note(launched.stopped)
    result = {"status": launched.status, "dir": str(plan.folder), "trials": asdict(counts), **summary.as_json()}
    result["overall"] = list(map(asdict, overall(summary)))
    result["warnings"] = plan.manifest.warnings
    return {"finished": 0, "incomplete": 1, "interrupted": 130}[launched.status], result


def _one_trial(plan: Plan, arguments: Namespace) -> Outcome:
    """After an edit the sweep has another folder; the trial is still found in the one that was named."""
    named = [expanded(word[9:]) for word in arguments.overrides if word.startswith("ablation=")]
    places = [place for path in named for place in (path, path.parent) if (place / MANIFEST).is_file()]
    result = finished.rerun(plan, arguments.trial, [*places, plan.folder][0])
    if result.error:  # what it printed has been shown as it ran
        say("".join(result.log.rpartition("Traceback (most recent")[1:]) if "Traceback" in result.log else result.error)
    else:
        say(", ".join(f"{name}={value:.6g}" for name, value in result.metrics.items()) + " (not recorded)")
    return int(result.state == "failed"), {"status": result.state, "metrics": result.metrics, "error": result.error}


def show_table(summary: Summary) -> None:
    built = tables.build(summary, most_metrics=3)
    rows = tables.marked(built, str, "%s *")
    say()
    table(built.header, rows[:MOST_ROWS], built.lead, [row for row, mark in enumerate(built.marks) if mark == "best"])
    if len(rows) > MOST_ROWS:
        say(f"… and {len(rows) - MOST_ROWS:,} more cells, in results.csv.")
    say(built.caption.replace("Bold:", "*:"), prose=True)


def show_summary(summary: Summary) -> None:
    show_table(summary)
    say()
    for sentence in findings.findings(summary) + tuning.on_bounds(summary)[:3]:
        say(f"- {sentence}", prose=True)
    say()


def _dry_run(plan: Plan, fresh: bool, timed: bool) -> dict[str, Any]:
    manifest, local, schedule = plan.manifest, planning.local_share(plan), planning.dry_schedule(plan, fresh)
    reused = schedule.counts.reused
    rows = [
        [
            *(show(cell.axes[name]) if name in cell.axes else tables.ABSENT for name in manifest.axes),
            ", ".join(cell.space),
        ]
        for cell in manifest.cells
    ]
    if manifest.axes or plan.studies:
        columns = len(manifest.axes) + bool(plan.studies)
        table([*manifest.axes, "searched"][:columns], (row[:columns] for row in rows[:MOST_ROWS]))
    if len(rows) > MOST_ROWS:
        say(f"… and {len(rows) - MOST_ROWS:,} more cells.")
    for note in preface(manifest):
        say(note)
    to_run, open_ended = schedule.planned - reused, manifest.looks or manifest.checks_luck or manifest.budget
    searching = any(not study.finished for study in schedule.studies.values())
    bound = "about " * bool(to_run) if open_ended else "up to " * searching
    say(f"{describe(manifest)}: {bound}{to_run:,} would run, {reused:,} would be reused.")
    if power := power_of(manifest):
        say(power.sentence)
    if local:
        say(f"{local[1]} at a time, each with {local[0].threads} CPU thread(s) and {local[0].gpus:g} GPU(s).")
    result: dict[str, Any] = {
        "status": "planned",
        "dir": str(plan.folder),
        "preview": manifest.preview,
        "trials": {
            "ran": 0,
            "reused": reused,
            "failed": 0,
            "pruned": 0,
            "planned": schedule.planned,
            "to_run": to_run,
        },
        "cells": [
            {"axes": c.axes, "params": {}, "seeds": manifest.first_seeds, "metrics": {}, "searched": c.space}
            for c in manifest.cells
        ],
        "comparisons": [],
        "warnings": [*manifest.warnings, *([power.sentence] if power and power.weak else [])],
        "detectable": power and power.detectable,
    }
    if command := plan.source.command:
        first = next(iter(schedule.queue), None) or plan.cells[0].base.trial(Slot(0, "final", 0), plan.seeds[0], {})
        words = command.line(first.params, first.seed, "DIR")
        keyed = [*command.keyed, *(str(path) for name, path in first.files.items() if name in first.params)]
        say(f"The first command, in {near(command.folder)}: {redact(shlex.join(words))}")
        say(f"Keyed: {', '.join(keyed) or 'no file'}")
        result |= {"command": words, "keyed": keyed}
    if timed:
        if local is None:
            raise Refusal("--estimate times this machine, not a cluster. Add ray.address=local.")
        found = estimate(schedule, *local)
        span = f"at least {duration(found.low)}" if found.high is None else duration(found.low)
        if found.high and duration(found.high) != span:
            span += f" to {duration(found.high)}"
        say(f"Estimate: {span}, and {found.memory_gb:.1f} GB at the peak.")
        result["estimate"] = {"seconds_low": found.low, "seconds_high": found.high, "memory_gb": found.memory_gb}
    return result
