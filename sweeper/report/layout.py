"""The table as a paper prints it: choices down the side, and conditions or a second axis across the top."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweeper.errors import Refusal, nearest
from sweeper.report import tables
from sweeper.report.caption import Style, caption
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import ABSENT, NumberFormat
from sweeper.stats.difference import Difference

MAX_COLUMN_GROUPS = 8
MIN_FILLED_SHARE = 0.7
"""A table with fewer of its places filled reads better as a list."""


@dataclass(frozen=True)
class TableOptions:
    """The options of `sweeper report` that shape the paper's table. Whatever is None is chosen automatically."""

    rows: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    scores: Sequence[str] | None = None
    digits: int | None = None
    tuned: bool = False
    """Each cell's tuned values get columns too."""
    sd: bool = False
    """The standard deviation over seeds follows ±, in place of half the interval."""


@dataclass(frozen=True)
class Entry:
    """The text in one place of the table, with its mark and the index of the sweep's cell that it belongs to."""

    text: str
    mark: str = ""
    cell: int | None = None
    value: float | None = None
    """The page sorts a column by this."""


class Row(NamedTuple):
    """A row's names, one for each axis down the side, and its entries."""

    names: list[str]
    entries: list[Entry]


@dataclass(frozen=True)
class Layout:
    """The content of the paper's table, which LaTeX and HTML render."""

    side: list[str]
    """These are the headings of the columns that name a row."""
    across: str
    """This names the axes across the top. It is empty if there are none."""
    groups: list[str]
    """There is a group of columns for each of these values of the axes across the top."""
    headings: list[str]
    """These are the headings of the columns within each group."""
    rows: list[Row]
    caption: str


def build(summary: Summary, options: TableOptions | None = None) -> Layout:
    """Lay a sweep's cells out as the paper's table."""
    options = options or TableOptions()
    side, across = _choose_axes(summary, options)
    scores = _choose_scores(summary, options, has_groups=bool(across))
    formats = {name: _number_format(summary, name, options.digits) for name in scores}
    deltas = {}
    if summary.metric in scores:
        deltas = {index: comparison.difference for index, comparison in summary.baseline_comparisons.items()}

    headings = []
    for name in scores:
        headings.append(summary.score_heading(name))
        if deltas and name == summary.metric:
            headings.append("Δ")
    tuned = summary.tuned_names if options.tuned else []
    headings += [summary.names.key(name) for name in tuned]

    groups = _cells_by_values(summary, across)
    cells = _cells_by_values(summary, [*side, *across])
    rows = []
    for row_values, first_cell in _cells_by_values(summary, side).items():
        entries = []
        for group_values in groups:
            cell = cells.get(row_values + group_values)
            if cell is None:
                entries += [Entry(ABSENT)] * len(headings)
            else:
                for name in scores:
                    entries += _entries(summary, cell, name, formats[name], deltas, options.sd)
                entries += [Entry(tables.setting_text(cell.chosen.get(name, ABSENT))) for name in tuned]
        rows.append(Row(_value_names(summary, first_cell, side), entries))

    format_leading = tables.formatter(summary, summary.metric)
    return Layout(
        side=[summary.names.key(axis) for axis in side],
        across=", ".join(summary.names.key(axis) for axis in across),
        groups=[", ".join(_value_names(summary, cell, across)) for cell in groups.values()],
        headings=headings,
        rows=rows,
        caption=caption(summary, scores, format_leading, Style("Bold", "underlining", bool(deltas), options.sd)),
    )


