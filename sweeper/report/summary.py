"""Reduce a sweep's trials to cells and comparisons. Every table, sentence and figure is made from a `Summary`."""

import itertools
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sweeper.direction import Direction
from sweeper.records import CellInfo, Point, TrialResult, TrialRow, label, show
from sweeper.report.classes import ClassScores, class_scores
from sweeper.report.names import Names
from sweeper.search.claims import Claim, Outcome
from sweeper.search.effects import Effect
from sweeper.search.verdicts import ConditionResult, Verdicts
from sweeper.stats import intervals, variance_shares
from sweeper.stats.difference import Difference
from sweeper.stats.intervals import Interval
from sweeper.store.folder import Recorded
from sweeper.store.ledger import DiskLedger
from sweeper.store.workspace import Workspace

Mark = Literal["", "best", "tied"]


@dataclass
class CellSummary:
    """One cell's trials, and its mean and interval on each score."""

    index: int
    info: CellInfo
    seeds_due: int
    """The cell should have this many seeds by now."""
    finals: list[TrialRow] = field(default_factory=list)
    """These are the final trials that completed."""
    failed: int = 0
    """This many final trials failed."""
    search_trials: list[TrialRow] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    """The search chose these values for the final trials."""
    metrics: dict[str, Interval] = field(default_factory=dict)
    mark: Mark = ""
    """The best cell of a condition is marked `best`, and one that a test could not tell from it is marked `tied`."""

    @property
    def complete(self) -> bool:
        """Return whether the cell has every seed that is due."""
        return len(self.finals) >= self.seeds_due

    @property
    def choices(self) -> dict[str, Any]:
        """Return the cell's values on the axes that are not conditions."""
        return {name: value for name, value in self.info.axes.items() if name not in self.info.condition}

    @property
    def final_params(self) -> dict[str, Any]:
        """Return all the parameters that the final trials ran with."""
        return self.info.params | self.chosen

    @property
    def trial_keys(self) -> set[str]:
        """Return the keys of the completed final trials. Two cells with equal keys share the very same runs."""
        return {trial.key for trial in self.finals}

    @property
    def uses_shared_search(self) -> bool:
        """Return whether the cell took its values from the search of another cell."""
        return self.info.tuned_on not in (None, self.index)

    @cached_property
    def cumulative_spent(self) -> list[float]:
        """Return the full trainings that the search had spent after each of its trials."""
        return list(itertools.accumulate(1.0 if trial.spent is None else trial.spent for trial in self.search_trials))

    @property
    def spent(self) -> float:
        """Return the full trainings that the cell's search has spent in all."""
        if not self.search_trials:
            return 0.0
        return round(self.cumulative_spent[-1], 6)


@dataclass(frozen=True)
class Comparison:
    """The cell `a` compared with the cell `b` on one score."""

    a: CellSummary
    b: CellSummary
    metric: str
    claim: Claim

    @property
    def difference(self) -> Difference:
        """Return the score of `a` minus that of `b`."""
        return self.claim.difference

    @property
    def verdict(self) -> Outcome:
        """Return what is claimed of `a`."""
        return self.claim.outcome

    def fields(self) -> dict[str, Any]:
        """Return the numbers and the verdict, as the JSON and CSV outputs list them."""
        claim = self.claim
        coverage = {"searches": claim.searches, "items": claim.items}
        return {**asdict(claim.difference), "verdict": claim.outcome, "doubt": claim.doubt, **coverage}


@dataclass(frozen=True)
class Group:
    """The cells of one condition, compared on one score."""

    metric: str
    condition: dict[str, Any]
    cells: list[CellSummary]
    top: CellSummary
    """This is the best cell, or the highest where the score has no better direction."""
    reference: CellSummary
    """The others are compared with this cell: the baseline if there is one, and otherwise `top`."""
    comparisons: list[Comparison]
    effects: list[Effect]
    margin: float | None


