"""Simulations of how often intervals cover, how often identical cells are told apart, and how often a lead is found."""

import numpy as np
import pytest

from sweeper.stats.comparisons import compare
from sweeper.stats.intervals import over_classes, over_seeds
from tests.stats.random_scores import compare_with_best, random_sweeps

pytestmark = pytest.mark.slow

NOISES = {
    "equal": np.ones(15),
    "one noisy": np.array([10] + [1] * 14),
    "a third noisy": np.array([4] * 5 + [1] * 10),
    "half noisy": np.array([5] * 8 + [1] * 7),
    "spread": np.geomspace(0.2, 5, 15),
}


def claims_any(differences):
    return any(difference.resolved for difference in differences)


@pytest.mark.parametrize(
    "interval_of",
    [
        pytest.param(lambda values: over_seeds(values[:3]), id="seeds"),
        pytest.param(lambda values: over_classes(values, np.ones(16), resamples=300), id="classes"),
    ],
)
def test_intervals_cover(interval_of):
    intervals = [interval_of(values) for values in np.random.default_rng(0).normal(size=(2000, 16))]
    assert 0.93 <= np.mean([interval.low < 0 < interval.high for interval in intervals]) <= 0.97


@pytest.mark.parametrize("seeds", [3, 8])
@pytest.mark.parametrize("noise", NOISES)
def test_identical_cells_are_rarely_told_apart(noise, seeds):
    sweeps = list(random_sweeps(500, seeds, NOISES[noise]))
    against_best = [claims_any(compare_with_best(scores)) for scores in sweeps]
    against_baseline = [claims_any(compare(scores, reference=14, all_pairs=False)) for scores in sweeps]
    assert np.mean(against_best) <= 0.06
    assert np.mean(against_baseline) <= 0.06


def test_conditions_share_the_five_percent():
    conditions = random_sweeps(3000, seeds=5, noise=np.ones(5))
    claims = [claims_any(compare_with_best(scores, families=3)) for scores in conditions]
    claims_by_sweep = np.reshape(claims, (-1, 3))
    assert claims_by_sweep.any(axis=1).mean() <= 0.06


def test_a_true_difference_is_found_under_shared_seed_noise():
    all_resolved = []
    all_covered = []
    for scores in random_sweeps(1000, seeds=8, noise=np.full(5, 0.1), means=[0.25, 0, 0, 0, 0]):
        differences = compare(scores, reference=0, all_pairs=True)
        all_resolved.append(all(difference.resolved for difference in differences))
        all_covered.append(all(difference.low < -0.25 < difference.high for difference in differences))
    assert np.mean(all_resolved) >= 0.8
    assert np.mean(all_covered) >= 0.95
