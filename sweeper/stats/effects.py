"""Where the variance in a sweep's scores comes from."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

SHARED_NOISE, OWN_NOISE, HIGHER = "seeds, shared by all cells", "seeds, within cells", "higher interactions"
MOST_FITTED = 2000  # cells; beyond, a grid with gaps is treated like a full one


def variance_shares(scores: np.ndarray, axes: Mapping[str, Sequence[Hashable]]) -> dict[str, float]:
    """Shares of the total sum of squares of `scores` (`[cells, seeds]`): axes, their pairs, and seed noise.

    `axes` gives each cell's value on each axis. On a full grid this is the usual analysis of variance. On any other,
    each term takes what the earlier ones left, by least squares, and one that the design lacks is left out.
    """
    scores = scores / (np.abs(scores).max() or 1)  # a diverged cell's squares would overflow
    centred = scores - scores.mean()
    total = float((centred**2).sum())
    if total <= 1e-26 * scores.size:
        return {}
    cell_means, seed_means = centred.mean(1), centred.mean(0)
    varied = [name for name, values in axes.items() if len(set(values)) > 1]
    sums, left, basis = {}, cell_means, np.ones((len(scores), 1)) / len(scores) ** 0.5
    full = math.prod(len(set(axes[name])) for name in varied) == len(scores)
    for names in [*itertools.combinations(varied, 1), *itertools.combinations(varied, 2)]:
        levels: dict[Hashable, int] = {}
        groups = np.array([levels.setdefault(level, len(levels)) for level in zip(*(axes[name] for name in names))])
        if full or len(scores) > MOST_FITTED:
            effect = (np.bincount(groups, left) / np.bincount(groups))[groups]
        else:
            indicators = np.eye(len(levels))[groups]
            directions, sizes, _ = np.linalg.svd(indicators - basis @ (basis.T @ indicators), full_matrices=False)
            if not (new := directions[:, sizes > 1e-8]).size:  # the design cannot tell it from the earlier terms
                continue
            effect, basis = new @ (new.T @ left), np.hstack([basis, new])
        sums[" × ".join(names)], left = float((effect**2).sum()) * scores.shape[1], left - effect
    if len(varied) > 2 and basis.shape[1] < len(scores):
        sums[HIGHER] = float((left**2).sum()) * scores.shape[1]
    if scores.shape[1] > 1:
        sums[SHARED_NOISE] = float((seed_means**2).sum()) * len(scores)
        sums[OWN_NOISE] = float(((centred - cell_means[:, None] - seed_means) ** 2).sum())
    return {name: value / total for name, value in sums.items()}
