"""The table with one row for each cell, as the terminal, Markdown and HTML show it, and how its numbers are written.

To add a column, write a function that returns it and call that in `build`.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweeper.records import show
from sweeper.report.caption import RESOLVED, Style, caption
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats.difference import Difference
from sweeper.stats.intervals import Interval

TIED = "†"
ABSENT = "–"

NumberFormat = Callable[[float], str]


class Column(NamedTuple):
    """A heading, and a text for each cell of the sweep."""

    heading: str
    texts: list[str]


@dataclass(frozen=True)
class Table:
    """A table of texts, ready to be rendered."""

    header: list[str]
    rows: list[list[str]]
    marks: Sequence[str]
    """Each row is marked `best`, `tied` or not at all."""
    score_column: int
    """This is the index of the leading score's column. The columns before it hold settings."""
    caption: str


def build(summary: Summary, max_metrics: int = 8, every_score: bool = False, best_mark: str = "Bold") -> Table:
    """Return the table with a row for each cell. Its headings are the keys as they are typed, not their labels."""
    names = summary.metric_names if every_score else tabled_scores(summary, max_metrics)
    settings = [*_axis_columns(summary), *_tuned_columns(summary)]
    scores = [_score_column(summary, name) for name in names]
    deltas = _delta_columns(summary)
    columns = [
        *settings,
        *scores[:1],
        *deltas,
        *scores[1:],
        *_published_columns(summary, names),
        _seeds_column(summary),
    ]
    return Table(
        header=[column.heading for column in columns],
        rows=[[column.texts[cell.index] for column in columns] for cell in summary.cells],
        marks=[cell.mark for cell in summary.cells],
        score_column=len(settings),
        caption=caption(
            summary, names, formatter(summary, summary.metric), Style(best_mark, TIED, has_deltas=bool(deltas))
        ),
    )


def asked_scores(summary: Summary) -> list[str]:
    """Return the compared scores, and then the one that selects, if any cell has them."""
    asked = dict.fromkeys([*summary.compared, summary.manifest.metric])
    return [name for name in asked if name in summary.metric_names]


def tabled_scores(summary: Summary, limit: int) -> list[str]:
    """Return the scores that a table shows: every compared one, and then others up to `limit` in all.

    A program prints settings and counters beside its scores, so it gets only the scores that were asked for.
    """
    if summary.manifest.command and summary.manifest.metric:
        return asked_scores(summary)
    names = [name for name in summary.metric_names if name in summary.compared or summary.manifest.score(name).tabled]
    return names[: max(limit, len(summary.compared))]


def _column(heading: str, summary: Summary, values: dict[int, Any], write: Callable[[Any], str]) -> Column:
    """Return a column of `values`, which are keyed by cell index. A cell without a value gets a dash."""
    return Column(heading, [write(values[cell.index]) if cell.index in values else ABSENT for cell in summary.cells])


def _axis_columns(summary: Summary) -> list[Column]:
    """Return a column for each axis."""
    columns = []
    for axis in summary.manifest.axes:
        values = {cell.index: cell.info.axes[axis] for cell in summary.cells if axis in cell.info.axes}
        columns.append(_column(axis, summary, values, show))
    return columns


def _tuned_columns(summary: Summary) -> list[Column]:
    """Return a column for each parameter that a search chose."""
    columns = []
    for name in dict.fromkeys(name for cell in summary.cells for name in cell.chosen):
        values = {cell.index: cell.chosen[name] for cell in summary.cells if name in cell.chosen}
        columns.append(_column(name, summary, values, setting_text))
    return columns


def _score_column(summary: Summary, name: str) -> Column:
    """Return the column of one score's means and intervals."""
    format_score = formatter(summary, name)
    texts = [score_text(summary, cell, name, format_score) for cell in summary.cells]
    return Column(summary.score_heading(name, readable=False), texts)


def _delta_columns(summary: Summary) -> list[Column]:
    """Return the column of differences from the baseline, if the sweep has any."""
    comparisons = summary.baseline_comparisons
    if not comparisons:
        return []
    format_score = formatter(summary, summary.metric)
    return [_column("Δ", summary, comparisons, lambda comparison: delta(comparison.difference, format_score))]


def _published_columns(summary: Summary, names: list[str]) -> list[Column]:
    """Return the column of published results for the first of the scores `names` that has any."""
    for name in names:
        values = {cell.index: cell.info.published[name] for cell in summary.cells if name in cell.info.published}
        if values:
            return [_column(f"published {name}", summary, values, formatter(summary, name))]
    return []


def _seeds_column(summary: Summary) -> Column:
    """Return the column that counts each cell's seeds."""
    return Column("seeds", [seeds_text(summary, cell) for cell in summary.cells])


