"""Commands on sweeps that exist: `report`, `ui` and `export`."""

import os
import sys
import webbrowser
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict

from sweeper.cli.output import Outcome, near, say
from sweeper.cli.status import progress
from sweeper.errors import Refusal
from sweeper.records import label
from sweeper.store.folder import find_sweep


def report_command(arguments: Namespace) -> Outcome:
    from sweeper.cli.launch import show_summary
    from sweeper.finished import write_report
    from sweeper.report.layout import Wishes
    from sweeper.report.overall import overall

    folder = find_sweep(arguments.sweep, arguments.out)
    if arguments.digits is not None and not 0 <= arguments.digits <= 12:
        raise Refusal(f"--digits {arguments.digits}: give 0 to 12.")
    rows, columns, scores = (
        None if text is None else [*filter(None, text.split(","))]
        for text in (arguments.rows, arguments.columns, arguments.scores)
    )
    labels = dict(text.rpartition("=")[::2] for text in arguments.label)
    show_summary(summary := write_report(folder, Wishes(rows, columns, scores, arguments.digits), labels))
    say(f"Table:  {near(folder / 'table.tex')}")
    say(f"Report: {near(folder / 'report.html')}")
    return 0, progress(folder) | summary.as_json() | {"overall": list(map(asdict, overall(summary)))}


def ui_command(arguments: Namespace) -> Outcome:
    from sweeper.tracking.ui import serving

    with (
        suppress(KeyboardInterrupt),
        serving(find_sweep(arguments.sweep, arguments.out), arguments.port, arguments.cell) as (link, server),
    ):
        say(f"MLflow: {link}" + "\nCtrl-C stops the server." * bool(server))
        if sys.stdout.isatty() and (
            sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        ):
            webbrowser.open(link)
        return server.wait() if server else 0, {"url": link}
    return 0, None


def export_command(arguments: Namespace) -> Outcome:
    from sweeper.finished import export

    target, about = export(find_sweep(arguments.sweep, arguments.out), arguments.to, arguments.cell)
    say(f"Exported {label(about['axes'])}, seed {about['seed']}{' (a preview)' * about['preview']}, to {near(target)}")
    say(f"Next: sweeper predict {near(target)} --support labelled.csv texts.csv")
    return 0, {"dir": str(target), **about}
