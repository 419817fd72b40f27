"""Where the variance in a sweep's scores comes from."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

SHARED_NOISE, OWN_NOISE, HIGHER = "seeds, shared by all cells", "seeds, within cells", "higher interactions"


def variance_shares(scores: np.ndarray, axes: Mapping[str, Sequence[Hashable]]) -> dict[str, float]:
    """Shares of the total sum of squares of `scores` (`[cells, seeds]`): axes, their pairs, and seed noise.

    `axes` gives each cell's value on each axis. On a full grid this is the usual analysis of variance. On any other,
    each term takes what the earlier ones left.
    """
    scores = scores / (np.abs(scores).max() or 1)  # a diverged cell's squares would overflow
    centred = scores - scores.mean()
    total = float((centred**2).sum())
    if total <= 1e-26 * scores.size:
        return {}
    cell_means, seed_means = centred.mean(1), centred.mean(0)
    varied = [name for name, values in axes.items() if len(set(values)) > 1]
    sums, left = {}, cell_means
    for names in [*itertools.combinations(varied, 1), *itertools.combinations(varied, 2)]:
        levels: dict[Hashable, int] = {}
        groups = np.array([levels.setdefault(level, len(levels)) for level in zip(*(axes[name] for name in names))])
        effect = (np.bincount(groups, left) / np.bincount(groups))[groups]
        sums[" × ".join(names)], left = float((effect**2).sum()) * scores.shape[1], left - effect
    if len(varied) > 2:
        sums[HIGHER] = float((left**2).sum()) * scores.shape[1]
    if scores.shape[1] > 1:
        sums[SHARED_NOISE] = float((seed_means**2).sum()) * len(scores)
        sums[OWN_NOISE] = float(((centred - cell_means[:, None] - seed_means) ** 2).sum())
    return {name: value / total for name, value in sums.items()}
