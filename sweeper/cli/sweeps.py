"""Commands on sweeps that exist: `status`, `report`, `ui` and `export`."""

import os
import sys
import time
import webbrowser
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sweeper.api.pace import Pace
from sweeper.cli.output import Outcome, near, say, table
from sweeper.records import label
from sweeper.storage import expanded
from sweeper.store.folder import Recorded, find_sweep
from sweeper.store.formats import MANIFEST
from sweeper.store.workspace import Workspace


def _progress(folder: Path) -> dict[str, Any]:
    recorded = Recorded.read(folder)
    manifest, state = recorded.manifest, recorded.status.get("state", "running")
    live = folder in Workspace(folder.parent).running()
    states = Counter(trial.state for trial in recorded.trials)
    running, pace = recorded.status.get("running", 0) * live, Pace(manifest)
    for trial in recorded.trials:
        pace.add(trial)
    return {
        "status": "running" if live else "interrupted" if state == "running" else state,
        "dir": str(folder),
        "preview": manifest.preview,
        "trials": {
            "planned": recorded.planned,
            "done": len(recorded.trials),
            "running": running,
            "failed": states["failed"],
            "pruned": states["pruned"],
        },
        "seconds_left": pace.seconds_left(time.time() - recorded.status["began"], running)
        if live and recorded.status
        else None,
    }


def status_command(arguments: Namespace) -> Outcome:
    latest = find_sweep(arguments.sweep, expanded(arguments.out))
    whole = arguments.sweep is None or expanded(arguments.sweep).resolve() == latest.parent
    others = sorted(latest.parent.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns)
    found = [_progress(path.parent) for path in others] if whole else [_progress(latest)]
    rows = [
        [
            Path(sweep["dir"]).name + " (preview)" * sweep["preview"],
            sweep["status"],
            "{done}/{planned}".format(**sweep["trials"]),
            *(str(sweep["trials"][name]) for name in ("running", "failed", "pruned")),
            "" if sweep["seconds_left"] is None else f"{sweep['seconds_left'] / 60:.1f} min",
        ]
        for sweep in found
    ]
    table(["sweep", "status", "done", "running", "failed", "pruned", "left"], rows, 2)
    return 0, found[-1] | {"sweeps": found}


def report_command(arguments: Namespace) -> Outcome:
    from sweeper.api.finished import write_report
    from sweeper.cli.launch import show_summary
    from sweeper.report.overall import overall

    folder = find_sweep(arguments.sweep, expanded(arguments.out))
    show_summary(summary := write_report(folder))
    say(f"Report: {near(folder / 'report.html')}")
    return 0, _progress(folder) | summary.as_json() | {"overall": list(map(asdict, overall(summary)))}


def ui_command(arguments: Namespace) -> Outcome:
    from sweeper.tracking.ui import serving

    with (
        suppress(KeyboardInterrupt),
        serving(find_sweep(arguments.sweep, expanded(arguments.out)), arguments.port) as (link, server),
    ):
        say(f"MLflow: {link}" + "\nCtrl-C stops the server." * bool(server))
        if sys.stdout.isatty() and (
            sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        ):
            webbrowser.open(link)
        return server.wait() if server else 0, {"url": link}
    return 0, None


def export_command(arguments: Namespace) -> Outcome:
    from sweeper.api.finished import export

    target, about = export(find_sweep(arguments.sweep, expanded(arguments.out)), arguments.to, arguments.cell)
    say(f"Exported {label(about['axes'])}, seed {about['seed']}{' (a preview)' * about['preview']}, to {near(target)}")
    say(f"Next: sweeper predict {near(target)} --support labelled.csv texts.csv")
    return 0, {"dir": str(target), **about}
