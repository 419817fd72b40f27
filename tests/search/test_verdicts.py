import numpy as np
import pytest
from scipy import stats

from sweeper.report import findings, tables
from sweeper.search.memory import InMemory


def noise(params, trial, sd=0.01):
    return np.random.default_rng([trial.seed, params["cell"], int(params.get("x", 0) * 1e9)]).normal(0, sd)


def means(*values, sd=0.01):
    return lambda params, trial: {"score": values[params["cell"]] + noise(params, trial, sd)}


def cells(count):
    return {"cell": list(range(count))}


def words(summary):
    return {(c.a.index, c.b.index): c.verdict for c in summary.comparisons}


def said(summary):
    return " ".join([*findings.findings(summary), tables.build(summary).caption])


def test_seeds_go_to_the_cells_that_still_matter(sweep):
    summary = sweep(means(0.9, 0.88, 0.2), "seeds=auto", "seeds.margin=0.001", grid=cells(3))
    best, near, far = (len(cell.finals) for cell in summary.cells)
    assert (far, near, best > 4) == (4, best, True)
    assert (words(summary), summary.complete) == ({(1, 0): "worse", (2, 0): "worse"}, True)
    assert [cell.mark for cell in summary.cells] == ["best", "", ""]
    assert summary.planned == best + near + far


def test_lower_may_be_better(sweep):
    summary = sweep(means(0.9, 0.2), "seeds=auto", "metric.mode=min", grid=cells(2))
    (found,) = summary.as_json()["comparisons"]
    assert (found["a"], found["verdict"], found["resolved"]) == ({"cell": 0}, "worse", True)
    assert found["low"] < found["diff"] == pytest.approx(0.7, abs=0.03) and found["diff"] < found["high"]


def test_equal_cells_end_within_the_margin_which_is_stated(sweep):
    summary = sweep(means(5, 5, sd=0.02), "seeds=auto", grid=cells(2))
    (found,) = summary.comparisons
    assert (found.verdict, found.difference.resolved, summary.groups[0].margin) == ("equivalent", False, 0.05)
    assert -0.05 < found.difference.low <= 0 <= found.difference.high
    assert "Differences under 0.050 count as none" in said(summary)


def test_the_limit_ends_it_and_each_look_spends_its_share(sweep):
    summary = sweep(means(0.5, 0.5), "seeds.max=8", "seeds.margin=0", grid=cells(2))
    (found,) = summary.comparisons
    gaps = np.subtract(*summary.verdicts.scores("score")[[found.a.index, found.b.index]])
    expected = stats.ttest_1samp(gaps, 0).confidence_interval(1 - 0.05 * (8 - 6) / 8)
    assert (found.verdict, summary.complete) == ("open", True)
    assert (found.difference.low, found.difference.high) == pytest.approx(expected)
    assert "Not settled within seeds.max=8" in said(summary)


def test_against_a_baseline(sweep):
    summary = sweep(means(0.5, 0.9, 0.1, 0.5), "seeds=auto", "seeds.margin=0.03", "baseline=0", grid=cells(4))
    assert words(summary) == {(1, 0): "better", (2, 0): "worse", (3, 0): "equivalent"}


def test_it_resumes_and_timing_changes_nothing(sweep):
    train, settings, ledger = means(0.9, 0.89, 0.88, 0.8), {"seeds": "auto", "grid": cells(4)}, InMemory()
    whole, cut = sweep(train, **settings), sweep(train, ledger=ledger, at_most=19, workers=3, **settings)
    assert (cut.complete, whole.complete) == (False, True)
    resumed = sweep(train, ledger=ledger, workers=5, **settings)
    assert (resumed.history, resumed.counts.reused) == (whole.history, 19)


def test_a_cell_that_only_fails_gets_no_more_seeds_and_one_that_sometimes_does_beats_none(sweep):
    def train(params, trial):
        diverges = params["cell"] == 2 or (params["cell"] == 3 and trial.seed == 1)
        return {"score": np.nan if diverges else means(0.5, 0.1, 0, 0.9)(params, trial)["score"]}

    summary = sweep(train, "seeds=auto", grid=cells(4))
    assert [cell.mark for cell in summary.cells[:2]] == ["best", ""]
    assert (summary.cells[2].failed, summary.complete) == (4, False)


