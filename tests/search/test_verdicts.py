"""Verdicts, `seeds=auto` and the check for tuning luck, on sweeps whose true means are known."""

import numpy as np
import pytest
from scipy import stats

from sweeper.plan.space import SEARCH_SEED
from sweeper.report import findings, tables
from sweeper.search.memory import InMemoryLedger

SEARCH = {"budget": 2, "sampler": "random", "space": {"x": {"low": 0.0, "high": 1.0, "natural": True}}}


def noise(params, trial, sd=0.01):
    """Return normal noise that depends on the seed, the cell and the tuned value."""
    return np.random.default_rng([trial.seed, params["cell"], int(params.get("x", 0) * 1e9)]).normal(0, sd)


def with_means(*means, sd=0.01):
    """Return an objective whose cells have these true means."""
    return lambda params, trial: {"score": means[params["cell"]] + noise(params, trial, sd)}


def tunable(*best_means):
    """Return an objective whose cells have these means at the best value of x, which is 0."""
    return lambda params, trial: {"score": best_means[params["cell"]] - params["x"] + noise(params, trial, 0.001)}


def cells(count):
    """Return a grid of `count` cells."""
    return {"cell": list(range(count))}


def verdicts(summary):
    """Return the verdict on each compared pair of cell indices."""
    return {(comparison.a.index, comparison.b.index): comparison.verdict for comparison in summary.comparisons}


def report_text(summary):
    """Return the findings and the table's caption."""
    return " ".join([*findings.findings(summary), tables.build(summary).caption])


def test_seeds_go_to_the_cells_that_still_matter(sweep):
    summary = sweep(with_means(0.9, 0.88, 0.2), "seeds=auto", "seeds.margin=0.001", grid=cells(3))
    seeds_of_best, seeds_of_near, seeds_of_far = (len(cell.finals) for cell in summary.cells)
    assert seeds_of_far == 4
    assert seeds_of_near == seeds_of_best > 4
    assert verdicts(summary) == {(1, 0): "worse", (2, 0): "worse"}
    assert summary.complete
    assert [cell.mark for cell in summary.cells] == ["best", "", ""]
    assert summary.planned == seeds_of_best + seeds_of_near + seeds_of_far


def test_lower_may_be_better(sweep):
    summary = sweep(with_means(0.9, 0.2), "seeds=auto", "metric.mode=min", grid=cells(2))
    (comparison,) = summary.as_json()["comparisons"]
    assert comparison["a"] == {"cell": 0}
    assert comparison["verdict"] == "worse"
    assert comparison["resolved"]
    assert comparison["diff"] == pytest.approx(0.7, abs=0.03)
    assert comparison["low"] < comparison["diff"] < comparison["high"]


def test_equal_cells_end_within_the_margin_which_is_stated(sweep):
    summary = sweep(with_means(5, 5, sd=0.02), "seeds=auto", grid=cells(2))
    (comparison,) = summary.comparisons
    assert comparison.verdict == "equivalent"
    assert not comparison.difference.resolved
    assert summary.groups[0].margin == 0.05
    assert -0.05 < comparison.difference.low <= 0 <= comparison.difference.high
    assert "differences under 0.050 count as none" in report_text(summary)


def test_seeds_max_ends_the_sweep_and_each_interim_analysis_spends_its_share(sweep):
    summary = sweep(with_means(0.5, 0.5), "seeds.max=8", "seeds.margin=0", grid=cells(2))
    (comparison,) = summary.comparisons
    scores = summary.verdicts.scores("score")
    gaps = scores[comparison.a.index] - scores[comparison.b.index]
    last_alpha = 0.05 * (8 - 6) / 8
    expected = stats.ttest_1samp(gaps, 0).confidence_interval(1 - last_alpha)
    assert comparison.verdict == "open"
    assert summary.complete
    assert (comparison.difference.low, comparison.difference.high) == pytest.approx(expected)
    assert "Not settled within seeds.max=8" in report_text(summary)


def test_against_a_baseline(sweep):
    summary = sweep(with_means(0.5, 0.9, 0.1, 0.5), "seeds=auto", "seeds.margin=0.03", "baseline=0", grid=cells(4))
    assert verdicts(summary) == {(1, 0): "better", (2, 0): "worse", (3, 0): "equivalent"}


def test_adding_seeds_resumes_and_timing_changes_nothing(sweep):
    train = with_means(0.9, 0.89, 0.88, 0.8)
    settings = {"seeds": "auto", "grid": cells(4)}
    whole = sweep(train, **settings)
    assert whole.complete
    ledger = InMemoryLedger()
    interrupted = sweep(train, ledger=ledger, at_most=19, workers=3, **settings)
    assert not interrupted.complete
    resumed = sweep(train, ledger=ledger, workers=5, **settings)
    assert resumed.history == whole.history
    assert resumed.counts.reused == 19


