"""Intervals for one cell. Pure functions of arrays."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    mean: float
    sd: float | None
    low: float | None
    high: float | None
    n: int
    clipped: bool = False

    def within(self, least: float, most: float) -> "Interval":
        """Without the values that the score cannot take. The true mean is never among those, so coverage is kept."""
        if self.low is None or self.high is None or not least <= self.mean <= most:
            return self
        low, high = max(self.low, least), min(self.high, most)
        return replace(self, low=low, high=high, clipped=(low, high) != (self.low, self.high))


def t_quantile(df: float, tail: float) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    return float(-special.stdtrit(df, tail))


def over_seeds(values: Sequence[float], least_sd: float = 0.0) -> Interval:
    """The 95% t-interval for the mean over further seeds, on the same data. One seed gives none."""
    if not len(values) or not np.isfinite(values).all():
        raise ValueError("an interval needs one or more finite values")
    equal = min(values) == max(values)
    mean, n = float(values[0] if equal else statistics.mean(map(float, values))), len(values)
    if n == 1:
        return Interval(mean, None, None, None, 1)
    sd = 0.0 if equal else statistics.stdev(map(float, values))
    half = t_quantile(n - 1, ALPHA / 2) * max(sd, least_sd) / n**0.5
    return Interval(mean, sd, mean - half, mean + half, n)


def over_classes(scores: Sequence[float], weights: Sequence[float], resamples: int = 2000) -> Interval:
    """A 95% interval for the score on other classes like these, by resampling the classes.

    Percentiles of the resamples cover too little with a dozen classes, so their spread goes into a t-interval.
    """
    values, counts, n = np.asarray(scores), np.asarray(weights), len(scores)
    mean = float(np.average(values, weights=counts))
    if n == 1:
        return Interval(mean, None, None, None, 1)
    picks = np.random.default_rng(0).integers(n, size=(resamples, n))
    error = float(np.average(values[picks], axis=1, weights=counts[picks]).std() * (n / (n - 1)) ** 0.5)
    half = t_quantile(n - 1, ALPHA / 2) * error
    return Interval(mean, error * n**0.5, mean - half, mean + half, n)
