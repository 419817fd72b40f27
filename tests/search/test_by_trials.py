"""The search of `search.trials`: suggestions, pruning, and what a later launch reuses."""

import copy
import math
import random

import optuna
import pytest

import sweeper
from sweeper.direction import Direction
from sweeper.records import Point
from sweeper.search.pruning import Observation, Pruner
from tests.conftest import calls, write

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

LR = "lr=tag(log,interval(1e-5,1))"


def history(answer):
    """Return a launch's trials without their running times."""
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


def test_each_cell_finds_its_own_optimum(toy, launch):
    answer = launch(toy, LR, "search.trials=30")
    assert [math.log10(cell["params"]["lr"]) for cell in answer.json["cells"]] == pytest.approx([-1, -3], abs=0.2)
    assert answer.json["trials"]["pruned"] > 10
    trials = history(answer)
    search = trials[trials.role == "search"]
    final = trials[trials.role == "final"]
    assert search[search.number == 0].lr.tolist() == [0.5, 0.5]
    assert set(search.seed).isdisjoint(final.seed)
    studies = optuna.get_all_study_summaries("sqlite:///sweeps/optuna.db")
    assert [study.n_trials for study in studies] == [30, 30]
    chosen_rates = {cell["params"]["lr"] for cell in answer.json["cells"]}
    assert {study.best_trial.params["lr"] for study in studies} == chosen_rates


def test_minimising(toy, launch):
    answer = launch(toy, LR, "depth=1", "metric.mode=min", "search.sampler=random")
    assert answer.json["cells"][0]["params"]["lr"] < 1e-4


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_ten_trials_extended_equal_twenty(toy, launch, pruner):
    words = (toy, LR, "depth=2", f"search.pruner={pruner}")
    launch(*words, "search.trials=10")
    extended = launch(*words, "search.trials=20")
    whole = launch(*words, "search.trials=20", "out=other")
    assert history(extended).equals(history(whole))
    assert extended.json["trials"]["ran"] in (10, 12)  # A new winner needs its two seeds.
    assert whole.json["trials"]["pruned"]


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_the_order_in_which_trials_end_changes_nothing(sweep, pruner):
    def train(params, trial):
        noise = random.Random(f"{trial.seed} {sorted(params.items())}").gauss(0, 0.01)
        score = params["depth"] - (math.log10(params["lr"]) + params["depth"]) ** 2 + noise
        for step in range(5):
            trial.report(step, {"score": score - 1 / (1 + step)})
        return {"score": score}

    def trials_with(workers):
        words = (LR, "seeds=2", "search.trials=16", f"search.pruner={pruner}")
        return sweep(train, *words, params={"lr": 0.5}, grid={"depth": [1, 3]}, workers=workers).history

    assert trials_with(workers=1) == trials_with(workers=3) == trials_with(workers=100)


def test_each_attempt_at_a_trial_is_pruned_alike():
    """An attempt gets a shallow copy of the trial's pruner, and must leave nothing in it for the next."""
    good_trial = Observation("complete", 1.0, {0: 1.0})
    pruner = Pruner("study", "median", "score", Direction.MAX, trial_number=1, history=[good_trial])
    for _ in range(2):
        assert copy.copy(pruner).prunes(Point(0, {"score": 0.0}, 0.0))


def test_results_in_the_ledger_do_not_change_a_pruned_search(toy, launch):
    words = (toy, "lr=tag(search,choice(1,0.1,0.01,0.001))", "depth=2", "search.trials=12")
    launch(*words, "search.pruner=none")
    assert history(launch(*words)).equals(history(launch(*words, "out=other")))


def test_a_repeated_suggestion_is_answered_from_the_ledger(toy, launch):
    answer = launch(toy, "lr=tag(search,choice(0.1,0.01))", "depth=1", "search.trials=10")
    assert answer.counts == (4, 8)
    assert len(calls()) == 4


