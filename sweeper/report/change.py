"""Compare two sweeps, paired by cell and seed, to see what moved from the one to the other."""

from dataclasses import dataclass

import numpy as np

from sweeper import storage
from sweeper.direction import Direction
from sweeper.errors import Refusal, nearest
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats import comparisons, ties
from sweeper.stats.difference import Difference


@dataclass(frozen=True)
class Change:
    """One cell as it is in both sweeps."""

    before: CellSummary
    after: CellSummary
    difference: Difference
    """This is the score after minus the score before."""
    verdict: str
    """This is `better`, `worse` or `open`, or `same` where both cells have the very same runs."""


@dataclass(frozen=True)
class Changes:
    """The cells that two sweeps share, and those that only one of them has."""

    metric: str
    cells: list[Change]
    only_before: list[CellSummary]
    only_after: list[CellSummary]
    seedless: bool
    """This is true if no score moves with the seed, so that nothing was tested."""


def between(before: Summary, after: Summary, metric: str | None = None) -> Changes:
    """Compare two sweeps on `metric`, by default the leading score of `after`. All their cells share the 5%."""
    metric = metric or after.metric
    old_cells = _cells_by_axes(before, metric)
    new_cells = _cells_by_axes(after, metric)
    shared = [key for key in new_cells if key in old_cells]
    if not shared:
        raise Refusal("The two sweeps have no finished cell in common; cells are paired by their axes' values.")

    seeds = sorted({*before.manifest.seeds, *after.manifest.seeds})
    new_scores = np.array([_scores_by_seed(new_cells[key], metric, seeds) for key in shared])
    old_scores = np.array([_scores_by_seed(old_cells[key], metric, seeds) for key in shared])
    if np.isnan(new_scores - old_scores).all():
        raise Refusal("The two sweeps have no seed in common. Launch both with the same first_seed.")

    all_scores = np.vstack([new_scores, old_scores])
    seedless = ties.ignores_seed(all_scores)
    sd_floor = ties.sd_floor(all_scores)
    direction = after.compared.get(metric) or Direction.by_name(metric) or Direction.MAX
    changes = []
    for key, new, old in zip(shared, new_scores, old_scores):
        if seedless:
            difference = Difference.untested(new, old)
        else:
            (difference,) = comparisons.compare(
                np.array([new, old]), reference=1, all_pairs=False, families=len(shared), sd_floor=sd_floor
            )
        verdict = _verdict(old_cells[key], new_cells[key], difference, direction)
        changes.append(Change(old_cells[key], new_cells[key], difference, verdict))

    only_before = [cell for key, cell in old_cells.items() if key not in new_cells]
    only_after = [cell for key, cell in new_cells.items() if key not in old_cells]
    return Changes(metric, changes, only_before, only_after, seedless)


def _cells_by_axes(summary: Summary, metric: str) -> dict[str, CellSummary]:
    """Return the cells that have `metric`, keyed by a digest of their axis values. Refuse a sweep without it."""
    if metric not in summary.metric_names:
        hint = nearest(metric, summary.metric_names) or "It has no results yet."
        raise Refusal(f"{summary.recorded.folder.name} has no score {metric}. {hint}")
    return {storage.digest(cell.info.axes): cell for cell in summary.cells if metric in cell.metrics}


def _scores_by_seed(cell: CellSummary, metric: str, seeds: list[int]) -> np.ndarray:
    """Return a cell's score on each of `seeds`, with NaN where it has none."""
    scores = np.full(len(seeds), np.nan)
    for trial in cell.finals:
        scores[seeds.index(trial.seed)] = trial.metrics.get(metric, np.nan)
    return scores


def _verdict(before: CellSummary, after: CellSummary, difference: Difference, direction: Direction) -> str:
    """Return the word for how a cell changed."""
    if before.trial_keys == after.trial_keys and difference.diff == 0:
        return "same"
    if not difference.resolved:
        return "open"
    return "better" if direction.sign * difference.diff > 0 else "worse"
