"""Differences between cells, paired by seed, with simultaneous intervals and adjusted p-values that agree.

Seed-blocked Tukey (or Dunnett) pools the noise of all cells, and so claims far too much when one cell is noisier than
the rest. Here a difference is resolved by either of two routes, which share the 5%:

- pooled (4%): Tukey or Dunnett finds it, and the pair's own paired t-test, mildly adjusted, agrees;
- own (1%): the pair's own t-test finds it under a full Bonferroni adjustment, whatever the other cells' noise.

The interval holds the differences that neither route rejects. Two cells get the plain paired t-test.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sweeper.stats import largest_t, ties
from sweeper.stats.intervals import ALPHA, t_quantile

POOLED_SHARE = 0.8
POWER = 0.8
SEED_LADDER = (*range(3, 13), 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)


@dataclass(frozen=True)
class Difference:
    """A cell minus the reference."""

    cell: int
    diff: float
    low: float | None
    high: float | None
    p_adjusted: float
    resolved: bool
    seeds: int
    detectable: float | None = None
    """The smallest true difference that this design finds 80% of the time."""
    seeds_needed: int | None = None
    """About how many seeds would find the observed difference, were it true; None beyond 1,000."""

    @classmethod
    def untested(cls, cell: int, own: np.ndarray, reference: np.ndarray) -> "Difference":
        """As it is, with no interval and no claim."""
        gaps = (own - reference)[~np.isnan(own - reference)]
        diff = gaps.mean() if len(gaps) else np.nanmean(own) - np.nanmean(reference)
        return cls(cell, _exact(diff, np.array([own, reference])), None, None, 1.0, False, len(gaps))

    def inside(self, margin: float) -> bool:
        return self.low is not None and self.high is not None and -margin < self.low and self.high < margin

    def times(self, sign: int) -> "Difference":
        ends = sorted(float(sign * end) for end in (self.low, self.high) if end is not None)
        return replace(self, diff=sign * self.diff, **dict(zip(("low", "high"), ends)))  # type: ignore[arg-type]

    def within(self, span: float) -> "Difference":
        """Two scores cannot lie farther apart than their range is wide."""
        if self.low is None or self.high is None or abs(self.diff) > span:
            return self
        return replace(self, low=max(self.low, -span), high=min(self.high, span))


@dataclass(frozen=True)
class Family:
    cells: int
    all_pairs: bool
    families: float
    """It has the 5% over this to spend."""

    @property
    def pairs(self) -> int:
        return self.cells * (self.cells - 1) // 2 if self.all_pairs else self.cells - 1

    @property
    def guard(self) -> float:
        """About how many independent tests the noisy cells of a family can amount to; set by simulation."""
        return max(1.0, (self.cells - 1) ** 1.5 / 4 if self.all_pairs else (self.cells - 1) / 3)

    def p(self, diff: float, own: float, pooled: float, n: int, df: int) -> float:
        """`own` and `pooled` are standard deviations of a per-seed difference."""
        if diff == 0:
            return 1.0
        t_own, t_pooled = (abs(diff) * n**0.5 / sd if sd else math.inf for sd in (own, pooled))
        alone = 2 * float(special.stdtr(n - 1, -t_own))
        if self.cells > 2:
            both = max(largest_t.tail(t_pooled, self.cells, df, self.all_pairs), alone * self.guard)
            alone = min(both / POOLED_SHARE, alone * self.pairs / (1 - POOLED_SHARE))
        return min(1.0, alone * self.families)

    def reach(self, own: Any, pooled: float, n: Any, df: int, extra: float = 0.0) -> Any:
        """The interval's half-width, for a pair or an array of them; `extra` standard errors more turn it into a
        detectable difference."""
        alpha = ALPHA / self.families

        def by_own(level: float) -> Any:
            return (extra - special.stdtrit(n - 1, level / 2)) * own

        if self.cells == 2:
            return by_own(alpha) / n**0.5
        by_pool = (largest_t.critical(alpha * POOLED_SHARE, self.cells, df, self.all_pairs) + extra) * pooled
        both = np.maximum(by_pool, by_own(alpha * POOLED_SHARE / self.guard))
        return np.minimum(both, by_own(alpha * (1 - POOLED_SHARE) / self.pairs)) / n**0.5

    def detectable(self, own: float, pooled: float, n: int, df: int) -> float:
        return float(self.reach(own, pooled, n, df, t_quantile(n - 1, 1 - POWER)))

    def seeds_needed(self, size: float, own: float, pooled: float, above: int = 0) -> int | None:
        """To detect a difference of that size."""
        more = [n for n in SEED_LADDER if n > above]
        first = bisect_left(
            more, True, key=lambda n: self.detectable(own, pooled, n, (n - 1) * (self.cells - 1)) <= size
        )
        return more[first] if size and first < len(more) else None

    def difference(self, cell: int, pair: np.ndarray, pooled: float, df: int, least_sd: float) -> Difference:
        """Of the first row of `pair` and its second."""
        gaps = (pair[0] - pair[1])[~np.isnan(pair).any(0)]
        if (n := len(gaps)) < 2:
            return Difference.untested(cell, *pair)
        diff, own = _exact(gaps.mean(), pair), _own_sd(pair, least_sd)
        half, p = float(self.reach(own, pooled, n, df)), self.p(diff, own, pooled, n, df)
        return Difference(cell, diff, diff - half, diff + half, p, p < ALPHA, n)


def residuals(scores: np.ndarray) -> tuple[np.ndarray, int]:
    """What is left of `[cells, seeds]` after each cell's and each seed's effect, and its degrees of freedom."""
    present = ~np.isnan(scores)
    left = np.where(present, scores, 0.0)
    for _ in range(1 if present.all() else 200):
        for axis in (1, 0):
            left = left - present * left.sum(axis, keepdims=True) / np.maximum(present.sum(axis, keepdims=True), 1)
    return left, int(present.sum() - present.any(1).sum() - present.any(0).sum() + 1)


def pooled_sd(scores: np.ndarray, least_sd: float) -> tuple[float, int]:
    """Of a per-seed difference, from all the rows; and its degrees of freedom."""
    left, df = residuals(scores)
    df = max(df, 1)
    return max(least_sd, _exact(math.hypot(*left.ravel()) * (2 / df) ** 0.5, scores)), df


def _own_sd(pair: np.ndarray, least_sd: float) -> float:
    gaps = (pair[0] - pair[1])[~np.isnan(pair).any(0)]
    return max(least_sd, _exact(math.hypot(*(gaps - gaps.mean())) / (len(gaps) - 1) ** 0.5, pair))


def _exact(value: float, scores: np.ndarray) -> float:
    """Zero, where a value is only the rounding error of these scores."""
    return 0.0 if abs(value) <= 1e-13 * np.nanmax(np.abs(scores)) else float(value)


def compare(
    scores: np.ndarray, reference: int, chosen: bool, families: int = 1, least_sd: float | None = None
) -> list[Difference]:
    """Every other row of `scores` (`[cells, seeds]`, NaN where missing) against the row `reference`.

    `chosen` says that the reference was picked after the fact, so that any pair might have been reported.
    The 5% is shared among `families` such calls: a sweep's conditions and compared scores.
    No spread is taken as less than `least_sd`; by default, than ties among these scores could hide.
    """
    if scores.ndim != 2 or np.isinf(scores).any() or np.isnan(scores).all(1).any():
        raise ValueError("scores must be cells × seeds, finite or NaN, with a value in every row")
    family = Family(len(scores), chosen, families)
    if least_sd is None:
        if ties.ignore_seed(scores):
            return [Difference.untested(c, scores[c], scores[reference]) for c in range(len(scores)) if c != reference]
        least_sd = ties.least_sd(scores)
    pooled, df = pooled_sd(scores, least_sd)
    found = []
    for cell in (cell for cell in range(len(scores)) if cell != reference):
        one = family.difference(cell, pair := scores[[cell, reference]], pooled, df, least_sd)
        if one.low is not None and not one.resolved:
            # A pair's spread from two or three seeds can be small by luck; do not plan on that.
            own, n = _own_sd(pair, least_sd), one.seeds
            own = max(own, math.hypot((n - 1) ** 0.5 * own, 2**0.5 * min(pooled, 3 * own or pooled)) / (n + 1) ** 0.5)
            needed = family.seeds_needed(abs(one.diff), own, pooled, n)
            one = replace(one, detectable=family.detectable(own, pooled, n, df), seeds_needed=needed)
        found.append(one)
    return found