def test_a_shared_search_gives_every_cell_the_same_values(toy, launch):
    answer = launch(toy, LR, "search.scope=shared", "search.trials=6", "baseline=3")
    assert answer.counts == (6 + 4, 0)
    assert len({cell["params"]["lr"] for cell in answer.json["cells"]}) == 1
    assert all("'depth': 3" in call for call in calls() if call.startswith("search"))
    by_condition = launch(toy, LR, "search.scope=shared", "search.trials=6", "conditions=[depth]", "out=other")
    assert by_condition.counts == (12 + 4, 0)


def test_nan_keeps_its_slot_and_an_exception_is_tried_again(launch):
    write(
        "flaky.py",
        """
        import os
        def train(params, trial):
            if params["x"] == "raises" and not os.path.exists("mended"):
                raise RuntimeError("broken")
            return {"score": {"nan": float("nan"), "inf": float("inf"), "raises": 2, "fine": 1}[params["x"]]}
        """,
    )
    words = (
        "objective=flaky.py:train",
        "metric=score",
        "x=tag(search,choice('nan','inf',raises,fine))",
        "search.trials=12",
        "seeds=1",
    )
    first = launch(*words)
    assert first.json["cells"][0]["params"] == {"x": "fine"}
    write("mended", "")
    second = launch(*words)
    assert second.json["cells"][0]["params"] == {"x": "raises"}
    assert second.json["trials"]["ran"] == 2  # These are the search trial that raised and the new winner's seed.
    assert history(first).x.tolist()[:12] == history(second).x.tolist()[:12]
    assert set(history(second).query("state == 'failed'").x) == {"nan", "inf"}


def test_a_configured_value_outside_the_range_is_not_tried(toy, launch):
    answer = launch(toy, "depth=0", "lr=interval(0.001,0.01)", "search.trials=2")
    assert answer.json["cells"][0]["params"]["lr"] <= 0.01


@pytest.fixture
def three_learners():
    """Write a search over a fast, a slow and a poor learner, whose steps are hundreds apart as a `Trainer`'s are."""
    write(
        "starters.py",
        """
        CURVES = {"fast": [5, 6, 7, 7, 7], "slow": [1, 2, 8, 9, 9], "poor": [1, 1, 1, 1, 1]}
        def train(params, trial):
            for number, score in enumerate(CURVES[params["x"]], 1):
                trial.report(500 * number, {"score": score})
            return {"score": score}
        """,
    )
    write(
        "starters.yaml",
        """
        objective: starters.py:train
        metric: score
        seeds: 1
        params: {x: fast}
        search: {trials: 12, width: 1, sampler: random, space: {x: {choices: [fast, slow, poor]}}}
        """,
    )
    return "ablation=starters.yaml"


def test_a_warm_up_lets_a_slow_starter_win(three_learners, launch):
    """All launches share one workspace, so the test fails if one warm-up reuses another's pruning decisions."""
    for warmup, winner, reports in [
        (0, "fast", {("fast", 5), ("slow", 1), ("poor", 1)}),
        (1, "fast", {("fast", 5), ("slow", 2), ("poor", 2)}),
        (2, "slow", {("fast", 5), ("slow", 5), ("poor", 3)}),
    ]:
        answer = launch(three_learners, f"search.warmup={warmup}")
        assert answer.json["cells"][0]["params"] == {"x": winner}
        search = history(answer).query("role == 'search'").drop_duplicates("x")
        assert set(zip(search.x, search.steps_reported, strict=True)) == reports


def test_a_warm_up_holds_hyperband_back_too(three_learners, launch):
    def fewest_reports(warmup):
        trials = history(
            launch(three_learners, "search.pruner=hyperband", "search.trials=40", f"search.warmup={warmup}")
        )
        return trials.query("state == 'pruned'").steps_reported.min()

    assert fewest_reports(warmup=0) == 1
    assert fewest_reports(warmup=2) == 3


def test_a_warm_up_changes_nothing_without_a_pruner(three_learners, launch):
    assert (
        launch(three_learners, "search.pruner=none").dir
        == launch(three_learners, "search.pruner=none", "search.warmup=2").dir
    )
