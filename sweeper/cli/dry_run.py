"""`sweeper launch --dry-run` shows what a launch would run, and with `--estimate` how long that would take."""

import shlex
from typing import Any

from sweeper import planning
from sweeper.cli.output import MOST_ROWS, abridged, near, say, table
from sweeper.errors import Refusal, redact
from sweeper.execution.estimate import estimate
from sweeper.plan.cells import Plan
from sweeper.plan.power_analysis import analyse_power
from sweeper.records import Slot, show
from sweeper.report.progress import describe, plan_notes
from sweeper.report.tables import ABSENT, duration
from sweeper.search.schedule import Schedule


def dry_run(plan: Plan, fresh: bool, timed: bool) -> dict[str, Any]:
    """Print the plan without running it, and return what `--json` prints."""
    manifest = plan.manifest
    local = planning.local_resources(plan)
    schedule = planning.dry_schedule(plan, fresh)
    power = analyse_power(manifest)

    _show_cells(plan)
    for note in plan_notes(manifest):
        say(note)
    say(f"{describe(manifest)}: {_how_many_would_run(schedule)}")
    least, most = manifest.trainings
    if most > least:
        say(f"In all it costs at least {least:,} full trainings, and at most {most:,}.")
    if power:
        say(power.sentence)
    if local:
        request, slots = local
        say(f"{slots} at a time, each with {request.threads} CPU thread(s) and {request.gpus:g} GPU(s).")

    answer = _plan_as_json(plan, schedule)
    answer["trainings"] = {"least": least, "most": most}
    answer["detectable"] = power.detectable if power else None
    if power and power.weak:
        answer["warnings"].append(power.sentence)
    answer |= _show_first_command(plan, schedule)
    if timed:
        if local is None:
            remedy = "Leave out cluster=slurm" if plan.spec.cluster else "Add ray.address=local"
            raise Refusal(f"--estimate times this machine, not a cluster. {remedy}.")
        found = estimate(schedule, *local)
        say(f"Estimate: {_time_span(found.low, found.high)}, and {found.memory_gb:.1f} GB at the peak.")
        answer["estimate"] = {"seconds_low": found.low, "seconds_high": found.high, "memory_gb": found.memory_gb}
    return answer


def _time_span(low: float, high: float | None) -> str:
    """Return an estimate in words, such as "3 min to 9 min". Without `high` there is no known bound."""
    if high is None:
        return f"at least {duration(low)}"
    if duration(high) == duration(low):
        return duration(low)
    return f"{duration(low)} to {duration(high)}"


def _show_cells(plan: Plan) -> None:
    """Print each cell's axes, and the settings that its search varies."""
    manifest = plan.manifest
    header = list(manifest.axes)
    if plan.studies:
        header.append("searched")
    rows = []
    for cell in manifest.cells[:MOST_ROWS]:
        row = [show(cell.axes[name]) if name in cell.axes else ABSENT for name in manifest.axes]
        if plan.studies:
            row.append(", ".join(cell.space))
        rows.append(row)
    if header:
        table(header, rows)
    if len(manifest.cells) > MOST_ROWS:
        say(f"… and {len(manifest.cells) - MOST_ROWS:,} more cells.")


def _how_many_would_run(schedule: Schedule) -> str:
    """Return the sentence that counts the trials to run and to reuse."""
    manifest, reused = schedule.plan.manifest, schedule.counts.reused
    to_run = schedule.planned - reused
    count = f"{to_run:,}"
    if to_run and (manifest.interim_seeds or manifest.budget):  # the results decide how many more there are
        count = f"about {count}"
    return f"{count} would run, {reused:,} would be reused."


def _plan_as_json(plan: Plan, schedule: Schedule) -> dict[str, Any]:
    """Return the plan in the shape of a finished launch's answer, with no results in it."""
    manifest, reused = plan.manifest, schedule.counts.reused
    return {
        "status": "planned",
        "dir": str(plan.folder),
        "preview": manifest.preview,
        "trials": {
            "ran": 0,
            "reused": reused,
            "failed": 0,
            "pruned": 0,
            "planned": schedule.planned,
            "to_run": schedule.planned - reused,
        },
        "cells": [
            {"axes": cell.axes, "params": {}, "seeds": manifest.first_seeds, "metrics": {}, "searched": cell.space}
            for cell in manifest.cells
        ],
        "comparisons": [],
        "warnings": list(manifest.warnings),
    }


def _show_first_command(plan: Plan, schedule: Schedule) -> dict[str, Any]:
    """Print the first command line that a script would be run with, and the files in its key. Return both."""
    command = plan.source.command
    if not command:
        return {}
    first = next(iter(schedule.queue), None)
    if first is None:
        first = plan.cells[0].base.trial(Slot(0, "final", 0), plan.seeds[0], {})
    words = command.line(first.params, first.seed, "DIR")
    keyed = [*command.keyed, *(str(path) for name, path in first.files.items() if name in first.params)]
    say(f"The first command, in {near(command.folder)}: {redact(shlex.join(words))}")
    say(f"Keyed: {abridged(keyed) or 'no file'}")
    return {"command": words, "keyed": keyed}
