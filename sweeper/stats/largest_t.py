"""The distribution of the largest |t| among all pairs of k means (Tukey), or against one of them (Dunnett).

SciPy's studentized range takes tens of milliseconds a value and its Dunnett has no blocks, so both are integrated here.
"""

import functools

import numpy as np
from scipy import special

_EDGES = np.linspace(0, 9, 1801)


@functools.lru_cache(maxsize=256)
def _masses(k: int, all_pairs: bool) -> np.ndarray:
    """Of the largest |z|, where the variance is known, in each bin."""
    z = np.linspace(-8, 8, 321)[:, None]
    gap = _EDGES * 2**0.5
    within = special.ndtr(z if all_pairs else z + gap) - special.ndtr(z - gap)
    below = (np.exp(-z * z / 2) * within ** (k - 1)).sum(0)
    return np.asarray(np.maximum(np.diff(below), 0) / below[-1])


def tail(t: float, k: int, df: int, all_pairs: bool) -> float:
    """The chance that the largest |t| exceeds `t` when all k means are equal."""
    if t <= 1e-9:
        return 1.0
    centres = (_EDGES[1:] + _EDGES[:-1]) / 2
    return min(1.0, float(_masses(k, all_pairs) @ special.chdtr(df, df * (centres / t) ** 2)))


@functools.lru_cache(maxsize=4096)
def critical(alpha: float, k: int, df: int, all_pairs: bool) -> float:
    from scipy.optimize import brentq

    return float(np.exp(brentq(lambda x: tail(np.exp(x), k, df, all_pairs) - alpha, -3, 30, xtol=1e-12)))
