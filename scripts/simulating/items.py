"""Measure how often the interval of a difference covers its true value on new test items."""

import itertools
from functools import partial

import numpy as np
from scipy import special
from simulating.sweeps import Case

from sweeper.stats import items
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.standard_error import StandardError

GROUP_SIZE = 4


def coverage(sweeps: int, seeds: int, count: int, clustered: bool) -> dict[str, float]:
    """Return the coverage for two equally good systems that answer each item rightly or wrongly.

    Items differ in difficulty, and in how well they suit each system; where they are `clustered`, groups do too.
    With several seeds, each seed also shifts a system as a whole. One seed cannot show that, so it has no such shift.
    """
    rng = np.random.default_rng([seeds, count, clustered])
    groups = np.arange(count) // GROUP_SIZE if clustered else np.arange(count)
    group_count = int(groups.max()) + 1
    family = ComparisonFamily(cells=2, all_pairs=True, divisor=1)
    covered = 0
    for _ in range(sweeps):
        suitability = rng.normal(size=(2, 1, group_count))[..., groups] + rng.normal(0, 0.5, (2, 1, count))
        seed_shift = rng.normal(0, 0.1 if seeds > 1 else 0, (2, seeds, 1))
        chance = special.expit(0.5 + rng.normal(size=count) + suitability + seed_shift)
        right = (rng.random(chance.shape) < chance).astype(float)
        gaps = right[0] - right[1]
        residuals = np.array([items.group_residuals(row, groups, group_count) for row in gaps])
        error = items.with_items(StandardError.of_mean(gaps.mean(axis=1)), residuals, group_count)
        covered += not family.test(gaps.mean(), error, error, seeds).resolved
    return {"coverage": covered / sweeps}


def cases() -> dict[str, Case]:
    """Return this module's cases by name."""
    cases = {}
    for seeds, count, clustered in itertools.product((1, 5), (20, 1000), (False, True)):
        name = f"items/{seeds} seeds/{count} {'clustered' if clustered else 'single'}"
        cases[name] = partial(coverage, seeds=seeds, count=count, clustered=clustered)
    return cases