def test_a_cell_that_only_fails_gets_no_more_seeds_and_one_that_sometimes_does_beats_none(sweep):
    def train(params, trial):
        if params["cell"] == 2 or (params["cell"] == 3 and trial.seed == 1):
            return {"score": np.nan}
        return with_means(0.5, 0.1, 0, 0.9)(params, trial)

    summary = sweep(train, "seeds=auto", grid=cells(4))
    assert [cell.mark for cell in summary.cells[:2]] == ["best", ""]
    assert summary.cells[2].failed == 4
    assert not summary.complete


@pytest.mark.parametrize("seeds", [3, "auto"])
def test_an_objective_that_ignores_its_seed_gets_no_claim(sweep, seeds):
    summary = sweep(with_means(0.9, 0.2, sd=0), seeds=seeds, grid=cells(2))
    (comparison,) = summary.as_json()["comparisons"]
    assert comparison["diff"] == pytest.approx(-0.7)
    assert comparison["low"] is None
    assert not comparison["resolved"]
    assert "ignores its seed" in report_text(summary)
    assert len(summary.cells[0].finals) <= 4


def test_ties_have_a_floor_in_tests_and_intervals(sweep):
    correct_of_20 = [[19, 19, 19], [18, 18, 18], [18, 17, 18]]

    def train(params, trial):
        return {"score": correct_of_20[params["cell"]][trial.seed] / 20}

    summary = sweep(train, seeds=3, grid=cells(3))
    assert set(verdicts(summary).values()) == {"open"}
    assert summary.cells[0].metrics["score"].high == pytest.approx(0.95 + 4.3027 * 0.05 / 18**0.5, abs=1e-4)


@pytest.mark.parametrize("seeds", [5, "auto"])
def test_luck_of_the_tuning_is_told_from_a_real_lead(sweep, seeds):
    summary = sweep(tunable(9, 9, 0), seeds=seeds, params={"x": 1.0}, grid=cells(3), search=SEARCH)
    top = summary.groups[0].top
    unlucky_equal = 1 - top.index
    assert verdicts(summary) == {(unlucky_equal, top.index): "tuning", (2, top.index): "worse"}
    assert [comparison.difference.resolved for comparison in summary.comparisons] == [False, True]
    assert [cell.mark for cell in summary.cells if cell is not top] == ["tied", ""]
    worst = summary.cells[2]
    assert worst.metrics["score"].mean == pytest.approx(-worst.chosen["x"], abs=0.003)
    assert "may be luck of the tuning" in report_text(summary)
    assert summary.complete
    assert summary.planned == len(summary.history)


def test_a_lead_is_tested_on_three_independent_searches(sweep):
    """Seed noise is negligible, so the interval is Welch's on the three winners of each cell."""
    summary = sweep(tunable(9, 0), params={"x": 1.0}, grid=cells(2), search=SEARCH, seeds=4)
    trials = summary.recorded.trials
    searches = [row for row in trials if row.slot.role == "search"]
    assert len({(row.slot.cell, row.slot.repeat, row.seed) for row in searches}) == 2 * 3
    assert len({row.seed for row in searches}) == 3
    assert len({row.values["x"] for row in searches if row.slot.repeat}) == 2 * 2 * 2

    def winners(cell):
        rows = [row for row in trials if row.slot.cell == cell and row.slot.role != "search"]
        return [np.mean([row.metrics["score"] for row in rows if row.slot.repeat == repeat]) for repeat in range(3)]

    (comparison,) = summary.comparisons
    expected = stats.ttest_ind(winners(1), winners(0), equal_var=False).confidence_interval()
    assert (comparison.difference.low, comparison.difference.high) == pytest.approx(expected, abs=1e-3)
    assert comparison.fields()["searches"] == 3
    assert len(trials) == summary.manifest.trainings[1] == 2 * 3 * (2 + 4)


def test_equivalence_must_hold_over_repeats_too(sweep):
    """The configured value is the best, which the first searches try and the repeats do not."""
    settings = {"params": {"x": 0.0}, "grid": cells(2), "search": SEARCH, "seeds.margin": 0.01}
    assert list(verdicts(sweep(tunable(2, 2), "search.check=false", **settings)).values()) == ["equivalent"]
    assert list(verdicts(sweep(tunable(2, 2), **settings)).values()) == ["open"]
    assert list(verdicts(sweep(with_means(2, 2, sd=0.001), **settings)).values()) == ["equivalent"]


