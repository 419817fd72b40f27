"""Two sweeps, paired by cell and seed: what moved from the one to the other."""

from dataclasses import dataclass

import numpy as np

from sweeper import storage
from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats import comparisons, ties
from sweeper.stats.comparisons import Difference


@dataclass(frozen=True)
class Change:
    before: CellSummary
    after: CellSummary
    difference: Difference
    """After minus before."""
    verdict: str
    """`better`, `worse`, `open`; or `same` where both are the very same runs."""


@dataclass(frozen=True)
class Changes:
    metric: str
    cells: list[Change]
    only_before: list[CellSummary]
    only_after: list[CellSummary]
    seedless: bool


def between(before: Summary, after: Summary, metric: str | None = None) -> Changes:
    """The cells share the 5%."""
    metric = metric or after.metric
    for summary in (before, after):
        if metric not in summary.metric_names:
            hint = nearest(metric, summary.metric_names) or "It has no results yet."
            raise Refusal(f"{summary.recorded.folder.name} has no score {metric}. {hint}")
    old, new = (
        {storage.digest(cell.info.axes): cell for cell in summary.cells if metric in cell.metrics}
        for summary in (before, after)
    )
    if not (shared := [key for key in new if key in old]):
        raise Refusal("The two sweeps have no finished cell in common; cells are paired by their axes' values.")
    seeds = sorted({*before.manifest.seeds, *after.manifest.seeds})
    pairs = np.full((len(shared), 2, len(seeds)), np.nan)
    for row, key in enumerate(shared):
        for side, cell in enumerate((new[key], old[key])):
            for trial in cell.finals:
                pairs[row, side, seeds.index(trial.seed)] = trial.metrics.get(metric, np.nan)
    if np.isnan(pairs[:, 0] - pairs[:, 1]).all():
        raise Refusal("The two sweeps have no seed in common. Launch both with the same first_seed.")
    direction = after.compared.get(metric) or Direction.by_name(metric) or Direction.MAX
    seedless, least_sd, found = ties.ignore_seed(pairs.reshape(-1, len(seeds))), ties.least_sd(pairs), []
    for key, pair in zip(shared, pairs):
        one = (
            Difference.untested(0, *pair) if seedless else comparisons.compare(pair, 1, False, len(shared), least_sd)[0]
        )
        verdict = "open" if not one.resolved else "better" if direction.sign * one.diff > 0 else "worse"
        same = {trial.key for trial in new[key].finals} == {trial.key for trial in old[key].finals} and not one.diff
        found.append(Change(old[key], new[key], one, "same" if same else verdict))
    only_old, only_new = ([cell for key, cell in cells.items() if key not in shared] for cells in (old, new))
    return Changes(metric, found, only_old, only_new, seedless)