class Summary:
    """What a sweep's recorded trials say so far.

    Attributes:
        compared: The scores that cells are compared on, with their directions.
        metric: The leading score, which is the first of `compared`. Its direction is `mode`.
        metric_names: Every score of the final trials, in the order in which tables show them.
        seedless: The scores that do not move with the seed in any cell.
        with_items: The scores whose intervals also cover other test items.
        all_groups: A group for each compared score and condition.
        groups: The groups of the leading score.
    """

    def __init__(self, recorded: Recorded) -> None:
        self.recorded = recorded
        self.manifest = recorded.manifest
        self.names = Names(self.manifest.labels, [*self.manifest.axes, *self.tuned_names])
        self.verdicts = Verdicts(self.manifest, recorded.trials, recorded.attachment)
        self.compared = self.verdicts.compared
        self.metric = self.verdicts.metric
        self.mode = self.manifest.compare_mode

        self.cells = self._collect_cells()
        self.metric_names = self._ordered_metric_names()
        self.seedless: set[str] = set()
        self.with_items: set[str] = set()
        for name in self._returned_metric_names():
            self._add_intervals(name)
        self.all_groups = [self._group(result) for result in self.verdicts.conditions]
        self.groups = [group for group in self.all_groups if group.metric == self.metric]

    def _collect_cells(self) -> list[CellSummary]:
        """Sort the recorded trials into their cells."""
        seeds_due = self.verdicts.seeds_due
        cells = [CellSummary(index, info, seeds_due[index]) for index, info in enumerate(self.manifest.cells)]
        for trial in self.recorded.trials:
            if trial.slot not in self.verdicts.evidence.rows:
                continue
            cell = cells[trial.slot.cell]
            if trial.slot.role == "search" and not trial.slot.repeat:
                cell.search_trials.append(trial)
            elif trial.slot.role == "final":
                cell.chosen = trial.values
                if trial.state == "complete":
                    cell.finals.append(trial)
                elif trial.state == "failed":
                    cell.failed += 1
        return cells

    def _returned_metric_names(self) -> list[str]:
        """Return the names of the final trials' scores, in the order in which they first appear."""
        names: dict[str, None] = {}
        for cell in self.cells:
            for trial in cell.finals:
                names.update(dict.fromkeys(trial.metrics))
        return list(names)

    def _ordered_metric_names(self) -> list[str]:
        """Return the scores' names: the compared ones, the declared ones, the rest, and last the validation scores."""
        returned = self._returned_metric_names()
        declared = [name for name in (*self.compared, *self.manifest.scores) if name in returned]
        names = list(dict.fromkeys(declared + returned))
        validation = [name for name in names if name.startswith("val/") and name not in self.compared]
        return [name for name in names if name not in validation] + validation

    def _add_intervals(self, name: str) -> None:
        """Give each cell that has the score `name` its mean, and its interval over seeds and test items."""
        evidence = self.verdicts.evidence
        sd_floor = evidence.sd_floor(name)
        if sd_floor is None:
            self.seedless.add(name)
        for cell, row in zip(self.cells, evidence.scores(name)):
            values = row[~np.isnan(row)].tolist()
            if not values:
                continue
            interval = intervals.over_seeds(values, sd_floor or 0.0)
            if sd_floor is None:
                interval = replace(interval, low=None, high=None)
            if evidence.has_items(name, [cell.index]):
                estimate = evidence.estimate(name, {cell.index: 1.0}, len(row))
                if estimate and estimate.items:
                    self.with_items.add(name)
                    interval = interval.with_error(estimate.error)
            cell.metrics[name] = interval.within(*self.manifest.score(name).bounds)

    def _group(self, result: ConditionResult) -> Group:
        """Return one condition's verdicts with cells in place of their indices, and mark the cells."""
        cells = [self.cells[index] for index in result.cells]
        top = self.cells[result.top]
        comparisons = [
            Comparison(self.cells[one.a], self.cells[one.b], result.metric, one.claim) for one in result.verdicts
        ]
        if result.metric == self.metric and self.mode is not Direction.NONE and len(cells) > 1:
            top.mark = "best"
            for comparison in comparisons:
                is_tie = comparison.difference.low is not None and not comparison.difference.resolved
                if is_tie and (comparison.b is top or not comparison.b.info.baseline):
                    comparison.a.mark = "tied"
                elif is_tie and comparison.a is top:
                    comparison.b.mark = "tied"
        reference = self.cells[result.reference]
        return Group(
            result.metric, top.info.condition, cells, top, reference, comparisons, result.effects, result.margin
        )

    @property
    def complete(self) -> bool:
        """Return whether every cell has its seeds, and the results call for no further trial."""
        if not all(cell.complete for cell in self.cells):
            return False
        return not self.verdicts.needed_seeds() and not self.verdicts.needed_repeats()

    @cached_property
    def most_seeds(self) -> int:
        """Return the largest number of seeds that any cell is due."""
        return max(self.verdicts.seeds_due)

    @cached_property
    def tuned_names(self) -> list[str]:
        """Return the parameters that are searched in any cell."""
        return list(dict.fromkeys(name for cell in self.manifest.cells for name in cell.space))

    def choice_name(self, cell: CellSummary) -> str:
        """Return a cell's name without the axes that are conditions, unless it has no others."""
        return self.names.cell(cell.choices or cell.info.axes)

    def pair_name(self, comparison: Comparison) -> str:
        """Return a name for a comparison, such as "4 heads against 12 heads"."""
        return f"{self.names.cell(comparison.a.info.axes)} against {self.choice_name(comparison.b)}"

    @property
    def comparisons(self) -> list[Comparison]:
        """Return the comparisons on the leading score."""
        return [comparison for group in self.groups for comparison in group.comparisons]

    @property
    def all_comparisons(self) -> list[Comparison]:
        """Return the comparisons on every compared score."""
        return [comparison for group in self.all_groups for comparison in group.comparisons]

    @property
    def baseline_comparisons(self) -> dict[int, Comparison]:
        """Return each cell's comparison with its baseline on the leading score, by the cell's index."""
        return {comparison.a.index: comparison for comparison in self.comparisons if comparison.b.info.baseline}

    @property
    def margins(self) -> list[float]:
        """Return the distinct margins of the conditions, the smallest first."""
        return sorted({group.margin for group in self.groups if group.margin is not None})

    def scale(self, name: str) -> float:
        """Return the factor by which a score is multiplied for display: 100 for a percentage, and otherwise 1."""
        return 100.0 if self.manifest.score(name).percent else 1.0

    def score_heading(self, name: str, readable: bool = True) -> str:
        """Return a score's heading, with "(%)" for a percentage. With `readable`, its label replaces its name."""
        title = self.names.key(name) if readable else name
        if self.manifest.score(name).percent:
            title += " (%)"
        return title

    def curve(self, trial: TrialRow) -> list[Point]:
        """Read a trial's reports from the ledger, which has none for a failed one. They are too many to keep."""
        result = self.result(trial) if trial.steps else None
        return result.curve[: trial.steps] if result else []

    def result(self, trial: TrialRow) -> TrialResult | None:
        """Read a trial's whole record from the ledger, or return None if that has none."""
        return self._ledger.trial(trial.key)

    @cached_property
    def _ledger(self) -> DiskLedger:
        return Workspace(self.recorded.folder.parent).ledger(self.recorded.folder)

    def best_of(self, cells: list[CellSummary], name: str, mode: Direction) -> CellSummary:
        """Return the best of `cells` on the score `name`, preferring those that lost no seed."""
        indices = [cell.index for cell in cells]
        return self.cells[self.verdicts.best_cell(indices, self.verdicts.scores(name), mode)]

    def ranked(self, cells: list[CellSummary], name: str, mode: Direction) -> list[CellSummary]:
        """Return those of `cells` that have the score `name`, the best mean first."""
        scored = [cell for cell in cells if name in cell.metrics]
        return mode.ranked(scored, lambda cell: cell.metrics[name].mean)

    def by_condition(self, name: str) -> list[list[CellSummary]]:
        """Return the cells that have the score `name`, in one list for each condition."""
        return split_by_condition([cell for cell in self.cells if name in cell.metrics])

    @cached_property
    def variance_shares(self) -> dict[str, float]:
        """Return the shares of the variance in the leading score, over the cells that have every seed.

        Under `seeds=auto` only the first seeds count, which all cells are given.
        """
        scores = self.verdicts.scores(self.metric)[:, : self.manifest.first_seeds]
        has_every_seed = ~np.isnan(scores).any(axis=1)
        cells = [cell for cell in self.cells if has_every_seed[cell.index]]
        if len(cells) < 2:
            return {}
        axes = {}
        for name in self.manifest.axes:
            axes[self.names.in_sentence(name)] = [show(cell.info.axes.get(name)) for cell in cells]
        return variance_shares.variance_shares(scores[has_every_seed], axes)

    @cached_property
    def classes(self) -> dict[int, ClassScores]:
        """Return the scores on each test class, by the index of each cell whose trials attached some."""
        by_cell = {}
        for cell in self.cells:
            scores = class_scores(self.recorded, cell.finals, self.metric)
            if scores is not None:
                by_cell[cell.index] = scores
        return by_cell

    def as_json(self) -> dict[str, Any]:
        """Return the cells, comparisons and margins as `--json` prints them."""
        comparisons = [
            {"metric": one.metric, "a": one.a.info.axes, "b": one.b.info.axes, **one.fields()}
            for one in self.all_comparisons
        ]
        margins = [
            {"condition": group.condition, "margin": group.margin} for group in self.groups if group.margin is not None
        ]
        cells = [self._cell_as_json(cell) for cell in self.cells]
        return {"preview": self.manifest.preview, "cells": cells, "comparisons": comparisons, "margins": margins}

    def _cell_as_json(self, cell: CellSummary) -> dict[str, Any]:
        """Return one cell as `--json` prints it."""
        metrics = {
            name: {"mean": score.mean, "low": score.low, "high": score.high, "sd": score.sd, "n": score.n}
            for name, score in cell.metrics.items()
        }
        content: dict[str, Any] = {
            "axes": cell.info.axes,
            "params": cell.chosen,
            "seeds": len(cell.finals),
            "mark": cell.mark,
            "metrics": metrics,
        }
        if cell.info.tuned_on is not None:
            content["spent"] = self.cells[cell.info.tuned_on].spent
        return content


def split_by_condition(cells: list[CellSummary]) -> list[list[CellSummary]]:
    """Return `cells` in one list for each condition."""
    groups = defaultdict(list)
    for cell in cells:
        groups[label(cell.info.condition)].append(cell)
    return list(groups.values())
