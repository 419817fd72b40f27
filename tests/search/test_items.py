"""Intervals and verdicts that cover the test items."""

import csv
import re

import numpy as np
import pytest
from scipy import stats

from sweeper.execution.running import RunningTrial
from sweeper.planning import plan_sweep
from sweeper.records import Slot
from sweeper.stats import items
from sweeper.stats.standard_error import StandardError
from tests.conftest import write

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


def write_objective(scores, seed_noise=0.0, group_size=None, scale=1):
    """Write an objective whose system `a` or `b` has these scores on the items, and return its arguments."""
    write(
        "o.py",
        f"""
        import random
        SCORES = {scores!r}

        def train(params, trial):
            rng = random.Random(f"{{params}} {{trial.seed}}")
            own = SCORES[params["system"]]
            scores = [(f"q{{i}}", score + rng.gauss(0, {seed_noise})) for i, score in enumerate(own)]
            rng.shuffle(scores)
            groups = {group_size} and {{item: int(item[1:]) // {group_size or 1} for item, _ in scores}}
            trial.items("acc", dict(scores), groups=groups)
            return {{"acc": {scale} * sum(score for _, score in scores) / len(scores)}}
        """,
    )
    return "objective=o.py:train", "metric=acc", "system=a,b", "baseline=b"


def two_systems(count, lead):
    rng = np.random.default_rng(count)
    return {"a": (rng.random(count) < 0.6 + lead).tolist(), "b": (rng.random(count) < 0.6).tolist()}


@pytest.mark.parametrize(("seeds", "scale"), [(1, 1), (3, 1), (1, 100)])
def test_deterministic_systems_get_the_paired_t_test_over_items(launch, seeds, scale):
    scores = two_systems(200, lead=0.2)
    answer = launch(*write_objective(scores, scale=scale), f"seeds={seeds}")
    a, b = (scale * np.array(scores[name], dtype=float) for name in "ab")
    expected = stats.ttest_rel(a, b)
    (comparison,) = answer.json["comparisons"]
    assert (comparison["low"], comparison["high"]) == pytest.approx(expected.confidence_interval())
    assert comparison["p_adjusted"] == pytest.approx(expected.pvalue)
    assert (comparison["verdict"], comparison["items"]) == ("better", 200)
    assert answer.json["effects"][0]["low"] == pytest.approx(comparison["low"])
    cell = answer.json["cells"][0]["metrics"]["acc"]
    assert (cell["low"], cell["high"]) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())

    with (answer.dir / "items.csv").open(newline="") as file:
        listed = [int(row["id"][1:]) for row in csv.DictReader(file)]
    assert len(listed) == 20
    assert all(a[item] != b[item] for item in listed)


def test_a_score_in_percent_at_its_best_epoch_keeps_the_width_that_the_last_epochs_items_give(launch):
    scores = two_systems(200, lead=0.02)
    write(
        "o.py",
        f"""
        def train(params, trial):
            own = {scores!r}[params["system"]]
            last = 100 * sum(own) / len(own)
            trial.report(1, {{"val_acc": 70, "acc": last + 5}})
            trial.report(2, {{"val_acc": 60, "acc": last}})
            trial.items("acc", dict(enumerate(own)))
            return {{"val_acc": 60, "acc": last}}
        """,
    )
    words = "objective=o.py:train system=a,b baseline=b seeds=1 metric=val_acc metric.compare=[acc] metric.epoch=best"
    (comparison,) = launch(*words.split()).json["comparisons"]
    a, b = (100 * np.array(scores[name], dtype=float) for name in "ab")
    assert (comparison["low"], comparison["high"]) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


def test_items_of_one_group_count_as_one(launch):
    scores = two_systems(60, lead=0.2)
    (comparison,) = launch(*write_objective(scores, group_size=5), "seeds=1").json["comparisons"]
    a, b = (np.array(scores[name], dtype=float).reshape(12, 5).mean(axis=1) for name in "ab")
    assert (comparison["low"], comparison["high"]) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


def test_many_seeds_on_few_items_prove_nothing(launch):
    scores = {"a": [1] * 13 + [0] * 7, "b": [0] * 3 + [1] * 11 + [0] * 6}
    answer = launch(*write_objective(scores, seed_noise=0.01), "seeds=30")
    assert [one["verdict"] for one in answer.json["comparisons"] + answer.json["effects"]] == ["open", "open"]
    assert "More test items would do more than more seeds to settle: a against b." in answer.text


def test_noisy_seeds_on_many_items_need_more_seeds(launch):
    answer = launch(*write_objective({"a": [0.5] * 300, "b": [0.5] * 300}, seed_noise=0.3), "seeds=4")
    assert "More seeds would do more than more test items" in answer.text


def test_seeds_and_items_give_the_variance_of_a_crossed_random_effects_model():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5, 1)) + rng.normal(size=30) + rng.normal(size=(5, 30))
    residual = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    mean_squares = 30 * scores.mean(axis=1).var(ddof=1) + 5 * scores.mean(axis=0).var(ddof=1)
    expected = (mean_squares - (residual**2).sum() / (4 * 29)) / 150
    residuals = np.array([items.group_residuals(row, np.arange(30), 30) for row in scores])
    assert items.with_items(StandardError.of_mean(scores.mean(axis=1)), residuals, 30).size ** 2 == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("scores", "groups", "message"),
    [
        ([1, 0], None, "must map each id to a number"),
        ({"q": "right"}, None, "must map each id to a number"),
        ({}, None, "one or more items"),
        ({"q": float("nan")}, None, "finite score"),
        ({"q": 1, "r": 0}, {"q": 1}, "the item 'r' has no group"),
    ],
)
def test_items_that_cannot_be_used_are_refused(scores, groups, message):
    spec = plan_sweep([], {}, lambda *_: None).cells[0].base.trial(Slot(0, "final", 0), 0, {})
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        RunningTrial(spec).items("acc", scores, groups)


def test_a_lead_that_comes_from_skipping_hard_items_is_withheld(launch):
    answer = launch(*write_objective({"a": [1] * 24 + [0] * 16, "b": [1] * 22 + [0] * 3}), "seeds=1")
    assert [claim["verdict"] for claim in (*answer.json["comparisons"], *answer.json["effects"])] == ["open", "open"]
    assert "scored on different items" in answer.text


def test_a_lead_that_holds_on_the_shared_items_survives_a_skipped_one(launch):
    answer = launch(*write_objective({"a": [1] * 36 + [0] * 4, "b": [1] * 15 + [0] * 24}), "seeds=1")
    assert answer.json["comparisons"][0]["verdict"] == "better"
