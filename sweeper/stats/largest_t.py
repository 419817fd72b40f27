"""The distribution of the largest |t| among all pairs of k means (Tukey), or against one of them (Dunnett).

SciPy's studentized range takes tens of milliseconds a value and its Dunnett has no blocks, so both are integrated here.
"""

import functools

import numpy as np
from scipy import special

_BIN_EDGES = np.linspace(0, 9, 1801)
_BIN_CENTRES = (_BIN_EDGES[1:] + _BIN_EDGES[:-1]) / 2


@functools.lru_cache(maxsize=256)
def _bin_probabilities(k: int, all_pairs: bool) -> np.ndarray:
    """Return the probability that the largest |z| falls in each bin, for k means of known variance.

    The integral runs over the value `z` of one mean: the largest for Tukey's test, the baseline for Dunnett's.
    """
    z = np.linspace(-8, 8, 321)[:, None]
    gap = _BIN_EDGES * 2**0.5
    upper_end = z if all_pairs else z + gap
    other_is_near = special.ndtr(upper_end) - special.ndtr(z - gap)
    cumulative = (np.exp(-z * z / 2) * other_is_near ** (k - 1)).sum(axis=0)
    return np.asarray(np.maximum(np.diff(cumulative), 0) / cumulative[-1])


def tail(t: float, k: int, df: float, all_pairs: bool) -> float:
    """Return the probability that the largest |t| exceeds `t` when all k means are equal."""
    if t <= 1e-9:
        return 1.0
    # Given the largest |z|, |t| exceeds `t` when the estimated variance, which is χ²-distributed, is small enough.
    exceeds_in_bin = special.chdtr(df, df * (_BIN_CENTRES / t) ** 2)
    return min(1.0, float(_bin_probabilities(k, all_pairs) @ exceeds_in_bin))


@functools.lru_cache(maxsize=4096)
def critical(alpha: float, k: int, df: float, all_pairs: bool) -> float:
    """Return the value that the largest |t| exceeds with probability `alpha` when all k means are equal."""
    from scipy.optimize import brentq

    def excess_probability(log_t: float) -> float:
        return tail(np.exp(log_t), k, df, all_pairs) - alpha

    return float(np.exp(brentq(excess_probability, -3, 30, xtol=1e-12)))
