"""Guards against tied scores. With few test items seeds often tie, which does not show that there is no noise."""

import numpy as np

RELATIVE_TOLERANCE = 1e-12
"""Two scores that differ by less than this share of their size differ only by floating-point error."""


def sd_floor(scores: np.ndarray) -> float:
    """Return the smallest standard deviation that a test may assume for the difference of two of these scores.

    The scores, which may hold NaN, are taken to lie on a grid whose step is the smallest gap between any two of them.
    Rounding two numbers to such a grid gives their difference a standard deviation of step / √6.
    """
    values = np.unique(scores[~np.isnan(scores)])
    gaps = np.diff(values)
    magnitudes = np.maximum(np.abs(values[1:]), np.abs(values[:-1]))
    real_gaps = gaps[gaps > RELATIVE_TOLERANCE * magnitudes]
    if len(real_gaps) == 0:
        return 0.0
    return float(real_gaps.min()) / 6**0.5


def ignores_seed(scores: np.ndarray) -> bool:
    """Return whether some cell of `scores` (`[cells, seeds]`) has several seeds, and no cell's score varies."""
    rows = scores[seeds_present(scores) > 1]
    if len(rows) == 0:
        return False
    lowest = np.nanmin(rows, axis=1)
    highest = np.nanmax(rows, axis=1)
    return bool((highest - lowest <= RELATIVE_TOLERANCE * np.abs(highest)).all())


def seeds_present(scores: np.ndarray) -> np.ndarray:
    """Count the scores that are not NaN along the last axis."""
    return np.asarray((~np.isnan(scores)).sum(axis=-1))
