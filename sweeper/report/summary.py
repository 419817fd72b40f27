"""A sweep's trials, reduced to cells and comparisons."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sweeper.direction import Direction
from sweeper.records import CellInfo, Point, TrialRow, label, show
from sweeper.report.names import Names
from sweeper.search.luck import Check
from sweeper.search.verdicts import Standing, Verdicts, Word
from sweeper.stats import effects, intervals, ties
from sweeper.stats.comparisons import Difference
from sweeper.stats.intervals import Interval
from sweeper.store.folder import Recorded
from sweeper.store.ledger import DiskLedger
from sweeper.store.workspace import Workspace

Mark = Literal["", "best", "tied"]


@dataclass
class CellSummary:
    index: int
    info: CellInfo
    due: int
    """How many seeds it should have."""
    finals: list[TrialRow] = field(default_factory=list)
    """Those that completed."""
    failed: int = 0
    searched: list[TrialRow] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Interval] = field(default_factory=dict)
    mark: Mark = ""
    """`tied`: not shown to be worse than the best."""

    @property
    def complete(self) -> bool:
        return len(self.finals) >= self.due

    @cached_property
    def spending(self) -> list[float]:
        """Full trainings, up to each of its search trials. One that was cut short counts by its share of reports."""
        whole = max((trial.steps for trial in self.searched if trial.state == "complete"), default=0)
        shares = (min(1.0, t.steps / whole) if t.state == "pruned" and whole else 1.0 for t in self.searched)
        return list(itertools.accumulate(s if t.spent is None else t.spent for t, s in zip(self.searched, shares)))

    @property
    def spent(self) -> float:
        return round(self.spending[-1], 6) if self.searched else 0.0


@dataclass(frozen=True)
class Comparison:
    a: CellSummary
    b: CellSummary
    difference: Difference
    metric: str
    verdict: Word
    check: Check | None

    def fields(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self.difference).items() if name != "cell"} | {"verdict": self.verdict}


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
    margin: float | None


class Summary:
    def __init__(self, recorded: Recorded) -> None:
        self.recorded, self.manifest = recorded, recorded.manifest
        self.names = Names(self.manifest.labels)
        self._curves: dict[str, list[Point]] = {}
        self.verdicts = verdicts = Verdicts(self.manifest, recorded.trials)
        self.cells = [CellSummary(index, info, verdicts.due[index]) for index, info in enumerate(self.manifest.cells)]
        for trial in recorded.trials:
            cell = self.cells[trial.slot.cell]
            if trial.slot.role == "search":
                cell.searched.append(trial)
            elif trial.slot.role == "final":
                cell.chosen = trial.values
                cell.failed += trial.state == "failed"
                cell.finals += [trial] * (trial.state == "complete")
        found = list(dict.fromkeys(name for cell in self.cells for trial in cell.finals for name in trial.metrics))
        self.seedless: set[str] = set()
        """The scores that no seed moves, in any cell."""
        for name in found:
            self._estimate(name)
        self.compared, self.metric, self.mode = verdicts.compared, verdicts.metric, self.manifest.compare_mode
        declared = [name for name in (*self.compared, *self.manifest.scores) if name in found]
        self.metric_names = sorted(
            dict.fromkeys(declared + found), key=lambda name: name not in self.compared and name.startswith("val/")
        )
        self.all_groups = [self._group(standing) for standing in verdicts.standings]
        self.groups = [group for group in self.all_groups if group.metric == self.metric]

    def _estimate(self, name: str) -> None:
        scores = self.verdicts.scores(name)
        self.seedless |= {name} if ties.ignore_seed(scores) else set()
        least_sd = 0.0 if name in self.seedless else ties.least_sd(scores)
        for cell, row in zip(self.cells, scores):
            if values := row[~np.isnan(row)].tolist():
                cell.metrics[name] = intervals.over_seeds(values, least_sd).within(*self.manifest.score(name).bounds)

    def _group(self, standing: Standing) -> Group:
        cells, top = [self.cells[index] for index in standing.cells], self.cells[standing.top]
        if standing.metric == self.metric and self.mode is not Direction.NONE and len(cells) > 1:
            for cell in cells:
                cell.mark = "best" if cell is top else "" if cell.index in standing.behind else "tied"
        comparisons = [
            Comparison(self.cells[v.a], self.cells[v.b], v.difference, v.metric, v.word, v.check)
            for v in standing.verdicts
        ]
        reference = self.cells[standing.reference]
        return Group(standing.metric, top.info.condition, cells, top, reference, comparisons, standing.margin)

    @property
    def complete(self) -> bool:
        return all(cell.complete for cell in self.cells) and not self.verdicts.wanted()

    @property
    def comparisons(self) -> list[Comparison]:
        """On the leading score."""
        return [comparison for group in self.groups for comparison in group.comparisons]

    @property
    def all_comparisons(self) -> list[Comparison]:
        return [comparison for group in self.all_groups for comparison in group.comparisons]

    def scale(self, name: str) -> float:
        return 100.0 if self.manifest.score(name).percent else 1.0

    def titled(self, name: str, readable: bool = True) -> str:
        return (self.names.key(name) if readable else name) + " (%)" * self.manifest.score(name).percent

    def curve(self, trial: TrialRow) -> list[Point]:
        """From the ledger, which has none of a trial that failed or was pruned."""
        if trial.key not in self._curves:
            result = self._ledger.trial(trial.key) if trial.steps else None
            self._curves[trial.key] = result.curve[: trial.steps] if result else []
        return self._curves[trial.key]

    @cached_property
    def _ledger(self) -> DiskLedger:
        return Workspace(self.recorded.folder.parent).ledger(self.recorded.folder)

    def best_of(self, cells: list[CellSummary], name: str, mode: Direction) -> CellSummary:
        return self.cells[self.verdicts.best([cell.index for cell in cells], self.verdicts.scores(name), mode)]

    def ranked(self, cells: list[CellSummary], name: str, mode: Direction) -> list[CellSummary]:
        return mode.ranked([cell for cell in cells if name in cell.metrics], lambda cell: cell.metrics[name].mean)

    def by_condition(self, name: str) -> list[list[CellSummary]]:
        grouped = defaultdict(list)
        for cell in self.cells:
            if name in cell.metrics:
                grouped[label(cell.info.condition)].append(cell)
        return list(grouped.values())

    @cached_property
    def effects(self) -> dict[str, float]:
        """Over the cells that have every seed; under `seeds=auto`, over the seeds that all cells are given."""
        scores = self.verdicts.scores(self.metric)[:, : self.manifest.first_seeds]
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
                "mark": cell.mark,
                "metrics": {
                    n: {"mean": i.mean, "low": i.low, "high": i.high, "sd": i.sd, "n": i.n}
                    for n, i in cell.metrics.items()
                },
            }
            | ({} if cell.info.tuned_on is None else {"spent": self.cells[cell.info.tuned_on].spent})
            for cell in self.cells
        ]
        listed = [
            {"metric": c.metric, "a": c.a.info.axes, "b": c.b.info.axes} | c.fields() for c in self.all_comparisons
        ]
        margins = [{"condition": g.condition, "margin": g.margin} for g in self.groups if g.margin is not None]
        return {"preview": self.manifest.preview, "cells": cells, "comparisons": listed, "margins": margins}
