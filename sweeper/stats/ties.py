"""Scores on few test items tie, and tied seeds do not show that there is no noise."""

import numpy as np

ROUNDING = 1e-12  # of a score: a smaller gap is the arithmetic's


def least_sd(scores: np.ndarray) -> float:
    """The spread that rounding two scores to the grid they lie on would give by itself: its step over √6.

    The step is the smallest gap between any two of `scores`, which may hold NaN.
    """
    values = np.unique(scores[~np.isnan(scores)])
    gaps = np.diff(values)
    gaps = gaps[gaps > ROUNDING * np.maximum(np.abs(values[1:]), np.abs(values[:-1]))]
    return float(gaps.min()) / 6**0.5 if len(gaps) else 0.0


def ignore_seed(scores: np.ndarray) -> bool:
    """Whether no row of `[cells, seeds]` moves with the seed, though some has several."""
    rows = scores[(~np.isnan(scores)).sum(1) > 1]
    low, high = (np.nanmin(rows, 1), np.nanmax(rows, 1)) if len(rows) else (np.zeros(1), np.ones(1))
    return bool((high - low <= ROUNDING * np.abs(high)).all())
