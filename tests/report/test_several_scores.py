"""Sweeps that compare several scores, and intervals on scores that have a range."""

import csv
import random

import pytest
from scipy import stats

import sweeper
from sweeper import Objective, Score
from sweeper.report import answers
from tests.conftest import write

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

INLINE_WITHOUT_MLFLOW = {"runner": "inline", "mlflow": {"enabled": False}}
ACC = {1: [0.61, 0.60, 0.63, 0.58], 2: [0.80, 0.83, 0.79, 0.82]}
LOSS = {1: [0.30, 0.33, 0.29, 0.35], 2: [0.52, 0.50, 0.56, 0.51]}


@pytest.fixture
def two_scores():
    """Write an objective whose higher x has the better accuracy and the worse loss, and return the arguments."""
    write(
        "f.py",
        f"""
        def train(params, trial):
            x = params["x"]
            return {{"val_loss": 1, "acc": {ACC}[x][trial.seed], "loss": {LOSS}[x][trial.seed]}}
        """,
    )
    return "objective=f.py:train", "x=1,2", "seeds=4", "metric=val_loss"


def test_each_score_is_compared_in_its_own_direction_and_they_share_the_five_percent(two_scores, launch):
    answer = launch(*two_scores, "metric.compare=[acc,loss]")
    comparisons = [(one["metric"], one["b"], one["p_adjusted"]) for one in answer.json["comparisons"]]
    p_acc = 2 * stats.ttest_rel(ACC[1], ACC[2]).pvalue
    p_loss = 2 * stats.ttest_rel(LOSS[1], LOSS[2]).pvalue
    assert comparisons == [("acc", {"x": 2}, pytest.approx(p_acc)), ("loss", {"x": 1}, pytest.approx(p_loss))]
    assert "x 2 has the best mean acc" in answer.text
    assert "x 1 has the best mean loss" in answer.text
    results = sweeper.load(answer.dir)
    assert results.cells["mark"].tolist() == ["", "best"]
    assert results.comparisons["metric"].tolist() == ["acc", "loss"]
    assert (answer.dir / "table.md").read_text().startswith("| x | acc | loss |")
    assert "<h3>loss</h3>" in (answer.dir / "report.html").read_text()
    assert launch(f"ablation={answer.dir / 'spec.yaml'}").dir == answer.dir
    assert launch(*two_scores, "metric.compare=acc,loss").dir == answer.dir
    assert launch(*two_scores, "metric.compare=[acc]").dir == launch(*two_scores, "metric.compare=acc").dir
    assert "returned no los" in launch(*two_scores, "metric.compare=[acc,los]", expect=1).text


@pytest.mark.integration
def test_no_interval_leaves_its_scores_range():
    def train(params, trial):
        trial.attach("classes", {"acc": {"a": (1.0, 1), "b": (0.9, 1)}})
        acc_by_seed = [1.0, 0.8] if params["x"] == 0 else [0.0, 0.3]
        noisy = 0.1 if trial.seed == 0 else 0.9
        return {"acc": acc_by_seed[trial.seed], "spread": noisy, "free": noisy}

    objective = Objective(train, metric="acc", scores={"acc": Score(percent=True), "spread": Score("none", least=0)})
    results = sweeper.run(objective, grid={"x": [0, 1]}, seeds=2, **INLINE_WITHOUT_MLFLOW)
    half = stats.t.ppf(0.975, 1) * 0.4
    with (results.dir / "results.csv").open() as file:
        row = next(csv.DictReader(file))
    expected = {"acc_low": 0, "acc_high": 1, "spread_low": 0, "spread_high": 0.5 + half, "free_low": 0.5 - half}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
    assert float(row["acc_classes_high"]) == 1
    assert (results.comparisons.low[0], results.comparisons.high[0]) == (-1, 1)
    table = (results.dir / "table.md").read_text()
    assert "**90.00 (0.00 to 100.00)** | 0.5000 (0.0000 to 5.5825) | 0.5000 ± 5.0825" in table
    assert "where the score's range cuts it" in table


@pytest.mark.integration
def test_class_scores_mix_no_two_scores_and_leave_out_what_is_no_number():
    def train(params, trial):
        by_class = {"a": (0.5, 2), "b": (None, 2), "c": (float("nan"), 2), "d": (0.5, "many")}
        trial.attach("classes", {"score": by_class} if trial.seed else {"loss": {"a": (100.0, 2)}})
        return {"score": trial.seed}

    results = sweeper.run(Objective(train, metric="score"), seeds=2, **INLINE_WITHOUT_MLFLOW)
    assert results.classes.score.tolist() == [0.5]


def test_the_answer_says_when_it_passes_over_a_cell_that_lost_seeds(sweep):
    def train(params, trial):
        has_diverged = params["x"] == 1 and trial.seed > 1
        return {"score": float("nan") if has_diverged else params["x"] + 0.01 * trial.seed}

    text = " ".join(answers.answer(sweep(train, grid={"x": [0, 1]}, seeds=4)))
    assert "The best mean of the cells that lost no seed is 0.015" in text


def test_the_answer_over_conditions_counts_leads_over_the_baseline(sweep):
    def train(params, trial):
        return {"score": (params["kind"] == "b") + random.Random(f"{params}{trial.seed}").gauss(0, 0.01)}

    summary = sweep(train, grid={"kind": ["a", "b"], "size": [1, 2]}, conditions=["size"], baseline="a", seeds=5)
    assert "in 2 of 2 conditions, and shown to be better than the baseline in 2." in " ".join(answers.answer(summary))
