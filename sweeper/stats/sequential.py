"""A group sequential test: add seeds until each cell is settled, without the false claims of testing again and again.

The scores are analysed after fixed numbers of seeds. Each interim analysis tests as `comparisons` does, and spends a
part of the 5% in proportion to the seeds that it adds. Throughout this module, a higher score is better.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from sweeper.stats import ties
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.difference import Difference
from sweeper.stats.intervals import ALPHA
from sweeper.stats.noise import PooledNoise, pooled_noise


@dataclass(frozen=True)
class InterimAnalyses:
    """When the scores are analysed, and how much of the error rate each analysis may spend."""

    seed_counts: list[int]
    """An analysis is made after each of these numbers of seeds. A design with fixed seeds has a single one."""
    families: int = 1
    """This many conditions and scores share the 5%."""

    def alpha(self, n: int) -> float:
        """Return the error rate that the analysis after `n` seeds may spend."""
        previous = max((count for count in self.seed_counts if count < n), default=0)
        return ALPHA / self.families * (n - previous) / self.seed_counts[-1]

    def family(self, n: int, cells: int, all_pairs: bool) -> ComparisonFamily:
        """Return the comparisons among `cells` cells at the analysis after `n` seeds."""
        return ComparisonFamily(cells, all_pairs, divisor=ALPHA / self.alpha(n))

    def one_sided_test(self, gaps: np.ndarray, sd_floor: float, tests: float) -> Difference:
        """Run a paired t-test at the analysis after `len(gaps)` seeds, whose error rate is shared by `tests` tests.

        Each end of the returned interval is a one-sided bound.
        """
        mean, standard_error, n = _mean_gap(gaps, sd_floor)
        if np.isnan(standard_error) or standard_error == 0:
            return Difference(float(np.nan_to_num(mean)), None, None, 1.0, resolved=False, seeds=int(n))
        alpha = self.alpha(len(gaps)) / tests
        half_width = float(_one_sided_width(standard_error, n, alpha))
        p = float(special.stdtr(n - 1, -abs(mean) / standard_error))
        p_adjusted = min(1.0, p * ALPHA / alpha)
        return Difference(float(mean), mean - half_width, mean + half_width, p_adjusted, p < alpha, int(n))


class _Noise(NamedTuple):
    """The seed noise as it is estimated at one interim analysis."""

    pooled: PooledNoise
    sd_floor: float


class SequentialTest:
    """Replay the interim analyses of one condition's cells, as far as their scores go.

    Args:
        scores: The scores as `[cells, seeds]`, with NaN where a trial failed or has not run.
        seeds_run: How many of its first seeds each cell has run, successfully or not.
        analyses: When the scores are analysed.
        margin: A difference smaller than this counts as none.
        baseline: The cell that the others are compared with. Without one, all pairs are compared.

    Attributes:
        seeds_due: How many seeds each cell should have by now.
        seeds_analysed: How many seeds each cell had at the last analysis that it took part in.
        beaten_by: For each cell that was dropped as worse, the cell that led it by the most.
        within_margin: The cells that were shown to be within the margin.
    """

    def __init__(
        self,
        scores: np.ndarray,
        seeds_run: list[int],
        analyses: InterimAnalyses,
        margin: float,
        baseline: int | None = None,
    ) -> None:
        self.scores = scores
        self.analyses = analyses
        self.margin = margin
        self.baseline = baseline
        self.seeds_due = [0] * len(scores)
        self.seeds_analysed = [0] * len(scores)
        self.beaten_by: dict[int, int] = {}
        self.within_margin: set[int] = set()
        # The key holds an array's id. The value holds the array too, so that no other array can be given that id.
        self._noise_cache: dict[tuple[int, int], tuple[np.ndarray, _Noise | None]] = {}
        self._replay(seeds_run)

    def difference(self, scores: np.ndarray, cell: int, reference: int, all_pairs: bool) -> Difference:
        """Compare two cells at the last analysis that both took part in.

        `scores` is `self.scores`, or another score of the same trials. `all_pairs` says that the reference was picked
        after seeing the scores.
        """
        n = min(self.seeds_analysed[cell], self.seeds_analysed[reference])
        noise = self._noise(scores, n) if n else None
        if noise is None:
            return Difference.untested(scores[cell], scores[reference])
        pair = scores[[cell, reference], :n]
        family = self.analyses.family(n, len(scores), all_pairs)
        difference = family.difference(pair, noise.pooled, noise.sd_floor)

        stopped_within_margin = scores is self.scores and all_pairs and cell in self.within_margin
        if stopped_within_margin and difference.low is not None and not difference.resolved:
            # The bound that put the cell within the margin is one-sided, and tighter.
            bound = self.analyses.one_sided_test(pair[0] - pair[1], noise.sd_floor, tests=len(scores)).low
            return replace(difference, low=min(0.0, max(difference.low, bound or 0.0)))
        return difference

    def _replay(self, seeds_run: list[int]) -> None:
        """Make each analysis in turn, until a cell lacks the seeds for the next or every cell is settled."""
        active = list(range(len(self.scores)))
        for n in self.analyses.seed_counts:
            for cell in active:
                self.seeds_due[cell] = n
            if any(seeds_run[cell] < n for cell in active):
                return
            for cell in active:
                self.seeds_analysed[cell] = n
            active = [cell for cell in active if ties.seeds_present(self.scores[cell, :n]) > 1]
            noise = self._noise(self.scores, n)
            if noise is None:
                return
            if self.baseline is not None and self.baseline in active:
                active = self._analyse_against_baseline(active, self.baseline)
            else:
                active = self._analyse_all_pairs(active, n, noise)
            if len(active) < 2:
                return

    def _analyse_against_baseline(self, active: list[int], baseline: int) -> list[int]:
        """Compare each active cell with the baseline, and return the baseline and the cells that need more seeds."""
        unsettled = [baseline]
        for cell in active:
            if cell == baseline:
                continue
            difference = self.difference(self.scores, cell, baseline, all_pairs=False)
            if difference.is_inside(self.margin):
                self.within_margin.add(cell)
            elif not difference.resolved:
                unsettled.append(cell)
        return unsettled

    def _analyse_all_pairs(self, active: list[int], n: int, noise: _Noise) -> list[int]:
        """Compare all pairs of active cells on `n` seeds, and return the cells that need more seeds.

        In each square array here, entry `[i, j]` is about the i-th active cell against the j-th.
        """
        rows = self.scores[active, :n]
        lead, standard_error, paired_seeds = _mean_gap(rows[:, None] - rows[None], noise.sd_floor)

        # A cell that lost seeds may have lost its worst ones, so it is no rival to a cell that lost none.
        lost_seeds = np.isnan(rows).any(axis=1)
        unfair = ~lost_seeds[:, None] & lost_seeds[None]
        is_rival = ~unfair & ~np.eye(len(rows), dtype=bool) & (standard_error > 0)

        family = self.analyses.family(n, len(self.scores), all_pairs=True)
        counts = np.maximum(paired_seeds, 2)
        half_width = family.half_width(standard_error * counts**0.5, noise.pooled, counts)
        is_beaten = is_rival & (-lead > half_width)
        survives = ~is_beaten.any(axis=1)
        for row in np.flatnonzero(~survives):
            deficits = np.where(is_beaten[row], -lead[row], -math.inf)
            self.beaten_by[active[row]] = active[int(deficits.argmax())]

        lower_bound = lead - _one_sided_width(standard_error, paired_seeds, self.analyses.alpha(n) / len(self.scores))
        is_surviving_rival = is_rival & survives
        near_every_rival = (~is_surviving_rival | (lower_bound > -self.margin)).all(axis=1)
        self.within_margin = {active[row] for row in np.flatnonzero(survives & near_every_rival)}

        survivors = [active[row] for row in np.flatnonzero(survives)]
        if self.within_margin == set(survivors):
            return []
        return survivors

    def _noise(self, scores: np.ndarray, n: int) -> _Noise | None:
        """Return the noise of `scores` at the analysis after `n` seeds, estimating it only once."""
        key = (id(scores), n)
        if key not in self._noise_cache:
            self._noise_cache[key] = (scores, self._estimate_noise(scores, n))
        _, noise = self._noise_cache[key]
        return noise

    def _estimate_noise(self, scores: np.ndarray, n: int) -> _Noise | None:
        """Estimate the noise from the first `n` seeds. Return None if too few cells have them, or no seed matters."""
        seeds_analysed = np.array(self.seeds_analysed)
        analysed = np.where(np.arange(n) < seeds_analysed[:, None], scores[:, :n], np.nan)
        rows = analysed[(seeds_analysed >= n) & (ties.seeds_present(analysed) > 1)]
        if len(rows) < 2 or ties.ignores_seed(analysed):
            return None
        sd_floor = ties.sd_floor(analysed)
        return _Noise(pooled_noise(rows, sd_floor), sd_floor)


def _mean_gap(gaps: np.ndarray, sd_floor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, its standard error and the count of `gaps` along the last axis, leaving out NaN.

    The standard error is NaN where there are fewer than two gaps.
    """
    n = ties.seeds_present(gaps)
    # The gaps are divided by the largest before they are squared, since a diverged cell's squares would overflow.
    scale = np.maximum(np.fmax.reduce(np.abs(gaps), axis=-1, initial=0.0), 1e-300)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(gaps, axis=-1) / n
        deviations = (gaps - mean[..., None]) / scale[..., None]
        sd = np.sqrt(np.nansum(deviations**2, axis=-1) / (n - 1)) * scale
        standard_error = np.where(n > 1, np.maximum(sd, sd_floor) / np.sqrt(n), np.nan)
    return mean, standard_error, n


def _one_sided_width(standard_error: np.ndarray, n: np.ndarray, alpha: float) -> np.ndarray:
    """Return the distance from a mean of `n` values to its one-sided t-bound at the error rate `alpha`."""
    return np.asarray(-special.stdtrit(np.maximum(n - 1, 1), alpha) * standard_error)
