import numpy as np
import pytest
from scipy import stats

from sweeper.stats import effects, largest_t
from sweeper.stats.comparisons import compare
from sweeper.stats.intervals import over_classes, over_seeds

NOISES = {
    "equal": np.ones(15),
    "one noisy": np.array([10] + [1] * 14),
    "a third noisy": np.array([4] * 5 + [1] * 10),
    "half noisy": np.array([5] * 8 + [1] * 7),
    "spread": np.geomspace(0.2, 5, 15),
}


def sweeps(count, seeds, noise, means=0.0):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield (
            np.reshape(means, (-1, 1)) + rng.normal(size=seeds) + noise[:, None] * rng.normal(size=(len(noise), seeds))
        )


def against_best(scores):
    return compare(scores, int(scores.mean(1).argmax()), chosen=True)


def test_an_interval_that_can_be_checked_on_paper():
    found = over_seeds([1, 2, 3, 4, 5])
    assert (found.mean, found.sd, found.low, found.high) == pytest.approx((3, 1.5811, 3 - 1.9632, 3 + 1.9632), abs=1e-4)
    assert over_seeds([7]).low is None
    assert (over_seeds([0.1] * 3).low, over_seeds([0.1] * 3).sd) == (0.1, 0)
    with pytest.raises(ValueError, match="finite"):
        over_seeds([1, np.nan])


@pytest.mark.parametrize("interval", [lambda v: over_seeds(v[:3]), lambda v: over_classes(v, np.ones(16), 300)])
def test_intervals_cover(interval):
    found = [interval(values) for values in np.random.default_rng(0).normal(size=(2000, 16))]
    assert 0.93 <= np.mean([i.low < 0 < i.high for i in found]) <= 0.97


def test_critical_values_match_the_printed_tables():
    assert largest_t.critical(0.05, 5, 20, True) * 2**0.5 == pytest.approx(4.232, abs=0.002)  # studentized range
    assert largest_t.critical(0.05, 5, 20, False) == pytest.approx(2.65, abs=0.006)  # Dunnett, two-sided, 4 treatments
    assert largest_t.tail(4.0, 100, 99, True) == pytest.approx(
        stats.studentized_range.sf(4 * 2**0.5, 100, 99), rel=1e-3
    )


def test_two_cells_get_the_paired_t_test():
    scores = next(sweeps(1, 6, np.ones(2)))
    (found,), expected = compare(scores, 1, chosen=True), stats.ttest_rel(*scores)
    assert (found.p_adjusted, found.low, found.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


@pytest.mark.parametrize("seeds", [3, 8])
@pytest.mark.parametrize("noise", NOISES)
def test_identical_cells_are_rarely_told_apart(noise, seeds):
    claims = [
        [
            any(found.resolved for found in family)
            for family in (against_best(scores), compare(scores, 14, chosen=False))
        ]
        for scores in sweeps(500, seeds, NOISES[noise])
    ]
    assert (np.mean(claims, axis=0) <= 0.06).all()


def test_conditions_share_the_five_percent():
    groups = [
        any(d.resolved for d in compare(s, int(s.mean(1).argmax()), True, 3)) for s in sweeps(3000, 5, np.ones(5))
    ]
    assert np.reshape(groups, (-1, 3)).any(1).mean() <= 0.06


def test_a_true_difference_is_found_under_shared_seed_noise():
    found = [compare(scores, 0, chosen=True) for scores in sweeps(1000, 8, np.full(5, 0.1), [0.25, 0, 0, 0, 0])]
    assert np.mean([all(d.resolved for d in family) for family in found]) >= 0.8
    assert np.mean([all(d.low < -0.25 < d.high for d in family) for family in found]) >= 0.95


def test_a_diverging_cell_does_not_hide_a_clear_difference():
    found = [against_best(scores) for scores in sweeps(100, 5, np.array([0.1, 0.1, 20]), [3, 0, -100])]
    assert all(family[0].resolved for family in found)


def test_the_interval_and_the_p_value_agree():
    found = [d for scores in sweeps(300, 4, NOISES["spread"][:6], np.linspace(0, 3, 6)) for d in against_best(scores)]
    assert all(d.resolved == (d.p_adjusted < 0.05) == (d.low > 0 or d.high < 0) for d in found)
    assert 0.1 < np.mean([d.resolved for d in found]) < 0.9


def test_the_detectable_difference_and_the_seeds_needed_hold():
    """For a difference of unit spread, the noncentral t gives 80% power at 0.996 with 10 pairs, and at 0.5 with 34."""
    gaps = stats.zscore(np.arange(10), ddof=1) + 0.5
    (found,) = compare(np.array([gaps, np.zeros(10)]), 1, chosen=True)
    assert (found.detectable, found.seeds_needed) == (pytest.approx(0.996, abs=0.01), 40)


def test_degenerate_scores_give_no_nan():
    def summary(rows):
        return [
            (d.diff, d.low, d.high, d.p_adjusted, d.resolved) for d in compare(np.array(rows, float), 0, chosen=True)
        ]

    assert summary([[1, 1], [1, 1], [0, 0]]) == [(0, None, None, 1, False), (-1, None, None, 1, False)]
    assert summary([[0.3, 0.3], [0.1 + 0.2] * 2]) == [(0, None, None, 1, False)]
    assert summary([[5], [1]]) == [(-4, None, None, 1, False)]
    assert summary([[5, np.nan], [np.nan, 1]]) == [(-4, None, None, 1, False)]
    assert summary([[5, 6, 100], [1, 2, np.nan]])[0][0] == -4


def test_variance_shares_of_a_table_built_from_known_parts():
    a, b, seed = np.array([1, 1, -1, -1]), np.array([1, -1, 1, -1]), np.array([1, -1])
    scores = (3 * a + 2 * b + a * b)[:, None] + seed + np.outer(a, seed)
    shares = effects.variance_shares(scores.astype(float), {"a": a, "b": b})
    assert shares == pytest.approx(
        {"a": 9 / 16, "b": 4 / 16, "a × b": 1 / 16, effects.SHARED_NOISE: 1 / 16, effects.OWN_NOISE: 1 / 16}
    )
    assert effects.variance_shares(np.full((4, 2), 0.1), {"a": a}) == {}
