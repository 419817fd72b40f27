"""`sweeper report` writes a sweep's report and its table for a paper."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from sweeper.cli.launch import show_summary
from sweeper.cli.output import Outcome, near, say
from sweeper.errors import Refusal
from sweeper.finished import write_report
from sweeper.report import answers, findings
from sweeper.report.layout import TableOptions
from sweeper.report.status import read_status
from sweeper.store.folder import find_sweep

MOST_DIGITS = 12


def report_command(arguments: Namespace) -> Outcome:
    """Write the report with the table's layout as asked, and print the results and where the files are."""
    folder = find_sweep(arguments.sweep, arguments.out)
    if arguments.digits is not None and not 0 <= arguments.digits <= MOST_DIGITS:
        raise Refusal(f"--digits {arguments.digits}: give 0 to {MOST_DIGITS}.")
    layout = TableOptions(
        _names(arguments.rows),
        _names(arguments.columns),
        _names(arguments.scores),
        arguments.digits,
        arguments.tuned,
        sd=arguments.spread == "sd",
    )
    summary = write_report(folder, layout, _labels(arguments.label))

    show_summary(summary)
    say(f"Table:  {near(folder / 'table.tex')}")
    say(f"Report: {near(folder / 'report.html')}")
    return 0, asdict(read_status(folder)) | answers.as_json(summary) | {"warnings": findings.warnings(summary)}


def _names(option: str | None) -> list[str] | None:
    """Return the names in an option such as `a,b`, or None if the option was not given."""
    if option is None:
        return None
    return [name for name in option.split(",") if name]


def _labels(options: Sequence[str]) -> dict[str, str]:
    """Return the names to print, given as `KEY=NAME` or `KEY=VALUE=NAME`, by what they stand for."""
    labels = {}
    for option in options:
        subject, _, name = option.rpartition("=")
        labels[subject] = name
    return labels
