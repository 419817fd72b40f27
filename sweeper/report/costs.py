"""What cells cost to train, as far as that is their own cost, and the cheapest that is as good as the best."""

from dataclasses import dataclass

import numpy as np

from sweeper.direction import Direction
from sweeper.report.summary import CellSummary, Comparison, Group, Summary
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.standard_error import StandardError

MIN_SECONDS = 0.05
"""If every cell's trials are quicker than this, their running times say nothing."""
MIN_SEEDS = 3
LARGEST_QUICKER_SHARE = 0.9
"""A machine's speed drifts, so a cell is quicker only if it is shown to take under this share of the time."""


@dataclass(frozen=True)
class Cheapest:
    """The cheapest cell of a condition that is shown to be within the margin of the best."""

    group: Group
    cell: CellSummary
    """This is the best cell itself if no cheaper one is shown to be."""
    margin: float
    share: float
    """It costs this share of what the best cell costs."""
    measured: bool
    """The cost is running time, and not the objective's own estimate."""


def own_seconds(cells: list[CellSummary]) -> dict[int, np.ndarray]:
    """Return the running times of each cell's seeds, or nothing if they are not the cells' own or say too little.

    The trials of an objective with two stages share weights and caches, so one cell's time may be spent for another.
    """
    trials = [trial for cell in cells for trial in cell.finals]
    if any(trial.fit for trial in trials) or any(len(cell.finals) < MIN_SEEDS for cell in cells):
        return {}
    seconds = {cell.index: np.array([max(trial.seconds, 1e-3) for trial in cell.finals]) for cell in cells}
    if all(np.median(values) < MIN_SECONDS for values in seconds.values()):
        return {}
    return seconds


def cheapest(summary: Summary, group: Group) -> Cheapest | None:
    """Return the cheapest cell that is as good as a group's best, or None if no cell is known to be cheaper at all."""
    top = group.top
    if summary.mode is Direction.NONE or group.reference is not top:
        return None
    measured = len({cell.info.cost for cell in group.cells}) == 1
    shares = _measured_shares(group) if measured else _stated_shares(group)
    if not shares:
        return None
    margin = group.margin
    if margin is None:
        margin = summary.verdicts.default_margin(top.metrics[summary.metric].mean)
    near = [one.a for one in group.comparisons if one.a.index in shares and _is_near(summary, one, top, margin)]
    cell = min(near, key=lambda cell: shares[cell.index], default=top)
    return Cheapest(group, cell, margin, shares.get(cell.index, 1.0), measured)


def _stated_shares(group: Group) -> dict[int, float]:
    """Return the cost of each cell that the objective says is cheaper than the best, as a share of that one's."""
    top_cost = group.top.info.cost
    return {cell.index: cell.info.cost / top_cost for cell in group.cells if 0 <= cell.info.cost < top_cost}


def _measured_shares(group: Group) -> dict[int, float]:
    """Return the time of each cell that is shown to be quicker than the best, as a share of that one's."""
    seconds = own_seconds(group.cells)
    if not seconds:
        return {}
    shares = {
        index: _time_share(values, seconds[group.top.index], len(seconds) - 1) for index, values in seconds.items()
    }
    return {index: share for index, share in shares.items() if share is not None}


def differ(seconds: dict[int, np.ndarray]) -> bool:
    """Return whether the quickest of these cells is shown to be quicker than the slowest."""
    if len(seconds) < 2:
        return False
    quickest, *_, slowest = sorted(seconds.values(), key=lambda values: float(np.median(values)))
    return _time_share(quickest, slowest, tests=len(seconds) * (len(seconds) - 1) // 2) is not None


def _time_share(seconds: np.ndarray, other: np.ndarray, tests: int) -> float | None:
    """Return one cell's time as a share of another's if it is shown to be shorter, in one of so many tests."""
    family = ComparisonFamily(cells=2, all_pairs=False, divisor=max(1, tests))
    error = StandardError.of_mean(np.log(seconds)) + StandardError.of_mean(np.log(other))
    difference = family.test(float(np.log(seconds).mean() - np.log(other).mean()), error, error, len(seconds))
    if difference.high is None or difference.high >= np.log(LARGEST_QUICKER_SHARE):
        return None
    return float(np.exp(difference.diff))


def _is_near(summary: Summary, comparison: Comparison, top: CellSummary, margin: float) -> bool:
    """Return whether a comparison shows that its cell is at most `margin` worse than the best, tuning luck included."""
    claim = comparison.claim
    difference = claim.difference.times(summary.mode.sign)
    if comparison.b is not top or difference.low is None or claim.doubt in ("identical", "edge", "other_items"):
        return False
    tuned_apart = comparison.a.info.study != top.info.study
    if tuned_apart and claim.searches < summary.manifest.repeats:
        return False
    return difference.low > -margin
