"""A sweep's results as rows of plain values, for the CSV files and for pandas."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.records import show
from sweeper.report.item_findings import largest_gaps
from sweeper.report.summary import CellSummary, Summary

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = list[dict[str, Any]]

_INTERVAL_FIELDS = {"": "mean", "_sd": "sd", "_low": "low", "_high": "high"}
"""This maps the suffix of a score's column to the field of `Interval` that it holds."""
_ALL_SUFFIXES = (*_INTERVAL_FIELDS, "_classes_low", "_classes_high", "_published")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Results:
    """A sweep's results as DataFrames. `sweeper.load` and `sweeper.run` return this."""

    _summary: Summary
    counts: dict[str, int] | None = None
    """This says how many trials the launch that returned these results ran, reused, failed and pruned."""

    @property
    def dir(self) -> Path:
        """Return the sweep's folder."""
        return self._summary.recorded.folder

    @property
    def complete(self) -> bool:
        """Return whether every cell has all its seeds."""
        return self._summary.complete

    @cached_property
    def cells(self) -> "DataFrame":
        """Return a row for each cell, with its settings, and each score's mean, spread and interval."""
        return _data_frame(cell_rows(self._summary))

    @cached_property
    def trials(self) -> "DataFrame":
        """Return a row for each trial that has ended."""
        return _data_frame(trial_rows(self._summary), ["cell", "role", "number", "seed", "state"])

    @cached_property
    def comparisons(self) -> "DataFrame":
        """Return a row for each comparison of a cell `a` with a cell `b`."""
        columns = ["metric", "a", "b", "diff", "low", "high", "p_adjusted", "resolved", "verdict"]
        return _data_frame(comparison_rows(self._summary), columns)

    @cached_property
    def classes(self) -> "DataFrame":
        """Return a row for each cell and test class."""
        return _data_frame(class_rows(self._summary), ["cell", "class"])

    @cached_property
    def curves(self) -> "DataFrame":
        """Return a row for each report of a trial. The column `trial` gives that trial's row in `trials`."""
        return _data_frame(curve_rows(self._summary), ["trial", "cell", "role", "seed", "step"])

    def attachment(self, trial: int, name: str) -> Any:
        """Return what the trial in row `trial` of `trials` attached under `name`: the data, or a file's `Path`."""
        recorded = self._summary.recorded
        return recorded.attachment(recorded.trials[trial], name)

    def __repr__(self) -> str:
        return f"Results({self.dir})\n{self.cells!r}"


def _data_frame(rows: Rows, columns_if_empty: Sequence[str] = ()) -> "DataFrame":
    """Return `rows` as a DataFrame."""
    import pandas as pd

    if not rows:
        return pd.DataFrame(columns=list(columns_if_empty))
    return pd.DataFrame(rows)


def cell_rows(summary: Summary) -> Rows:
    """Return a row for each cell."""
    searched = [name for cell in summary.cells for name in cell.info.space]
    blank_params = dict.fromkeys([*summary.manifest.axes, *searched])
    rows = []
    for cell in summary.cells:
        fields: dict[str, Any] = {
            "seeds": len(cell.finals),
            "failed": cell.failed,
            "mark": cell.mark,
            "preview": summary.manifest.preview,
        }
        if summary.manifest.budget:
            fields["spent"] = None if cell.info.tuned_on is None else summary.cells[cell.info.tuned_on].spent
        metrics = score_columns(summary, cell)
        if cell.index in summary.classes:
            classes = summary.classes[cell.index]
            metrics[f"{classes.metric}_classes_low"] = classes.interval.low
            metrics[f"{classes.metric}_classes_high"] = classes.interval.high
        for name, value in cell.info.published.items():
            metrics[f"{name}_published"] = value
        rows.append(_row(blank_params | cell.info.axes | cell.chosen, fields, metrics))
    return rows