@pytest.mark.parametrize("seeds", [3, "auto"])
def test_an_objective_that_ignores_its_seed_gets_no_claim(sweep, seeds):
    summary = sweep(means(0.9, 0.2, sd=0), seeds=seeds, grid=cells(2))
    (found,) = summary.as_json()["comparisons"]
    assert (found["diff"], found["low"], found["resolved"]) == (pytest.approx(-0.7), None, False)
    assert ("ignores its seed" in said(summary), len(summary.cells[0].finals) <= 4) == (True, True)


def test_ties_have_a_floor_in_tests_and_intervals(sweep):
    items = [[19, 19, 19], [18, 18, 18], [18, 17, 18]]
    summary = sweep(lambda p, t: {"score": items[p["cell"]][t.seed] / 20}, seeds=3, grid=cells(3))
    assert set(words(summary).values()) == {"open"}
    assert summary.cells[0].metrics["score"].high == pytest.approx(0.95 + 4.3027 * 0.05 / 18**0.5, abs=1e-4)


TUNED = {"trials": 2, "sampler": "random", "pruner": "none", "space": {"x": {"low": 0.0, "high": 1.0}}}


def tuned(*values):
    return lambda params, trial: {"score": values[params["cell"]] - params["x"] + noise(params, trial, 0.001)}


@pytest.mark.parametrize("seeds", [5, "auto"])
def test_luck_of_the_tuning_is_told_from_a_real_lead(sweep, seeds):
    summary = sweep(tuned(2, 2, 0), seeds=seeds, grid=cells(3), search=TUNED)
    top = summary.groups[0].top
    assert words(summary) == {(1 - top.index, top.index): "tuning", (2, top.index): "worse"}
    assert [c.difference.resolved for c in summary.comparisons] == [False, True]
    assert [cell.mark for cell in summary.cells if cell is not top] == ["tied", ""]
    checks = [row for row in summary.recorded.trials if row.slot.role == "check"]
    assert {(row.slot.lender, row.values["x"]) for row in checks} == {(top.index, top.chosen["x"])}
    assert summary.cells[2].metrics["score"].mean == pytest.approx(-summary.cells[2].chosen["x"], abs=0.003)
    assert "may be luck of the tuning" in said(summary)


def test_without_the_check_there_is_a_caution_and_before_it_no_claim(sweep):
    for off in ("search.check=false", "format=1"):
        summary = sweep(tuned(2, 2), off, grid=cells(2), search=TUNED)
        assert (list(words(summary).values()), "search.check=true tests that" in said(summary)) == (["worse"], True)
    cut = sweep(tuned(2, 0), grid=cells(2), search=TUNED, at_most=4 + 10 + 2)
    assert (words(cut), cut.complete) == ({(1, 0): "open"}, False)


def test_settings_that_the_other_cell_cannot_take(sweep):
    space = TUNED["space"] | {"y": {"low": 0.0, "high": 1.0, "when": {"cell": 0}}}
    summary = sweep(tuned(2, 0), grid=cells(2), search=TUNED | {"space": space})
    assert (words(summary), "outside that cell's space: y" in said(summary)) == ({(1, 0): "worse"}, True)


def test_a_shared_search_and_an_untuned_cell_need_no_check(sweep):
    shared = sweep(tuned(2, 0), grid=cells(2), search=TUNED | {"scope": "shared"})
    search = TUNED | {"space": {"x": {"low": 0.0, "high": 0.5, "when": {"cell": 0}}}}
    untuned = sweep(tuned(2, 2), params={"x": 1.0}, grid=cells(2), search=search)
    for summary in (shared, untuned):
        assert words(summary) == {(1, 0): "worse"}
        assert all(row.slot.role != "check" for row in summary.recorded.trials)


def test_unsettled_cells_are_named_with_their_conditions(sweep):
    settings = {"grid": cells(2) | {"size": [1, 2]}, "conditions": ["size"], "baseline": {"cell": 0}}
    summary = sweep(means(0.5, 0.5), "seeds.max=4", "seeds.margin=0", **settings)
    assert "Not settled within seeds.max=4: cell=1, size=1; cell=1, size=2." in said(summary)
