"""What the report says about how well the cells were tuned."""

import pytest

from tests.conftest import write

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

SEARCH = ("objective=o.py:train", "kind=a,b", "x=interval(0,1)", "search.trials=2", "search.check=false")
FAILS_ON_SOME_SEEDS = """
def train(params, trial):
    score = 0.7
    if trial.role == "final":
        score += 0.001 * trial.seed
        if params["kind"] == "b" and trial.seed in {failing}:
            score = 0.4
    return {{"score": score, "loss": -score}}
"""


@pytest.mark.parametrize(("metric", "sign"), [("score", ""), ("loss", "-")])
def test_a_winner_that_fails_on_fresh_seeds_is_named(launch, metric, sign):
    write("o.py", FAILS_ON_SOME_SEEDS.format(failing=(1, 4)))
    answer = launch(*SEARCH, f"metric={metric}", "seeds=6")
    finding = f"far worse than in the search: b ({sign}0.7000 in the search, about {sign}0.4000 on 2 of 6 seeds)."
    assert finding in answer.text
    assert finding in (answer.dir / "report.html").read_text()


@pytest.mark.parametrize(("failing", "seeds"), [((), 6), ((1,), 1)])
def test_no_winner_is_called_unstable_for_seed_noise_or_from_one_seed(launch, failing, seeds):
    write("o.py", FAILS_ON_SOME_SEEDS.format(failing=failing))
    assert "far worse" not in launch(*SEARCH, "metric=score", f"seeds={seeds}").text


@pytest.mark.parametrize(
    ("late_gain", "improving", "ranking"),
    [
        (0.0, False, "held over the last half"),
        (0.3, True, "changed over the last half of the tuning budget: b overtook a."),
    ],
)
def test_a_late_gain_is_reported(launch, late_gain, improving, ranking):
    write(
        "o.py",
        f"""
        def train(params, trial):
            if params["kind"] == "a":
                return {{"score": 0.6}}
            is_configured_value = params["x"] == 0
            return {{"score": 0.5 if is_configured_value else 0.5 + {late_gain}}}
        """,
    )
    write("starts.yaml", "params: {x: 0.0, kind: a}\n")
    text = launch("ablation=starts.yaml", *SEARCH, "metric=score", "seeds=2").text
    assert ("still improving in the last quarter of its budget: b" in text) == improving
    assert f"The lead on score {ranking}" in text


def test_a_comparison_on_the_score_that_was_tuned_on_points_to_the_test_score(launch):
    write("o.py", 'train = lambda params, trial: {"val_acc": params["x"], "test_loss": 1, "test_acc": trial.seed}')
    assert "add metric.compare=test_acc." in launch(*SEARCH, "metric=val_acc", "seeds=2").text
    assert "held-out" not in launch(*SEARCH, "metric=val_acc", "metric.compare=test_acc", "seeds=2").text
