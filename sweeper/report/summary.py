"""A sweep's trials, reduced to cells and comparisons."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sweeper.direction import Direction
from sweeper.records import CellInfo, TrialRow, label, show
from sweeper.stats import comparisons, effects, intervals
from sweeper.stats.comparisons import Difference
from sweeper.stats.intervals import Interval
from sweeper.store.folder import Recorded

Mark = Literal["", "best", "tied"]


@dataclass
class CellSummary:
    index: int
    info: CellInfo
    finals: list[TrialRow] = field(default_factory=list)
    """Those that completed."""
    failed: int = 0
    searched: list[TrialRow] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Interval] = field(default_factory=dict)
    complete: bool = False
    """Whether it has every seed that it is due."""
    mark: Mark = ""
    """`tied`: not separable from the best."""


@dataclass(frozen=True)
class Comparison:
    a: CellSummary
    b: CellSummary
    difference: Difference
    metric: str


@dataclass(frozen=True)
class Group:
    """The cells of one condition, on one score."""

    metric: str
    condition: dict[str, Any]
    cells: list[CellSummary]
    top: CellSummary
    """The best, or the highest where the metric has no best."""
    reference: CellSummary
    comparisons: list[Comparison]


class Summary:
    def __init__(self, recorded: Recorded) -> None:
        self.recorded, self.manifest = recorded, recorded.manifest
        self.cells = [CellSummary(index, info) for index, info in enumerate(self.manifest.cells)]
        for trial in recorded.trials:
            cell = self.cells[trial.slot.cell]
            if trial.slot.role == "search":
                cell.searched.append(trial)
            else:
                cell.chosen = trial.values
                cell.failed += trial.state == "failed"
                cell.finals += [trial] * (trial.state == "complete")
        for cell in self.cells:
            cell.complete = len(cell.finals) == len(self.manifest.seeds)
            for name in dict.fromkeys(name for trial in cell.finals for name in trial.metrics):
                values = [trial.metrics[name] for trial in cell.finals if name in trial.metrics]
                cell.metrics[name] = intervals.over_seeds(values).within(*self.manifest.score(name).bounds)
        found = list(dict.fromkeys(name for cell in self.cells for name in cell.metrics))
        self.metric = self.manifest.compare or next(iter(found), "")
        self.mode = self.manifest.compare_mode
        self.compared = {self.metric: self.mode, **self.manifest.also_compare}
        """Each compared score with its direction, the leading one first."""
        declared = [name for name in (*self.compared, *self.manifest.scores) if name in found]
        self.metric_names = sorted(
            dict.fromkeys(declared + found), key=lambda name: name not in self.compared and name.startswith("val/")
        )
        self.all_groups = self._groups()
        self.groups = [group for group in self.all_groups if group.metric == self.metric]

    @property
    def complete(self) -> bool:
        return all(cell.complete for cell in self.cells)

    @property
    def comparisons(self) -> list[Comparison]:
        """On the leading score."""
        return [comparison for group in self.groups for comparison in group.comparisons]

    @property
    def all_comparisons(self) -> list[Comparison]:
        return [comparison for group in self.all_groups for comparison in group.comparisons]

    def scale(self, name: str) -> float:
        return 100.0 if self.manifest.score(name).percent else 1.0

    def titled(self, name: str) -> str:
        return f"{name} (%)" if self.manifest.score(name).percent else name

    def matrix(self, cells: list[CellSummary], name: str) -> np.ndarray:
        scores = np.full((len(cells), len(self.manifest.seeds)), np.nan)
        for row, cell in enumerate(cells):
            for trial in cell.finals:
                scores[row, trial.seed - self.manifest.seeds[0]] = trial.metrics.get(name, np.nan)
        return scores

    def best_of(self, cells: list[CellSummary], name: str, mode: Direction) -> CellSummary:
        """A cell that lost seeds may have lost its worst ones, so it is best only where no cell has more."""
        return self.ranked([cell for cell in cells if not cell.failed] or cells, name, mode)[0]

    def ranked(self, cells: list[CellSummary], name: str, mode: Direction) -> list[CellSummary]:
        return mode.ranked([cell for cell in cells if name in cell.metrics], lambda cell: cell.metrics[name].mean)

    def by_condition(self, name: str) -> list[list[CellSummary]]:
        grouped = defaultdict(list)
        for cell in self.cells:
            if name in cell.metrics:
                grouped[label(cell.info.condition)].append(cell)
        return list(grouped.values())

    def _groups(self) -> list[Group]:
        grouped = [(name, cells) for name in self.compared for cells in self.by_condition(name)]
        families = max(1, sum(len(cells) > 1 for _, cells in grouped))
        groups = []
        for name, cells in grouped:
            top, scores = self.best_of(cells, name, self.compared[name]), self.matrix(cells, name)
            reference = next((cell for cell in cells if cell.info.baseline), top)
            row = {cell.index: position for position, cell in enumerate(cells)}
            found = against_top = comparisons.compare(scores, row[top.index], True, families)
            if reference.info.baseline:
                found = comparisons.compare(scores, row[reference.index], False, families)
            if name == self.metric and self.mode is not Direction.NONE and len(cells) > 1:
                top.mark = "best"
                for difference in against_top:
                    cells[difference.cell].mark = "" if difference.resolved else "tied"
            least, most = self.manifest.score(name).bounds
            listed = [Comparison(cells[d.cell], reference, d.within(most - least), name) for d in found]
            groups.append(Group(name, cells[0].info.condition, cells, top, reference, listed))
        return groups

    @cached_property
    def effects(self) -> dict[str, float]:
        """Over the cells that have every seed."""
        scores = self.matrix(self.cells, self.metric)
        whole = ~np.isnan(scores).any(1)
        cells = [cell for cell, kept in zip(self.cells, whole) if kept]
        axes = {name: [show(cell.info.axes.get(name)) for cell in cells] for name in self.manifest.axes}
        return effects.variance_shares(scores[whole], axes) if len(cells) > 1 else {}

    @cached_property
    def classes(self) -> dict[int, tuple[str, dict[str, float], Interval]]:
        """By cell: a metric, its value on each test class over all seeds, and its interval over classes."""
        found = {}
        for cell in self.cells:
            sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
            name = ""
            for trial in cell.finals:
                if isinstance(attached := self.recorded.attachment(trial, "classes"), dict) and attached:
                    name = self.metric if self.metric in attached else next(iter(attached))
                    for title, pair in attached[name].items() if isinstance(attached[name], dict) else ():
                        if isinstance(pair, tuple | list) and len(pair) == 2 and pair[1] > 0:
                            sums[str(title)] += (pair[0] * pair[1], pair[1])
            if sums:
                scores = {title: float(total / count) for title, (total, count) in sorted(sums.items())}
                interval = intervals.over_classes(list(scores.values()), [sums[t][1] for t in scores])
                found[cell.index] = name, scores, interval.within(*self.manifest.score(name).bounds)
        return found

    def as_json(self) -> dict[str, Any]:
        cells = [
            {
                "axes": cell.info.axes,
                "params": cell.chosen,
                "seeds": len(cell.finals),
                "metrics": {
                    n: {"mean": i.mean, "low": i.low, "high": i.high, "sd": i.sd, "n": i.n}
                    for n, i in cell.metrics.items()
                },
            }
            for cell in self.cells
        ]
        listed = [
            {"metric": c.metric, "a": c.a.info.axes, "b": c.b.info.axes}
            | {name: value for name, value in vars(c.difference).items() if name != "cell"}
            for c in self.all_comparisons
        ]
        return {"preview": self.manifest.preview, "cells": cells, "comparisons": listed}
