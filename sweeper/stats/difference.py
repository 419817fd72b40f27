"""The outcome of comparing two cells."""

from dataclasses import dataclass, replace

import numpy as np

from sweeper.stats.noise import drop_rounding_error, paired_gaps


@dataclass(frozen=True)
class Difference:
    """A cell's mean score minus a reference cell's, paired by seed. Without a test, `low` and `high` are None."""

    diff: float
    low: float | None
    high: float | None
    p_adjusted: float
    """This p-value is adjusted for the sweep's other comparisons."""
    resolved: bool
    """This is true if the difference is statistically significant."""
    seeds: int
    """This many seeds have a score in both cells."""
    detectable: float | None = None
    """This is the smallest true difference that the design finds 80% of the time."""
    seeds_needed: int | None = None
    """About this many seeds would find the observed difference, were it true. It is None beyond 1,000."""

    @classmethod
    def untested(cls, scores: np.ndarray, reference_scores: np.ndarray) -> "Difference":
        """Return the observed difference, with no interval and no claim of significance."""
        pair = np.array([scores, reference_scores])
        gaps = paired_gaps(pair)
        diff = gaps.mean() if len(gaps) else np.nanmean(scores) - np.nanmean(reference_scores)
        return cls(drop_rounding_error(diff, pair), None, None, p_adjusted=1.0, resolved=False, seeds=len(gaps))

    def is_inside(self, margin: float) -> bool:
        """Return whether the whole interval lies between `-margin` and `margin`."""
        if self.low is None or self.high is None:
            return False
        return -margin < self.low and self.high < margin

    def times(self, sign: int) -> "Difference":
        """Return the difference and its interval multiplied by `sign`, which is 1 or -1."""
        if self.low is None or self.high is None:
            return replace(self, diff=sign * self.diff)
        low, high = sorted([float(sign * self.low), float(sign * self.high)])
        return replace(self, diff=sign * self.diff, low=low, high=high)

    def clipped_to(self, span: float) -> "Difference":
        """Return the difference with its interval clipped to ±`span`, the width of the score's range."""
        if self.low is None or self.high is None or abs(self.diff) > span:
            return self
        return replace(self, low=max(self.low, -span), high=min(self.high, span))