def formatter(summary: Summary, name: str) -> NumberFormat:
    """Return a function that writes the values of one score, all alike, with four digits for the largest mean."""
    if summary.manifest.score(name).percent:
        return lambda value: f"{100 * value:.2f}"
    intervals = [cell.metrics[name] for cell in summary.cells if name in cell.metrics]
    if not intervals:
        return lambda value: f"{value:.4g}"
    counts = [interval.mean for interval in intervals if _is_exact_count(interval)]
    if len(counts) == len(intervals):
        return _write_count
    if any(abs(count) >= 1000 for count in counts):  # These are counts too, but in some cells they vary by seed.
        return lambda value: f"{value:,.0f}"
    largest = max(abs(interval.mean) for interval in intervals) or 1.0
    if not 0.01 <= largest < 1e7:
        return lambda value: f"{value:.2e}"
    decimals = max(0, 3 - math.floor(math.log10(largest)))
    return lambda value: f"{value:.{decimals}f}"


def _is_exact_count(interval: Interval) -> bool:
    """Return whether a score is the same whole number on every seed, as a number of parameters is."""
    return interval.mean.is_integer() and not interval.sd and abs(interval.mean) < 1e15


def _write_count(value: float) -> str:
    """Write a number with thousands separators, and with decimals only if it is not whole."""
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}"


def interval_text(interval: Interval, format_score: NumberFormat) -> str:
    """Write an interval as "± 0.02", or as "(0.95 to 1.00)" if it was clipped. Without one, return ""."""
    if interval.low is None or interval.high is None:
        return ""
    if interval.clipped:
        return f"({format_score(interval.low)} to {format_score(interval.high)})"
    return f"± {format_score(interval.high - interval.mean)}"


def delta(difference: Difference, format_score: NumberFormat) -> str:
    """Write a difference as "+0.10 ± 0.02", or with both ends if they are not symmetric. A real one is marked."""
    text = format_score(difference.diff)
    if difference.diff > 0:
        text = f"+{text}"
    if difference.low is None or difference.high is None:
        return text
    if math.isclose(difference.high - difference.diff, difference.diff - difference.low):
        text += f" ± {format_score(difference.high - difference.diff)}"
    else:
        text += f" ({format_score(difference.low)} to {format_score(difference.high)})"
    return f"{text} {RESOLVED}" if difference.resolved else text


def score_text(summary: Summary, cell: CellSummary, name: str, format_score: NumberFormat, sd: bool = False) -> str:
    """Write a cell's mean on one score with its interval, or with `sd` its standard deviation over seeds.

    The number of seeds follows if some trials did not return the score.
    """
    if name not in cell.metrics:
        return ABSENT
    interval = cell.metrics[name]
    text = format_score(interval.mean)
    if sd and interval.sd is not None and name not in summary.seedless:
        text += f" ± {format_score(interval.sd)}"
    elif interval.low is not None and not sd:
        text += f" {interval_text(interval, format_score)}"
    if name != summary.metric and interval.n < len(cell.finals):
        text += f" (n={interval.n})"
    return text


def seeds_text(summary: Summary, cell: CellSummary) -> str:
    """Write a cell's number of seeds as "5", or as "3 of 5 (1 failed)" if it lacks some."""
    count = cell.metrics[summary.metric].n if summary.metric in cell.metrics else len(cell.finals)
    if count >= cell.seeds_due:
        return str(count)
    text = f"{count} of {cell.seeds_due}"
    if cell.failed:
        text += f" ({cell.failed} failed)"
    return text


def setting_text(value: Any) -> str:
    """Write a parameter's value, rounding a float to three digits."""
    return f"{value:.3g}" if isinstance(value, float) else show(value)


def duration(seconds: float) -> str:
    """Write a duration in seconds, minutes, hours or days."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    if hours <= 72:
        return f"{hours:.1f} h"
    return f"{hours / 24:,.0f} days"


def marked_rows(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """Return the escaped rows with the best and the tied scores marked. `bold` is a template such as `"**%s**"`."""
    rows = []
    for texts, mark in zip(table.rows, table.marks):
        row = [escape(text) for text in texts]
        if mark == "best":
            row[table.score_column] = bold % row[table.score_column]
        elif mark == "tied":
            row[table.score_column] += f" {escape(TIED)}"
        rows.append(row)
    return rows


def markdown_text(text: str) -> str:
    """Return `text` on one line, escaped so that Markdown shows it as it is."""
    one_line = " ".join(text.split())
    escaped = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", one_line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(table: Table) -> str:
    """Render a table and its caption as Markdown, with the scores aligned to the right."""
    header = [markdown_text(heading) for heading in table.header]
    alignments = ["---"] * table.score_column + ["---:"] * (len(header) - table.score_column)
    rows = [header, alignments, *marked_rows(table, markdown_text, "**%s**")]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", markdown_text(table.caption), ""])
