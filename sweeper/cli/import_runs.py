"""`sweeper import` makes a sweep of runs that were made elsewhere, and prints its table and findings."""

from argparse import Namespace

from sweeper.cli.launch import show_summary
from sweeper.cli.output import Outcome, near, say
from sweeper.importing.options import ImportOptions
from sweeper.importing.sweep import import_runs
from sweeper.report import answers, findings


def import_command(arguments: Namespace) -> Outcome:
    """Import the runs that the arguments name, and print what they show."""
    summary = import_runs(ImportOptions.parse(arguments.overrides))
    folder = summary.recorded.folder
    for warning in summary.manifest.warnings:
        say(warning, prose=True)
    show_summary(summary)
    say(f"Table:  {near(folder / 'table.tex')}")
    say(f"Report: {near(folder / 'report.html')}")
    return 0, {
        "status": "finished",
        "dir": str(folder),
        **answers.as_json(summary),
        "warnings": findings.warnings(summary),
    }
