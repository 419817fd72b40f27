"""The table as a paper prints it: choices down the side, conditions or the second axis across the top."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sweeper.errors import Refusal, nearest
from sweeper.report import tables
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import ABSENT

MOST_COLUMNS = 8
FILLED = 0.7  # of the places: a sparser table reads better as a list


@dataclass(frozen=True)
class Wishes:
    """What `sweeper report` was asked for."""

    rows: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    scores: Sequence[str] | None = None
    digits: int | None = None


@dataclass(frozen=True)
class Entry:
    text: str
    mark: str = ""
    cell: int | None = None


@dataclass(frozen=True)
class Layout:
    side: list[str]
    """The headings of the columns that name a row."""
    across: str
    """What the groups of columns are values of; empty where there are none."""
    groups: list[str]
    headings: list[str]
    """Of the columns in each group."""
    rows: list[tuple[list[str], list[Entry]]]
    caption: str


def _key(cell: CellSummary, axes: Sequence[str]) -> tuple[str, ...]:
    return tuple(repr(cell.info.axes.get(name, ABSENT)) for name in axes)


def _firsts(summary: Summary, axes: Sequence[str]) -> dict[tuple[str, ...], CellSummary]:
    found: dict[tuple[str, ...], CellSummary] = {}
    for cell in summary.cells:
        found.setdefault(_key(cell, axes), cell)
    return found


def _axes(summary: Summary, wishes: Wishes) -> tuple[list[str], list[str]]:
    names = list(summary.manifest.axes)
    for name in (*(wishes.rows or ()), *(wishes.columns or ())):
        if name not in names or (name in (wishes.rows or ()) and name in (wishes.columns or ())):
            raise Refusal(f"{name} must be an axis of this sweep, in the rows or the columns. {nearest(name, names)}")
    if wishes.rows is not None or wishes.columns is not None:
        columns = (
            list(wishes.columns) if wishes.columns is not None else [n for n in names if n not in (wishes.rows or ())]
        )
        return list(dict.fromkeys([*(wishes.rows or ()), *(n for n in names if n not in columns)])), columns
    varied = [name for name in names if len(_firsts(summary, [name])) > 1]
    conditions = [name for name in varied if any(name in cell.info.condition for cell in summary.cells)]
    for columns in (conditions, *([name] for name in reversed(varied))):
        rows, width = [name for name in varied if name not in columns], len(_firsts(summary, columns))
        if (
            columns
            and rows
            and width <= MOST_COLUMNS
            and len(summary.cells) >= FILLED * width * len(_firsts(summary, rows))
        ):
            return rows, columns
    return varied or names, []


def _number(summary: Summary, name: str, digits: int | None) -> Callable[[float], str]:
    return tables.formatter(summary, name) if digits is None else lambda v: f"{v * summary.scale(name):.{digits}f}"


def build(summary: Summary, wishes: Wishes | None = None) -> Layout:
    wishes, names = wishes or Wishes(), summary.names
    side, across = _axes(summary, wishes)
    for name in wishes.scores or ():
        if name not in summary.metric_names:
            raise Refusal(f"This sweep has no score {name}. {nearest(name, summary.metric_names)}")
    usual = [name for name in tables.scores(summary, 1 if across else 3) if not across or name == summary.metric]
    scores = list(wishes.scores or usual)
    numbers = {name: _number(summary, name, wishes.digits) for name in scores}
    deltas = {c.a.index: c.difference for c in summary.comparisons if c.b.info.baseline and summary.metric in scores}

    def entries(cell: CellSummary | None) -> list[Entry]:
        found = []
        for name in scores:
            leads = name == summary.metric
            text = tables.estimate(summary, cell, name, numbers[name]) if cell else ABSENT
            lacking = f" ({tables.seeds(summary, cell)} seeds)" if cell and leads and not cell.complete else ""
            found.append(Entry(text + lacking, cell.mark if cell and leads else "", cell.index if cell else None))
            if leads and deltas:
                found.append(
                    Entry(tables.delta(deltas[cell.index], numbers[name]) if cell and cell.index in deltas else ABSENT)
                )
        return found

    def named(cell: CellSummary, axes: Sequence[str]) -> list[str]:
        return [names.value(name, cell.info.axes[name]) if name in cell.info.axes else ABSENT for name in axes]

    rows, columns, places = _firsts(summary, side), _firsts(summary, across), _firsts(summary, [*side, *across])
    return Layout(
        [names.key(name) for name in side],
        ", ".join(map(names.key, across)),
        [", ".join(named(cell, across)) for cell in columns.values()],
        [part for name in scores for part in (summary.titled(name), *["Δ"] * bool(deltas and name == summary.metric))],
        [
            (named(cell, side), [entry for column in columns for entry in entries(places.get(row + column))])
            for row, cell in rows.items()
        ],
        tables.caption(summary, scores, "Underlined", bool(deltas), for_paper=True),
    )
