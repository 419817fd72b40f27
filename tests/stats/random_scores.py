"""Tables of random scores, for the tests of the statistics."""

import numpy as np

from sweeper.stats.comparisons import compare


def random_sweeps(count, seeds, noise, means=0.0):
    """Yield `count` tables of `[cells, seeds]`. Each cell has its own `noise`, and all share a noise of 1 by seed."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        shared_noise = rng.normal(size=seeds)
        own_noise = noise[:, None] * rng.normal(size=(len(noise), seeds))
        yield np.reshape(means, (-1, 1)) + shared_noise + own_noise


def compare_with_best(scores, families=1):
    """Compare every cell with the one that has the highest mean."""
    return compare(scores, reference=int(scores.mean(axis=1).argmax()), all_pairs=True, families=families)
