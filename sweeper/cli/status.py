"""`sweeper status` shows the progress of sweeps."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from sweeper.cli.output import Outcome, console, table
from sweeper.report.status import SweepStatus, find_sweeps, read_status
from sweeper.store.folder import Recorded, find_sweep

WATCH_SECONDS = 2.0
HEADER = ("sweep", "launched", "status", "best", "done", "running", "failed", "pruned", "left")


def status_command(arguments: Namespace) -> Outcome:
    """Print a row for each sweep, or follow one. The JSON has the latest sweep's status at its top level."""
    if arguments.watch:
        statuses = [_watch(find_sweep(arguments.sweep, arguments.out))]
    else:
        statuses = [read_status(folder) for folder in find_sweeps(arguments.sweep, arguments.out)]
        _show(statuses)
    sweeps = [asdict(status) for status in statuses]
    return 0, sweeps[-1] | {"sweeps": sweeps}


def _watch(folder: Path) -> SweepStatus:
    """Show a sweep's status and table at every change, until it ends or Ctrl-C is pressed. Return the last status."""
    status = read_status(folder)
    with suppress(KeyboardInterrupt):
        _show_with_results(status)
        while status.status == "running":
            time.sleep(WATCH_SECONDS)
            previous = status
            status = read_status(folder)
            if status.status != previous.status or status.trials != previous.trials:
                _show_with_results(status)
    return status


def _show_with_results(status: SweepStatus) -> None:
    """Print a sweep's status and its table so far. On a terminal, these replace what was there."""
    # These are slow to import, and a plain `sweeper status` does without them.
    from sweeper.cli.launch import show_table
    from sweeper.report.summary import Summary

    if sys.stdout.isatty():
        console().clear()
    _show([status])
    show_table(Summary(Recorded.read(Path(status.dir))))


def _show(statuses: Sequence[SweepStatus]) -> None:
    """Print a table with a row for each sweep."""
    table(HEADER, [_row(status) for status in statuses], numbers_from=HEADER.index("done"))


def _row(status: SweepStatus) -> list[str]:
    """Return a sweep's texts for the columns in `HEADER`."""
    name = Path(status.dir).name
    trials = status.trials
    return [
        f"{name} (preview)" if status.preview else name,
        status.began,
        status.status,
        status.best.text if status.best else "",
        f"{trials.done}/{trials.planned}",
        str(trials.running),
        str(trials.failed),
        str(trials.pruned),
        "" if status.seconds_left is None else f"{status.seconds_left / 60:.1f} min",
    ]
