"""Differences between cells, paired by seed, with simultaneous intervals and adjusted p-values that agree.

Seed-blocked Tukey (or Dunnett) pools the noise of all cells, and so claims far too much when one cell is noisier than
the rest. Here a difference is resolved by either of two routes, which share the 5%:

- the pooled route (4%): Tukey or Dunnett finds it, and the pair's own paired t-test, mildly adjusted, agrees;
- the Bonferroni route (1%): the pair's own t-test finds it under a full adjustment, whatever the other cells' noise.

The interval holds the differences that neither route rejects. Two cells get the plain paired t-test.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sweeper.stats import largest_t, noise, ties
from sweeper.stats.difference import Difference
from sweeper.stats.intervals import ALPHA, t_quantile
from sweeper.stats.noise import PooledNoise
from sweeper.stats.standard_error import StandardError

POOLED_SHARE = 0.8
"""The pooled route gets this share of the error rate."""
POWER = 0.8
"""A difference counts as detectable if it is found this often."""
SEED_COUNTS = (*range(3, 13), 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)
"""Advice on how many seeds to run is rounded up to one of these."""


@dataclass(frozen=True)
class ComparisonFamily:
    """The comparisons among some cells, tested so that the chance of any false claim is at most `ALPHA / divisor`.

    In its methods, `pair_sd` is the standard deviation of one pair's per-seed difference, over `n` seeds.
    """

    cells: int
    all_pairs: bool
    """This is true if any pair might be reported, and false if every cell is compared with a fixed baseline."""
    divisor: float

    @property
    def pairs(self) -> int:
        """Return the number of comparisons in the family."""
        if self.all_pairs:
            return self.cells * (self.cells - 1) // 2
        return self.cells - 1

    @property
    def effective_tests(self) -> float:
        """Return about how many independent tests the noisy cells can amount to. The formulas come from simulation."""
        if self.all_pairs:
            return max(1.0, (self.cells - 1) ** 1.5 / 4)
        return max(1.0, (self.cells - 1) / 3)

    def test(self, diff: float, own: StandardError, pooled: StandardError, seeds: int) -> Difference:
        """Test a difference, given its standard error from the pair's own noise and from that of all cells."""
        half_width = float(self._half_width(own.size, own.df, pooled.size, pooled.df))
        p = self._p_value(diff, own, pooled)
        return Difference(diff, diff - half_width, diff + half_width, p, resolved=p < ALPHA, seeds=seeds)

    def half_width(self, pair_sd: Any, pooled: PooledNoise, n: Any, extra_errors: float = 0.0) -> Any:
        """Return the half-width of a pair's interval, plus `extra_errors` standard errors.

        `pair_sd` and `n` are numbers, or arrays with an entry for each pair.
        """
        return self._half_width(pair_sd / n**0.5, n - 1, pooled.sd / n**0.5, pooled.df, extra_errors)

    def _p_value(self, diff: float, own: StandardError, pooled: StandardError) -> float:
        """Return the adjusted p-value of a difference."""
        if diff == 0:
            return 1.0
        p_pair = 2 * float(special.stdtr(own.df, -_t_statistic(diff, own)))
        if self.cells <= 2:
            return min(1.0, p_pair * self.divisor)
        p_largest_t = largest_t.tail(_t_statistic(diff, pooled), self.cells, _rounded(pooled.df), self.all_pairs)
        pooled_route = max(p_largest_t, p_pair * self.effective_tests) / POOLED_SHARE
        bonferroni_route = p_pair * self.pairs / (1 - POOLED_SHARE)
        return min(1.0, min(pooled_route, bonferroni_route) * self.divisor)

    def _half_width(self, error: Any, df: Any, pooled_error: Any, pooled_df: float, extra_errors: float = 0.0) -> Any:
        """Return the half-width of an interval from the pair's own standard error and from the pooled one."""
        alpha = ALPHA / self.divisor

        def paired_t_width(level: float) -> Any:
            return (extra_errors - special.stdtrit(df, level / 2)) * error

        if self.cells == 2:
            return paired_t_width(alpha)
        critical = largest_t.critical(alpha * POOLED_SHARE, self.cells, _rounded(pooled_df), self.all_pairs)
        largest_t_width = (critical + extra_errors) * pooled_error
        pooled_route = np.maximum(largest_t_width, paired_t_width(alpha * POOLED_SHARE / self.effective_tests))
        bonferroni_route = paired_t_width(alpha * (1 - POOLED_SHARE) / self.pairs)
        return np.minimum(pooled_route, bonferroni_route)

    def detectable(self, pair_sd: float, pooled: PooledNoise, n: int) -> float:
        """Return the smallest true difference that `n` seeds find with probability `POWER`."""
        return float(self.half_width(pair_sd, pooled, n, extra_errors=t_quantile(n - 1, 1 - POWER)))

    def detectable_with(self, n: int, pair_sd: float, pooled_sd: float) -> float:
        """Return the smallest true difference that would be detectable if every cell had `n` seeds."""
        return self.detectable(pair_sd, PooledNoise(pooled_sd, df=(n - 1) * (self.cells - 1)), n)

    def seeds_needed(self, size: float, pair_sd: float, pooled_sd: float, more_than: int = 0) -> int | None:
        """Return the fewest of `SEED_COUNTS` that detect a difference of `size`, or None if none does."""

        def is_enough(n: int) -> bool:
            return self.detectable_with(n, pair_sd, pooled_sd) <= size

        candidates = [n for n in SEED_COUNTS if n > more_than]
        first_enough = bisect_left(candidates, True, key=is_enough)
        if size == 0 or first_enough == len(candidates):
            return None
        return candidates[first_enough]

    def difference(self, pair: np.ndarray, pooled: PooledNoise, sd_floor: float) -> Difference:
        """Test the first row of `pair` (`[2, seeds]`) against the second."""
        gaps = noise.paired_gaps(pair)
        n = len(gaps)
        if n < 2:
            return Difference.untested(pair[0], pair[1])
        own = StandardError(noise.pair_sd(pair, sd_floor) / n**0.5, n - 1)
        diff = noise.drop_rounding_error(gaps.mean(), pair)
        return self.test(diff, own, StandardError(pooled.sd / n**0.5, pooled.df), n)