def test_cells_that_seeds_do_not_tell_apart_are_searched_once(sweep):
    summary = sweep(with_means(1, 1), grid=cells(2), search=SEARCH)
    assert list(verdicts(summary).values()) == ["open"]
    assert len(summary.history) == summary.manifest.trainings[0] == 2 * (2 + 5)


def test_without_the_check_only_the_settings_are_said_to_differ(sweep):
    summary = sweep(tunable(2, 2), "search.check=false", params={"x": 1.0}, grid=cells(2), search=SEARCH)
    assert list(verdicts(summary).values()) == ["worse"]
    assert "these settings differ" in report_text(summary)


def test_no_lead_is_claimed_before_its_repeats_have_ended_and_they_resume(sweep):
    settings = {"grid": cells(2), "search": SEARCH}
    ledger = InMemoryLedger()
    cut = sweep(tunable(9, 0), at_most=30, workers=3, ledger=ledger, **settings)
    assert verdicts(cut) == {(1, 0): "open"}
    assert not cut.complete
    resumed = sweep(tunable(9, 0), workers=5, ledger=ledger, **settings)
    assert resumed.counts.reused == 30
    assert resumed.history == sweep(tunable(9, 0), **settings).history


def test_a_repeat_that_finds_nothing_does_not_hold_up_the_sweep(sweep):
    def train(params, trial):
        is_repeat = trial.role == "search" and trial.seed > SEARCH_SEED
        return {"score": np.nan} if is_repeat and params["cell"] else tunable(9, 0)(params, trial)

    summary = sweep(train, grid=cells(2), search=SEARCH)
    assert verdicts(summary) == {(1, 0): "tuning"}
    assert summary.complete


def test_a_shared_search_is_not_repeated_but_one_that_meets_an_untuned_cell_is(sweep):
    shared = sweep(tunable(9, 0), grid=cells(2), search=SEARCH | {"scope": "shared"})
    only_first_cell = SEARCH | {"space": {"x": {"low": 0.0, "high": 0.5, "when": {"cell": 0}}}}
    untuned = sweep(tunable(9, 2), params={"x": 1.0}, grid=cells(2), search=only_first_cell)
    for summary, repeated in ((shared, set()), (untuned, {0})):
        assert verdicts(summary) == {(1, 0): "worse"}
        assert {row.slot.cell for row in summary.recorded.trials if row.slot.repeat} == repeated


@pytest.mark.parametrize(
    ("dimension", "best_of_loser", "verdict", "wider"),
    [
        ({"low": 2.0, "high": 3.0}, 4.0, "tuning", "x=interval(2,4)"),
        ({"low": 0.1, "high": 1.0, "log": True}, 0.01, "tuning", "x=tag(log,interval(0.01,1))"),
        ({"low": 0.0, "high": 1.0}, -1.0, "worse", None),
        ({"low": 2.0, "high": 3.0, "natural": True}, 4.0, "worse", None),
        ({"low": 2.0, "high": 3.0}, 2.4, "worse", None),
    ],
)
def test_a_loser_whose_best_value_is_at_an_edge_may_only_need_a_wider_range(
    sweep, dimension, best_of_loser, verdict, wider
):
    def train(params, trial):
        best = best_of_loser if params["cell"] else dimension["high"] * 0.8
        return {"score": -2 * params["cell"] - abs(params["x"] - best) + noise(params, trial, 0.001)}

    summary = sweep(train, grid=cells(2), search={"space": {"x": dimension}})
    assert verdicts(summary) == {(1, 0): verdict}
    assert summary.groups[0].effects[0].claim.outcome == verdict.replace("worse", "better")
    if wider:
        assert wider in report_text(summary)


@pytest.mark.parametrize("search", [{}, SEARCH])
def test_an_axis_that_changes_nothing_is_no_finding(sweep, search):
    def train(params, trial):
        return {"score": 0.5 + np.random.default_rng([trial.seed, int(1e9 * params["x"])]).normal(0, 0.0001)}

    summary = sweep(train, "seeds=auto", params={"x": 0.5}, grid=cells(2), search=search)
    assert list(verdicts(summary).values()) == ["open"]
    assert summary.groups[0].effects[0].claim.outcome == "open"
    assert "identical" in report_text(summary)


def test_unsettled_cells_are_named_with_their_conditions(sweep):
    settings = {"grid": cells(2) | {"size": [1, 2]}, "conditions": ["size"], "baseline": {"cell": 0}}
    summary = sweep(with_means(0.5, 0.5), "seeds.max=4", "seeds.margin=0", **settings)
    assert "Not settled within seeds.max=4: cell 1, size 1; cell 1, size 2." in report_text(summary)
