"""`metric.compare` as a list, and intervals on scores that have a range."""

import csv

import pytest
from scipy import stats

import sweeper
from sweeper import Objective, Score
from tests.conftest import write

QUIET = {"runner": "inline", "mlflow": {"enabled": False}}
ACC = {1: [0.61, 0.60, 0.63, 0.58], 2: [0.80, 0.83, 0.79, 0.82]}
LOSS = {1: [0.30, 0.33, 0.29, 0.35], 2: [0.52, 0.50, 0.56, 0.51]}


@pytest.fixture
def two_scores(here):
    write(
        "f.py",
        f"def train(p, t):\n    return {{'val_loss': 1, 'acc': {ACC}[p['x']][t.seed], 'loss': {LOSS}[p['x']][t.seed]}}",
    )
    return "objective=f.py:train", "x=1,2", "seeds=4", "metric=val_loss"


def test_each_score_is_compared_in_its_own_direction_and_they_share_the_five_percent(two_scores, launch):
    answer = launch(*two_scores, "metric.compare=[acc,loss]")
    found = [(c["metric"], c["b"], c["p_adjusted"]) for c in answer.json["comparisons"]]
    p_acc, p_loss = (2 * stats.ttest_rel(*values.values()).pvalue for values in (ACC, LOSS))
    assert found == [("acc", {"x": 2}, pytest.approx(p_acc)), ("loss", {"x": 1}, pytest.approx(p_loss))]
    assert "x=2 has the highest mean acc" in answer.text
    assert "x=1 has the lowest mean loss" in answer.text
    results = sweeper.load(answer.dir)
    assert (results.cells["mark"].tolist(), results.comparisons["metric"].tolist()) == (["", "best"], ["acc", "loss"])
    assert (answer.dir / "table.md").read_text().startswith("| x | acc | loss |")
    assert "<h3>loss</h3>" in (answer.dir / "report.html").read_text()
    assert launch(f"ablation={answer.dir / 'spec.yaml'}").dir == answer.dir
    assert launch(*two_scores, "metric.compare=acc,loss").dir == answer.dir
    assert launch(*two_scores, "metric.compare=[acc]").dir == launch(*two_scores, "metric.compare=acc").dir
    assert "returned no los" in launch(*two_scores, "metric.compare=[acc,los]", expect=1).text


def test_no_interval_leaves_its_scores_range():
    def train(params, trial):
        trial.attach("classes", {"acc": {"a": (1.0, 1), "b": (0.9, 1)}})
        acc = [[1.0, 0.8], [0.0, 0.3]][params["x"]][trial.seed]
        return {"acc": acc, "spread": [0.1, 0.9][trial.seed], "free": [0.1, 0.9][trial.seed]}

    objective = Objective(train, metric="acc", scores={"acc": Score(percent=True), "spread": Score("none", least=0)})
    results = sweeper.run(objective, grid={"x": [0, 1]}, seeds=2, **QUIET)
    half = stats.t.ppf(0.975, 1) * 0.4
    with (results.dir / "results.csv").open() as file:
        row = {
            name: float(value) for name, value in next(csv.DictReader(file)).items() if name.endswith(("low", "high"))
        }
    expected = {"acc_low": 0, "acc_high": 1, "spread_low": 0, "spread_high": 0.5 + half, "free_low": 0.5 - half}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert (row["acc_classes_high"], results.comparisons.low[0], results.comparisons.high[0]) == (1, -1, 1)
    table = (results.dir / "table.md").read_text()
    assert "**90.00 (0.00 to 100.00)** | 0.5000 (0.0000 to 5.5825) | 0.5000 ± 5.0825" in table
    assert "cut at the end of the score's range" in table
