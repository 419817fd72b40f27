"""The statistics, on cases whose answers are known from printed tables, from SciPy, or on paper."""

import numpy as np
import pytest
from scipy import stats

from sweeper.stats import largest_t, variance_shares
from sweeper.stats.comparisons import compare
from sweeper.stats.intervals import over_seeds
from tests.stats.random_scores import compare_with_best, random_sweeps


def test_an_interval_that_can_be_checked_on_paper():
    interval = over_seeds([1, 2, 3, 4, 5])
    assert (interval.mean, interval.sd) == pytest.approx((3, 1.5811), abs=1e-4)
    assert (interval.low, interval.high) == pytest.approx((3 - 1.9632, 3 + 1.9632), abs=1e-4)


def test_intervals_of_one_value_of_equal_values_and_of_nan():
    assert over_seeds([7]).low is None
    equal = over_seeds([0.1] * 3)
    assert equal.low == 0.1
    assert equal.sd == 0
    with pytest.raises(ValueError, match="finite"):
        over_seeds([1, np.nan])


def test_critical_values_match_the_printed_tables():
    studentized_range = largest_t.critical(0.05, k=5, df=20, all_pairs=True) * 2**0.5
    assert studentized_range == pytest.approx(4.232, abs=0.002)
    two_sided_dunnett = largest_t.critical(0.05, k=5, df=20, all_pairs=False)
    assert two_sided_dunnett == pytest.approx(2.65, abs=0.006)
    expected_tail = stats.studentized_range.sf(4 * 2**0.5, 100, 99)
    assert largest_t.tail(4.0, k=100, df=99, all_pairs=True) == pytest.approx(expected_tail, rel=1e-3)


def test_two_cells_get_the_paired_t_test():
    (scores,) = random_sweeps(1, seeds=6, noise=np.ones(2))
    (difference,) = compare(scores, reference=1, all_pairs=True)
    expected = stats.ttest_rel(*scores)
    assert difference.p_adjusted == pytest.approx(expected.pvalue)
    assert (difference.low, difference.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_a_diverging_cell_does_not_hide_a_clear_difference():
    for scores in random_sweeps(100, seeds=5, noise=np.array([0.1, 0.1, 20]), means=[3, 0, -100]):
        assert compare_with_best(scores)[0].resolved


def test_the_interval_and_the_p_value_agree():
    differences = []
    for scores in random_sweeps(300, seeds=4, noise=np.geomspace(0.2, 5, 15)[:6], means=np.linspace(0, 3, 6)):
        differences += compare_with_best(scores)
    for difference in differences:
        assert difference.resolved == (difference.p_adjusted < 0.05)
        assert difference.resolved == (difference.low > 0 or difference.high < 0)
    assert 0.1 < np.mean([difference.resolved for difference in differences]) < 0.9


def test_the_detectable_difference_and_the_seeds_needed_hold():
    """For a difference of unit spread, the noncentral t gives 80% power at 0.996 with 10 pairs, and at 0.5 with 34."""
    gaps = stats.zscore(np.arange(10), ddof=1) + 0.5
    (difference,) = compare(np.array([gaps, np.zeros(10)]), reference=1, all_pairs=True)
    assert difference.detectable == pytest.approx(0.996, abs=0.01)
    assert difference.seeds_needed == 40


@pytest.mark.parametrize(
    ("scores", "diffs"),
    [
        pytest.param([[1, 1], [1, 1], [0, 0]], [0, -1], id="no seed noise"),
        pytest.param([[0.3, 0.3], [0.1 + 0.2, 0.1 + 0.2]], [0], id="rounding error"),
        pytest.param([[5], [1]], [-4], id="one seed"),
        pytest.param([[5, np.nan], [np.nan, 1]], [-4], id="no common seed"),
    ],
)
def test_degenerate_scores_give_a_difference_but_no_test(scores, diffs):
    differences = compare(np.array(scores, float), reference=0, all_pairs=True)
    assert [difference.diff for difference in differences] == diffs
    for difference in differences:
        assert (difference.low, difference.high) == (None, None)
        assert difference.p_adjusted == 1
        assert not difference.resolved


def test_a_seed_that_one_cell_lacks_is_left_out():
    (difference,) = compare(np.array([[5, 6, 100], [1, 2, np.nan]]), reference=0, all_pairs=True)
    assert difference.diff == -4


def test_variance_shares_of_a_table_built_from_known_parts():
    a = np.array([1, 1, -1, -1])
    b = np.array([1, -1, 1, -1])
    seed = np.array([1, -1])
    scores = (3 * a + 2 * b + a * b)[:, None] + seed + np.outer(a, seed)
    shares = variance_shares.variance_shares(scores.astype(float), {"a": a, "b": b})
    assert shares == pytest.approx(
        {
            "a": 9 / 16,
            "b": 4 / 16,
            "a × b": 1 / 16,
            variance_shares.SHARED_NOISE: 1 / 16,
            variance_shares.OWN_NOISE: 1 / 16,
        }
    )
    assert variance_shares.variance_shares(np.full((4, 2), 0.1), {"a": a}) == {}


def test_variance_goes_only_to_terms_that_the_design_has():
    scores = np.array([[1.0, 1.2], [2.0, 2.4], [5.0, 5.1], [9.0, 9.3]])
    noise = {variance_shares.SHARED_NOISE, variance_shares.OWN_NOISE}
    one_at_a_time = variance_shares.variance_shares(scores, {"a": [0, 1, 0, 0], "b": [0, 0, 1, 0], "c": [0, 0, 0, 1]})
    assert one_at_a_time.keys() - noise == {"a", "b", "c"}
    assert sum(one_at_a_time.values()) == pytest.approx(1)
    zipped = variance_shares.variance_shares(scores, {"a": [0, 1, 2, 3], "zipped": [4, 5, 6, 7]})
    assert zipped.keys() - noise == {"a"}
