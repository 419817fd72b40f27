"""Estimates of seed noise: the standard deviation of the difference between two cells on one seed."""

import math
from typing import NamedTuple

import numpy as np

CENTRING_PASSES = 200


class PooledNoise(NamedTuple):
    """The standard deviation of a per-seed difference, estimated from all cells, and its degrees of freedom."""

    sd: float
    df: int


def paired_gaps(pair: np.ndarray) -> np.ndarray:
    """Return the first row of `pair` (`[2, seeds]`) minus the second, on the seeds that both have."""
    both_present = ~np.isnan(pair).any(axis=0)
    return np.asarray((pair[0] - pair[1])[both_present])


def drop_rounding_error(value: float, scores: np.ndarray) -> float:
    """Return `value`, or zero if it is no larger than the floating-point error of computing with `scores`."""
    if abs(value) <= 1e-13 * np.nanmax(np.abs(scores)):
        return 0.0
    return float(value)


def pair_sd(pair: np.ndarray, sd_floor: float) -> float:
    """Estimate the noise from the two rows of `pair` (`[2, seeds]`) alone."""
    gaps = paired_gaps(pair)
    # `hypot` is the root of the sum of squares, and does not overflow on the huge scores of a diverged cell.
    sd = math.hypot(*(gaps - gaps.mean())) / (len(gaps) - 1) ** 0.5
    return max(sd_floor, drop_rounding_error(sd, pair))


def pooled_noise(scores: np.ndarray, sd_floor: float) -> PooledNoise:
    """Estimate the noise from all rows of `scores` (`[cells, seeds]`, NaN where missing)."""
    present = ~np.isnan(scores)
    cells = present.any(axis=1).sum()
    seeds = present.any(axis=0).sum()
    df = max(1, int(present.sum() - cells - seeds + 1))
    sd = math.hypot(*_residuals(scores).ravel()) * (2 / df) ** 0.5
    return PooledNoise(max(sd_floor, drop_rounding_error(sd, scores)), df)


def _residuals(scores: np.ndarray) -> np.ndarray:
    """Return `scores` without the effect of each cell and of each seed, and with zero where a score is missing.

    Centring the rows and then the columns is exact for a full table. With gaps it is repeated until it converges.
    """
    present = ~np.isnan(scores)
    residuals = np.where(present, scores, 0.0)
    passes = 1 if present.all() else CENTRING_PASSES
    for _ in range(passes):
        for axis in (1, 0):
            totals = residuals.sum(axis, keepdims=True)
            counts = np.maximum(present.sum(axis, keepdims=True), 1)
            residuals = residuals - present * totals / counts
    return residuals
