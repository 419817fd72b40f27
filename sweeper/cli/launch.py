"""`sweeper launch` runs a sweep, and prints its table and findings."""

import shlex
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sweeper import finished, launch, planning
from sweeper.cli.dry_run import dry_run
from sweeper.cli.output import MOST_ROWS, Outcome, near, say, table
from sweeper.errors import Refusal, redact
from sweeper.full_study import full_study
from sweeper.plan.cells import Plan
from sweeper.report import answers, findings, tables
from sweeper.report.progress import Progress
from sweeper.report.summary import Summary
from sweeper.storage import expanded
from sweeper.store.folder import Recorded
from sweeper.store.formats import MANIFEST
from sweeper.tracking import backend, ui

EXIT_STATUS = {"finished": 0, "incomplete": 1, "interrupted": 130}
MOST_SCORES = 3


def launch_command(arguments: Namespace) -> Outcome:
    """Plan the sweep that the overrides describe, and run it, show the plan, or run one of its trials again."""
    if not arguments.overrides:
        raise Refusal(
            "Say what to run, such as ablation=heads or model=bica learner=finetune,maml. See `sweeper list`."
        )
    plan = planning.plan_sweep(arguments.overrides, keep_results=arguments.keep_results)
    if arguments.trial:
        return _rerun_one_trial(plan, arguments)
    if arguments.dry_run or arguments.estimate:
        with plan.source.code.active():
            return 0, dry_run(plan, arguments.fresh, timed=arguments.estimate)
    return _run_sweep(plan, arguments)


def _run_sweep(plan: Plan, arguments: Namespace) -> Outcome:
    """Run a sweep and print what came of it. MLflow is waited for only after the answer is out."""
    afterwards = arguments.afterwards
    progress = afterwards.enter_context(Progress(animated=plan.spec.runner == "ray"))
    afterwards.callback(_show_server_link, plan, progress.note if arguments.json else say)
    launched = afterwards.enter_context(launch.launch(plan, progress, arguments.fresh))
    progress.stop()

    summary = launched.summary or Summary(Recorded.read(plan.folder))
    answer = {
        "status": launched.status,
        "dir": str(plan.folder),
        "trials": asdict(launched.counts),
        **answers.as_json(summary),
        "warnings": findings.warnings(summary),
    }
    if launched.status == "interrupted":
        progress.note(f"Interrupted; every finished trial is kept. To resume:\n  {_command_line(arguments.overrides)}")
    else:
        show_summary(summary)
        _show_where_results_are(plan, launched)
        if launched.stopped:
            progress.note(launched.stopped)
    # A stored spec has the preview's settings written out, so no preset turns it into the full study.
    if launched.status == "finished" and plan.manifest.preview and not _named_sweep(arguments.overrides):
        answer |= _show_full_study(arguments.overrides)
    return EXIT_STATUS[launched.status], answer


def _command_line(overrides: Sequence[str]) -> str:
    """Return the command that launches these overrides, without any credential in them."""
    return redact(shlex.join(["python", "-m", "sweeper.launch", *overrides]))


def _uses_mlflow_server(plan: Plan) -> bool:
    """Return whether runs go to an MLflow server, and not to a database."""
    return backend.tracking_uri(plan.folder.parent).startswith("http")


def _show_server_link(plan: Plan, show: Callable[[str], None]) -> None:
    """Show the link to the sweep's runs on an MLflow server, which is known once the server has answered."""
    if not (plan.spec.mlflow.enabled and _uses_mlflow_server(plan)):
        return
    if experiment := ui.experiment_of(plan.folder):
        show(f"MLflow: {backend.runs_link(backend.tracking_uri(plan.folder.parent), experiment, plan.folder)}")


def _show_where_results_are(plan: Plan, launched: launch.Launched) -> None:
    """Print the counts of trials, and how to open the logs, the report, MLflow and Optuna's dashboard."""
    counts = launched.counts
    say(f"Trials: {counts.ran} ran, {counts.reused} reused, {counts.failed} failed, {counts.pruned} pruned.")
    if counts.failed:
        say(f"Logs:   sweeper logs {near(plan.folder)}")
    say(f"Report: {near(plan.folder / 'report.html')}")
    if plan.spec.mlflow.enabled and not _uses_mlflow_server(plan):
        say(f"MLflow: sweeper ui {near(plan.folder)}")
    if plan.studies:
        say(f"Optuna: optuna-dashboard sqlite:///{near(plan.folder.parent / 'optuna.db')}")


def _show_full_study(overrides: Sequence[str]) -> dict[str, Any]:
    """Print the command that runs a preview's full study, with its estimated time, and return both for `--json`."""
    study = full_study(overrides)
    if study is None:
        return {}
    say()
    if study.seconds_low is None:
        say("To run the full study:")
    else:
        say(f"On this machine the full study would take at least {tables.duration(study.seconds_low)}.")
        if study.seconds_high is not None:
            most = tables.duration(study.seconds_high)
            say(f"It takes up to {most} if no training stops early and every search is repeated.")
    command = _command_line(study.overrides)
    say(f"  {command}")
    return {"full_study": {"command": command, "seconds_low": study.seconds_low, "seconds_high": study.seconds_high}}


def _named_sweep(overrides: Sequence[str]) -> Path | None:
    """Return the folder of the sweep that `ablation=` names, itself or by its `spec.yaml`, or None if it names none."""
    for word in overrides:
        if word.startswith("ablation="):
            path = expanded(word.removeprefix("ablation="))
            for folder in (path, path.parent):
                if (folder / MANIFEST).is_file():
                    return folder
    return None


def _rerun_one_trial(plan: Plan, arguments: Namespace) -> Outcome:
    """Run one trial again in view, without recording it."""
    # After an edit the plan has another folder, but the trial is still in the one that was named.
    folder = _named_sweep(arguments.overrides) or plan.folder
    result = finished.rerun(plan, arguments.trial, folder)
    if not result.error:
        say(", ".join(f"{name}={value:.6g}" for name, value in result.metrics.items()) + " (not recorded)")
    elif (start := result.log.rfind("Traceback (most recent")) >= 0:  # the rest of the log was shown as it ran
        say(result.log[start:])
    else:
        say(result.error)
    status = 1 if result.state == "failed" else 0
    return status, {"status": result.state, "metrics": result.metrics, "error": result.error}


def show_table(summary: Summary) -> None:
    """Print a sweep's table and its caption."""
    built = tables.build(summary, max_metrics=MOST_SCORES, best_mark="*")
    rows = tables.marked_rows(built, str, "%s *")
    shown = list(range(len(rows)))
    if len(rows) > MOST_ROWS:
        best_first = [cell.index for cell in summary.ranked(summary.cells, summary.metric, summary.mode)]
        shown = list(dict.fromkeys(best_first + shown))[:MOST_ROWS]
    best_rows = [place for place, row in enumerate(shown) if built.marks[row] == "best"]
    say()
    table(built.header, [rows[row] for row in shown], built.score_column, best_rows)
    if len(rows) > MOST_ROWS:
        say(f"… and {len(rows) - MOST_ROWS:,} more cells behind these, in results.csv.")
    say(built.caption, prose=True)


def show_summary(summary: Summary) -> None:
    """Print a sweep's answer, its table and its findings."""
    say()
    for sentence in answers.answer(summary):
        say(sentence, prose=True)
    show_table(summary)
    say()
    for sentence in findings.findings(summary):
        say(f"- {sentence}", prose=True)
    say()