def compare(
    scores: np.ndarray, reference: int, all_pairs: bool, families: int = 1, sd_floor: float | None = None
) -> list[Difference]:
    """Compare every other row of `scores` with the row `reference`.

    Args:
        scores: The scores as `[cells, seeds]`, with NaN where one is missing.
        reference: The row that is subtracted from the others.
        all_pairs: Whether the reference was picked after seeing the scores, so that any pair might have been reported.
        families: How many such calls share the 5%. A sweep makes one for each condition and compared score.
        sd_floor: The smallest standard deviation to assume. By default it is what ties among `scores` could hide.
    """
    if scores.ndim != 2 or np.isinf(scores).any() or np.isnan(scores).all(axis=1).any():
        raise ValueError("scores must be cells × seeds, finite or NaN, with a value in every row")
    others = [cell for cell in range(len(scores)) if cell != reference]
    if sd_floor is None:
        if ties.ignores_seed(scores):
            return [Difference.untested(scores[cell], scores[reference]) for cell in others]
        sd_floor = ties.sd_floor(scores)

    family = ComparisonFamily(len(scores), all_pairs, divisor=families)
    pooled = noise.pooled_noise(scores, sd_floor)
    differences = []
    for cell in others:
        pair = scores[[cell, reference]]
        difference = family.difference(pair, pooled, sd_floor)
        if difference.low is not None and not difference.resolved:
            difference = _with_power_analysis(difference, family, noise.pair_sd(pair, sd_floor), pooled)
        differences.append(difference)
    return differences


def _with_power_analysis(
    difference: Difference, family: ComparisonFamily, pair_sd: float, pooled: PooledNoise
) -> Difference:
    """Return an unresolved difference with its `detectable` and `seeds_needed` filled in."""
    n = difference.seeds
    # A pair's spread from two or three seeds can be small by luck. So it is blended with the pooled spread, which
    # counts for two degrees of freedom and is capped, since it may come from some other, diverging cell.
    prior_sd = min(pooled.sd, 3 * pair_sd) if pair_sd else pooled.sd
    blended_sd = math.hypot((n - 1) ** 0.5 * pair_sd, 2**0.5 * prior_sd) / (n + 1) ** 0.5
    cautious_sd = max(pair_sd, blended_sd)
    return replace(
        difference,
        detectable=family.detectable(cautious_sd, pooled, n),
        seeds_needed=family.seeds_needed(abs(difference.diff), cautious_sd, pooled.sd, more_than=n),
    )


def _t_statistic(diff: float, error: StandardError) -> float:
    """Return |t| for a difference."""
    if error.size == 0:
        return math.inf
    return float(abs(diff) / error.size)


def _rounded(df: float) -> float:
    """Round degrees of freedom that are not whole to two digits, so that their critical values can be cached."""
    return df if df == int(df) else float(f"{df:.2g}")
