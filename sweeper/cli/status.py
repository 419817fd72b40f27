"""`sweeper status` and `sweeper logs`."""

import shlex
import statistics
import sys
import time
from argparse import Namespace
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper.cli.output import Outcome, console, near, say, table
from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest
from sweeper.report.time_left import Pace
from sweeper.storage import local_workspace
from sweeper.store.folder import Recorded, find_sweep
from sweeper.store.formats import MANIFEST, log_name
from sweeper.store.workspace import Workspace

WATCH_SECONDS = 2.0


def _best(recorded: Recorded) -> dict[str, Any] | None:
    manifest, scores = recorded.manifest, defaultdict(list)
    for trial in recorded.trials:
        if trial.slot.role == "final" and trial.state == "complete" and manifest.compare in trial.metrics:
            scores[trial.slot.cell].append(trial.metrics[str(manifest.compare)])
    if not scores or manifest.compare_mode is Direction.NONE:
        return None
    best = manifest.compare_mode.ranked(scores, lambda cell: statistics.fmean(scores[cell]))[0]
    mean, percent = statistics.fmean(scores[best]), manifest.score(str(manifest.compare)).percent
    text = f"{manifest.compare} {f'{mean:.2%}' if percent else f'{mean:.4g}'}"
    return {"metric": manifest.compare, "mean": mean, "axes": manifest.cells[best].axes, "text": text}


def progress(folder: Path) -> dict[str, Any]:
    live = folder in Workspace(folder.parent).running()
    recorded = Recorded.read(folder)
    manifest, state = recorded.manifest, recorded.status.get("state", "running")
    live = live and state == "running"  # a launch that has ended may still be waiting for MLflow
    states = Counter(trial.state for trial in recorded.trials)
    running, pace = recorded.status.get("running", 0) * live, Pace(manifest)
    for trial in recorded.trials:
        pace.add(trial)
    began = recorded.status.get("began") or (folder / MANIFEST).stat().st_mtime
    return {
        "status": "running" if live else "interrupted" if state == "running" else state,
        "dir": str(folder),
        "preview": manifest.preview,
        "began": time.strftime("%Y-%m-%d %H:%M", time.localtime(began)),
        "best": _best(recorded),
        "trials": {
            "planned": recorded.planned,
            "done": len(recorded.trials),
            "running": running,
            "failed": states["failed"],
            "pruned": states["pruned"],
        },
        "seconds_left": pace.seconds_left(time.time() - began, running) if live else None,
    }


def _list(found: list[dict[str, Any]]) -> None:
    rows = [
        [
            Path(sweep["dir"]).name + " (preview)" * sweep["preview"],
            sweep["began"],
            sweep["status"],
            sweep["best"]["text"] if sweep["best"] else "",
            "{done}/{planned}".format(**sweep["trials"]),
            *(str(sweep["trials"][name]) for name in ("running", "failed", "pruned")),
            "" if sweep["seconds_left"] is None else f"{sweep['seconds_left'] / 60:.1f} min",
        ]
        for sweep in found
    ]
    table(["sweep", "launched", "status", "best", "done", "running", "failed", "pruned", "left"], rows, 4)


def _watch(folder: Path) -> dict[str, Any]:
    """Until the sweep ends, or Ctrl-C. A terminal is drawn over; elsewhere each change adds to the output."""
    from sweeper.cli.launch import show_table
    from sweeper.report.summary import Summary

    found, shown = progress(folder), None
    with suppress(KeyboardInterrupt):
        while True:
            if (found["status"], found["trials"]) != shown:
                shown = found["status"], found["trials"]
                console().clear() if sys.stdout.isatty() else None
                _list([found])
                show_table(Summary(Recorded.read(folder)))
            if found["status"] != "running":
                break
            time.sleep(WATCH_SECONDS)
            found = progress(folder)
    return found


def status_command(arguments: Namespace) -> Outcome:
    latest = find_sweep(arguments.sweep, arguments.out)
    if arguments.watch:
        found = [_watch(latest)]
    else:
        whole = arguments.sweep is None or local_workspace(arguments.sweep).resolve() == latest.parent
        others = sorted(latest.parent.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns)
        _list(found := [progress(path.parent) for path in others] if whole else [progress(latest)])
    return 0, found[-1] | {"sweeps": found}


def logs_command(arguments: Namespace) -> Outcome:
    recorded = Recorded.read(folder := find_sweep(arguments.sweep, arguments.out))
    named = {trial.slot.id: trial for trial in recorded.trials}
    failed = [name for name, trial in named.items() if trial.state == "failed"]
    if (name := arguments.trial or next(iter(failed), None)) is None:
        say(f"No trial of {folder.name} has failed. --trial cell0-seed0 shows what one printed.")
        return 0, {"dir": str(folder), "failed": []}
    if name not in named:
        raise Refusal(f"--trial {name}: this sweep has no such trial. {nearest(name, failed or named)}")
    trial, result = named[name], Workspace(folder.parent).ledger(folder).trial(named[name].key)
    log = f"{recorded.manifest.cells[trial.slot.cell].label}, {trial.slot.name}\n\n{result.log if result else ''}"
    with suppress(FileNotFoundError):
        log = (folder / log_name(trial.slot)).read_text(encoding="utf-8")
    say(log.rstrip())
    command = (
        f"sweeper launch ablation={near(folder)} --trial {shlex.quote(name)}" if recorded.manifest.objective else None
    )
    say(f"\nTo run this one trial inline: {command or 'call sweeper.run again with runner=inline'}")
    if others := [other for other in failed if other != name]:
        say(f"{len(others)} more failed; see them with --trial: {', '.join(others[:10])}{', …' * (len(others) > 10)}")
    return 0, {"dir": str(folder), "failed": failed, "trial": name, "log": log, "command": command}