def _entries(
    summary: Summary, cell: CellSummary, name: str, format_score: NumberFormat, deltas: dict[int, Difference], sd: bool
) -> list[Entry]:
    """Return a cell's entry for one score. For the leading score, its difference from the baseline follows."""
    text = tables.score_text(summary, cell, name, format_score, sd)
    mean = cell.metrics[name].mean if name in cell.metrics else None
    if name != summary.metric:
        return [Entry(text, cell=cell.index, value=mean)]
    if not cell.complete:
        text += f" ({tables.seeds_text(summary, cell)} seeds)"
    entries = [Entry(text, cell.mark, cell.index, mean)]
    if cell.index in deltas:
        entries.append(Entry(tables.delta(deltas[cell.index], format_score), value=deltas[cell.index].diff))
    elif deltas:
        entries.append(Entry(ABSENT))
    return entries


def _value_names(summary: Summary, cell: CellSummary, axes: Sequence[str]) -> list[str]:
    """Return the labels of a cell's values on `axes`, with a dash for an axis that does not apply to it."""
    values = cell.info.axes
    return [summary.names.value(axis, values[axis]) if axis in values else ABSENT for axis in axes]


def _cells_by_values(summary: Summary, axes: Sequence[str]) -> dict[tuple[str, ...], CellSummary]:
    """Return each combination of values that occurs on `axes`, with the first cell that has it."""
    cells: dict[tuple[str, ...], CellSummary] = {}
    for cell in summary.cells:
        values = tuple(repr(cell.info.axes.get(axis, ABSENT)) for axis in axes)
        cells.setdefault(values, cell)
    return cells


def _choose_axes(summary: Summary, options: TableOptions) -> tuple[list[str], list[str]]:
    """Return the axes that go down the side and those that go across the top."""
    if options.rows is None and options.columns is None:
        return _default_axes(summary)
    axes = list(summary.manifest.axes)
    side = list(options.rows or ())
    across = list(options.columns or ())
    for name in side + across:
        if name not in axes or (name in side and name in across):
            raise Refusal(f"{name} must be an axis of this sweep, in the rows or the columns. {nearest(name, axes)}")
    unplaced = [axis for axis in axes if axis not in side and axis not in across]
    if options.columns is None:
        across = unplaced
    else:
        side += unplaced
    return list(dict.fromkeys(side)), across


def _default_axes(summary: Summary) -> tuple[list[str], list[str]]:
    """Put the conditions across the top, or else the last axis that makes a compact table, or else nothing."""
    axes = list(summary.manifest.axes)
    varied = [axis for axis in axes if len(_cells_by_values(summary, [axis])) > 1]
    conditions = [axis for axis in varied if any(axis in cell.info.condition for cell in summary.cells)]
    candidates = [conditions] + [[axis] for axis in reversed(varied)]
    for across in candidates:
        side = [axis for axis in varied if axis not in across]
        if side and across and _is_compact(summary, side, across):
            return side, across
    return varied or axes, []


def _is_compact(summary: Summary, side: list[str], across: list[str]) -> bool:
    """Return whether these axes give a table that is neither too wide nor too empty."""
    width = len(_cells_by_values(summary, across))
    height = len(_cells_by_values(summary, side))
    return width <= MAX_COLUMN_GROUPS and len(summary.cells) >= MIN_FILLED_SHARE * width * height


def _choose_scores(summary: Summary, options: TableOptions, has_groups: bool) -> list[str]:
    """Return the scores of `--scores`, or else the compared ones. Under column groups that is only the leading one."""
    if options.scores:
        for name in options.scores:
            if name not in summary.metric_names:
                raise Refusal(f"This sweep has no score {name}. {nearest(name, summary.metric_names)}")
        return list(options.scores)
    asked = tables.asked_scores(summary)
    if has_groups:
        return [name for name in asked if name == summary.metric]
    if not summary.manifest.metric:
        return tables.tabled_scores(summary, 3)
    return [name for name in asked if name in summary.compared]


def _number_format(summary: Summary, name: str, digits: int | None) -> NumberFormat:
    """Return a function that writes a score with `digits` decimals, or as the other tables do if that is None."""
    if digits is None:
        return tables.formatter(summary, name)
    return lambda value: f"{value * summary.scale(name):.{digits}f}"