def trial_rows(summary: Summary) -> Rows:
    """Return a row for each trial that has ended."""
    blank_axes = dict.fromkeys(summary.manifest.axes)
    blank_metrics = dict.fromkeys(name for trial in summary.recorded.trials for name in trial.metrics)
    rows = []
    for trial in summary.recorded.trials:
        slot = trial.slot
        fields: dict[str, Any] = {
            "cell": slot.cell,
            "role": slot.role,
            "number": slot.number,
            "seed": trial.seed,
            "state": trial.state,
            "steps_reported": trial.steps,
            "seconds": trial.seconds,
            "error": trial.error,
            "key": trial.key,
            "preview": summary.manifest.preview,
        }
        if summary.manifest.search_trials:
            fields["repeat"] = slot.repeat
            fields["source"] = trial.source
        params = blank_axes | summary.cells[slot.cell].info.axes | trial.values
        rows.append(_row(params, fields, blank_metrics | trial.metrics))
    return rows


def comparison_rows(summary: Summary) -> Rows:
    """Return a row for each comparison, on every compared score."""
    return [
        {
            "metric": comparison.metric,
            "a": comparison.a.info.label,
            "b": comparison.b.info.label,
            "a_cell": comparison.a.index,
            "b_cell": comparison.b.index,
            **comparison.fields(),
        }
        for comparison in summary.all_comparisons
    ]


def item_rows(summary: Summary) -> Rows:
    """Return a row for each of the test items on which the closest pairs of cells differ most."""
    return [
        {"a": comparison.a.info.label, "b": comparison.b.info.label, "id": gap.id, "a_score": gap.a, "b_score": gap.b}
        for comparison, gaps in largest_gaps(summary)
        for gap in gaps
    ]


def class_rows(summary: Summary) -> Rows:
    """Return a row for each cell and test class."""
    rows = []
    for index, classes in summary.classes.items():
        axes = summary.cells[index].info.axes
        for class_name, score in classes.by_class.items():
            rows.append(_row(axes, {"cell": index, "class": class_name}, {classes.metric: score}))
    return rows


def curve_rows(summary: Summary) -> Rows:
    """Return a row for each report of each trial."""
    rows = []
    for trial_row, trial in enumerate(summary.recorded.trials):
        axes = summary.cells[trial.slot.cell].info.axes
        fields = {"trial": trial_row, "cell": trial.slot.cell, "role": trial.slot.role, "seed": trial.seed}
        for point in summary.curve(trial):
            rows.append(_row(axes, {**fields, "step": point.step}, point.metrics))
    return rows


def _row(params: Mapping[str, Any], fields: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Join parameters, sweeper's own fields and scores into one row.

    A name that clashes gets a prefix: a parameter called `seed` becomes `params.seed`, and a score `metrics.seed`.
    """
    scores = {}
    for name, value in metrics.items():
        column = f"metrics.{name}" if name in fields else name
        scores[column] = value
    row = {}
    for name, value in params.items():
        column = f"params.{name}" if name in fields or name in scores else name
        row[column] = value
    return {**row, **fields, **scores}


def score_columns(summary: Summary, cell: CellSummary) -> dict[str, Any]:
    """Return a cell's `<score>`, `<score>_sd`, `<score>_low` and `<score>_high` for each score, or None for each."""
    column_names = _score_column_names(tuple(summary.metric_names))
    columns: dict[str, Any] = {}
    for name in summary.metric_names:
        interval = cell.metrics.get(name)
        for suffix, field in _INTERVAL_FIELDS.items():
            columns[column_names[name] + suffix] = None if interval is None else getattr(interval, field)
    return columns


@cache
def _score_column_names(names: tuple[str, ...]) -> dict[str, str]:
    """Return the column name of each score.

    `acc_sd` is always the spread of `acc`, so a score that is itself called that goes under `metrics.acc_sd`.
    """
    columns = {}
    taken: set[str] = set()
    for name in sorted(names, key=len):
        column = name
        while any(column + suffix in taken for suffix in _ALL_SUFFIXES):
            column = f"metrics.{column}"
        columns[name] = column
        taken.update(column + suffix for suffix in _ALL_SUFFIXES)
    return columns


def csv_text(rows: Rows) -> str:
    """Return `rows` as CSV, with a column for every name that any row has."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([_csv_value(name) for name in names])
    for row in rows:
        writer.writerow([_csv_value(row.get(name)) for name in names])
    return text.getvalue()


def _csv_value(value: Any) -> Any:
    """Return a value for a CSV file, quoting text that a spreadsheet would otherwise run as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = show(value)
    if text.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text
