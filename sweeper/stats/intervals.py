"""Confidence intervals for the score of one cell."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sweeper.stats.standard_error import StandardError

ALPHA = 0.05
"""This is the error rate of every interval and test."""


@dataclass(frozen=True)
class Interval:
    """A mean of `n` values with its 95% confidence interval. For a single value, `sd`, `low` and `high` are None."""

    mean: float
    sd: float | None
    low: float | None
    high: float | None
    n: int
    clipped: bool = False
    """This is true if an end was moved to keep the interval inside the score's range."""

    def with_error(self, error: StandardError) -> "Interval":
        """Return the t-interval around the same mean that another standard error gives."""
        half_width = t_quantile(error.df, ALPHA / 2) * error.size
        return replace(self, low=self.mean - half_width, high=self.mean + half_width)

    def within(self, least: float, most: float) -> "Interval":
        """Return the interval clipped to the score's range. The true mean lies in that range, so coverage is kept."""
        if self.low is None or self.high is None or not least <= self.mean <= most:
            return self
        low = max(self.low, least)
        high = min(self.high, most)
        return replace(self, low=low, high=high, clipped=(low, high) != (self.low, self.high))


def t_quantile(df: float, tail: float) -> float:
    """Return the value that Student's t with `df` degrees of freedom exceeds with probability `tail`."""
    return float(-special.stdtrit(df, tail))


def over_seeds(values: Sequence[float], sd_floor: float = 0.0) -> Interval:
    """Return the 95% t-interval for the mean score over further seeds, on the same data.

    The interval is computed from a standard deviation of at least `sd_floor`.
    """
    n = len(values)
    if n == 0 or not np.isfinite(values).all():
        raise ValueError("an interval needs one or more finite values")
    if n == 1:
        return Interval(float(values[0]), None, None, None, 1)
    if min(values) == max(values):
        mean = float(values[0])
        sd = 0.0
    else:
        mean = statistics.mean(map(float, values))
        sd = statistics.stdev(map(float, values))
    half_width = t_quantile(n - 1, ALPHA / 2) * max(sd, sd_floor) / n**0.5
    return Interval(mean, sd, mean - half_width, mean + half_width, n)


def over_classes(scores: Sequence[float], weights: Sequence[float], resamples: int = 2000) -> Interval:
    """Return a 95% interval for the weighted mean score on other classes like these, by resampling the classes.

    Percentiles of the resamples cover too little with a dozen classes, so their spread goes into a t-interval.
    """
    n = len(scores)
    values = np.asarray(scores)
    counts = np.asarray(weights)
    mean = float(np.average(values, weights=counts))
    if n == 1:
        return Interval(mean, None, None, None, 1)
    picks = np.random.default_rng(0).integers(n, size=(resamples, n))
    resampled_means = np.average(values[picks], axis=1, weights=counts[picks])
    standard_error = float(resampled_means.std() * (n / (n - 1)) ** 0.5)
    half_width = t_quantile(n - 1, ALPHA / 2) * standard_error
    return Interval(mean, standard_error * n**0.5, mean - half_width, mean + half_width, n)
