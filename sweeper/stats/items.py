"""How much a mean score depends on which test items were drawn.

Seeds and items are crossed, as in Sellam et al., "The MultiBERTs". The spread over seeds already holds the noise that
differs from seed to seed on each item. What items add is the part that all seeds share, which shows as the covariance
of different seeds on one item. Items of one group count as a single draw, as in Miller, "Adding Error Bars to Evals".
"""

import numpy as np

from sweeper.stats.standard_error import StandardError


def group_residuals(scores: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return by how much each group of items moves one trial's mean. `groups` numbers each item's group from 0."""
    return np.bincount(groups, scores - scores.mean(), group_count) / len(scores)


def with_items(seeds: StandardError, residuals: np.ndarray, groups: int) -> StandardError:
    """Return the standard error of a mean over seeds and items, from that over `seeds` alone.

    Args:
        seeds: The standard error over seeds, on the same items.
        residuals: The `group_residuals` of each seed, as `[seeds, groups]`. A group that a seed lacks has 0.
        groups: How many groups any of the seeds has.
    """
    n = len(residuals)
    if groups < 2:
        return seeds
    correction = groups / (groups - 1)
    group_means = residuals.mean(axis=0)
    between_groups = correction * float((group_means**2).sum())
    if n == 1:
        return seeds + StandardError(between_groups**0.5, groups - 1)

    # Both `between_groups` and the spread over seeds hold this part, so it is taken off once.
    interaction = correction * float(((residuals - group_means) ** 2).sum()) / (n * (n - 1))
    between_seeds = seeds.size**2
    if between_groups <= interaction:
        return seeds
    variance = between_seeds + between_groups - interaction
    df = variance**2 / (between_seeds**2 / seeds.df + (between_groups**2 + interaction**2 / (n - 1)) / (groups - 1))
    return StandardError(variance**0.5, max(df, min(seeds.df, groups - 1)))
