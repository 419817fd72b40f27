"""`sweeper compare` pairs two sweeps by cell and seed, and says what moved."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from typing import Any

from sweeper.cli.output import MOST_ROWS, Outcome, say, table
from sweeper.report import change, tables
from sweeper.report.change import Change, Changes
from sweeper.report.change_warnings import change_warnings
from sweeper.report.summary import Summary
from sweeper.report.wording import listed
from sweeper.store.folder import Recorded, find_sweep

VERDICT_WORDS = {"better": "better", "worse": "worse", "open": "within noise", "same": "the same runs"}
CAPTION = (
    "Δ is the second minus the first, paired by seed, ± half a 95% interval; the intervals hold all at once, and ‡ "
    "marks a real difference."
)


def compare_command(arguments: Namespace) -> Outcome:
    """Print each cell's score in both sweeps, its difference, and whether that is real."""
    before, after = (Summary(Recorded.read(find_sweep(name, arguments.out))) for name in arguments.sweeps)
    changes = change.between(before, after, arguments.metric)
    warnings = change_warnings(before, after, changes)

    _show_table(before, after, changes)
    for sentence in (CAPTION, _what_moved(changes), *warnings):
        say(sentence, prose=True)
    return 0, {
        "before": str(before.recorded.folder),
        "after": str(after.recorded.folder),
        "comparisons": [_as_json(cell, changes.metric) for cell in changes.cells],
        "counts": dict(Counter(cell.verdict for cell in changes.cells)),
        "only_before": [cell.info.axes for cell in changes.only_before],
        "only_after": [cell.info.axes for cell in changes.only_after],
        "warnings": warnings,
    }


def _show_table(before: Summary, after: Summary, changes: Changes) -> None:
    """Print a row for each cell that both sweeps have."""
    metric = changes.metric
    format_score = tables.formatter(after, metric)
    header = [
        "cell",
        before.recorded.folder.name,
        after.recorded.folder.name,
        f"Δ {after.score_heading(metric)}",
        "seeds",
        "",
    ]
    rows = [
        [
            cell.after.info.label,
            format_score(cell.before.metrics[metric].mean),
            format_score(cell.after.metrics[metric].mean),
            tables.delta(cell.difference, format_score),
            str(cell.difference.seeds),
            _verdict_in_words(cell),
        ]
        for cell in changes.cells[:MOST_ROWS]
    ]
    table(header, rows, numbers_from=1)


def _verdict_in_words(cell: Change) -> str:
    """Return the last column of a cell's row."""
    if cell.difference.low is None and cell.verdict != "same":
        return "not tested"
    return VERDICT_WORDS[cell.verdict]


def _what_moved(changes: Changes) -> str:
    """Return the sentence that names the cells whose difference is real."""
    moved = [f"{cell.after.info.label} ({cell.verdict})" for cell in changes.cells if cell.difference.resolved]
    sentence = f"{len(moved)} of {len(changes.cells)} cells really moved"
    return f"{sentence}: {listed(moved)}." if moved else f"{sentence}."


def _as_json(cell: Change, metric: str) -> dict[str, Any]:
    """Return a cell's entry in `comparisons`."""
    difference = asdict(cell.difference)
    return {
        "metric": metric,
        "axes": cell.after.info.axes,
        "verdict": cell.verdict,
        "before": cell.before.metrics[metric].mean,
        "after": cell.after.metrics[metric].mean,
        **difference,
    }
