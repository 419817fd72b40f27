"""A sweep's results as DataFrames, and as CSV."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.records import show
from sweeper.report.summary import CellSummary, Summary

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = list[dict[str, Any]]
_PARTS = {"": "mean", "_sd": "sd", "_low": "low", "_high": "high"}


def _row(settings: Mapping[str, Any], own: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Names that clash, such as a parameter called `seed`, are told apart by a prefix."""
    scores = {f"metrics.{name}" if name in own else name: value for name, value in metrics.items()}
    return {f"params.{n}" if n in own or n in scores else n: v for n, v in settings.items()} | dict(own) | scores


def score_columns(summary: Summary, cell: CellSummary) -> dict[str, Any]:
    """`score_sd` is always the spread of `score`. A score that is itself called so goes under `metrics.score_sd`."""
    columns: dict[str, Any] = {}
    for name, title in _titles(tuple(summary.metric_names)).items():
        found = cell.metrics.get(name)
        columns |= {title + suffix: found and getattr(found, part) for suffix, part in _PARTS.items()}
    return columns


@cache
def _titles(names: tuple[str, ...]) -> dict[str, str]:
    suffixes = (*_PARTS, "_classes_low", "_classes_high", "_published")
    titles, taken = {}, set[str]()
    for name in sorted(names, key=len):
        titles[name] = name
        while any(titles[name] + suffix in taken for suffix in suffixes):
            titles[name] = f"metrics.{titles[name]}"
        taken |= {titles[name] + suffix for suffix in suffixes}
    return {name: titles[name] for name in names}


def cell_rows(summary: Summary) -> Rows:
    chosen = dict.fromkeys(name for cell in summary.cells for name in cell.info.space)
    rows = []
    for cell in summary.cells:
        metrics = score_columns(summary, cell)
        if cell.index in summary.classes:
            name, _, interval = summary.classes[cell.index]
            metrics |= {f"{name}_classes_low": interval.low, f"{name}_classes_high": interval.high}
        metrics |= {f"{name}_published": value for name, value in cell.info.published.items()}
        own: dict[str, Any] = {
            "seeds": len(cell.finals),
            "failed": cell.failed,
            "mark": cell.mark,
            "preview": summary.manifest.preview,
        }
        if summary.manifest.budget:
            own["spent"] = None if cell.info.tuned_on is None else summary.cells[cell.info.tuned_on].spent
        rows.append(_row(dict.fromkeys(summary.manifest.axes) | chosen | cell.info.axes | cell.chosen, own, metrics))
    return rows


def trial_rows(summary: Summary) -> Rows:
    rows = []
    blank = dict.fromkeys(name for trial in summary.recorded.trials for name in trial.metrics)
    for trial in summary.recorded.trials:
        slot = trial.slot
        own: dict[str, Any] = {
            "cell": slot.cell,
            "role": slot.role,
            "number": slot.number,
            "seed": trial.seed,
            "state": trial.state,
        }
        own |= {"steps_reported": trial.steps, "seconds": trial.seconds, "error": trial.error, "key": trial.key}
        own |= {"preview": summary.manifest.preview}
        own |= {} if slot.lender is None else {"settings_of": slot.lender}
        axes = dict.fromkeys(summary.manifest.axes) | summary.cells[slot.cell].info.axes
        rows.append(_row(axes | trial.values, own, blank | trial.metrics))
    return rows


def comparison_rows(summary: Summary) -> Rows:
    return [
        {"metric": c.metric, "a": c.a.info.label, "b": c.b.info.label, "a_cell": c.a.index, "b_cell": c.b.index}
        | c.fields()
        for c in summary.all_comparisons
    ]


def class_rows(summary: Summary) -> Rows:
    return [
        _row(summary.cells[index].info.axes, {"cell": index, "class": title}, {name: score})
        for index, (name, scores, _) in summary.classes.items()
        for title, score in scores.items()
    ]


def curve_rows(summary: Summary) -> Rows:
    return [
        _row(
            summary.cells[trial.slot.cell].info.axes,
            {"trial": row, "cell": trial.slot.cell, "role": trial.slot.role, "seed": trial.seed, "step": point.step},
            point.metrics,
        )
        for row, trial in enumerate(summary.recorded.trials)
        for point in summary.curve(trial)
    ]


def csv_text(rows: Rows) -> str:
    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = show(value)  # a spreadsheet would run text that starts like a formula
        return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text

    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows([map(cell, names), *([cell(row.get(name)) for name in names] for row in rows)])
    return text.getvalue()


@dataclass(frozen=True)
class Results:
    """What `sweeper.load` and `sweeper.run` return."""

    _summary: Summary
    counts: dict[str, int] | None = None
    """How many trials the launch that returned this ran, reused, failed and pruned."""

    @staticmethod
    def _frame(rows: Rows, *columns: str) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(columns))

    @property
    def dir(self) -> Path:
        return self._summary.recorded.folder

    @property
    def complete(self) -> bool:
        """Whether every cell has all its seeds."""
        return self._summary.complete

    @cached_property
    def cells(self) -> "DataFrame":
        return self._frame(cell_rows(self._summary))

    @cached_property
    def trials(self) -> "DataFrame":
        return self._frame(trial_rows(self._summary), "cell", "role", "number", "seed", "state")

    @cached_property
    def comparisons(self) -> "DataFrame":
        return self._frame(
            comparison_rows(self._summary),
            "metric",
            "a",
            "b",
            "diff",
            "low",
            "high",
            "p_adjusted",
            "resolved",
            "verdict",
        )

    @cached_property
    def classes(self) -> "DataFrame":
        return self._frame(class_rows(self._summary), "cell", "class")

    @cached_property
    def curves(self) -> "DataFrame":
        """A row for each report; `trial` is its row in `trials`."""
        return self._frame(curve_rows(self._summary), "trial", "cell", "role", "seed", "step")

    def attachment(self, trial: int, name: str) -> Any:
        """What the trial in row `trial` of `trials` attached: the data, or a file's `Path`."""
        recorded = self._summary.recorded
        return recorded.attachment(recorded.trials[trial], name)

    def __repr__(self) -> str:
        return f"Results({self.dir})\n{self.cells!r}"
