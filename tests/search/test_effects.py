"""The answer for each axis, on sweeps whose true means are known."""

import numpy as np
import pytest
from scipy import stats

from sweeper import Checked, Objective, Score
from sweeper.report import answers, findings

GRID = {"model.layers": [1, 2, 3], "model.heads": [1, 12]}


def with_mean(mean_of, sd=0.002, name="score"):
    """Return an objective whose true mean is a function of its layers and heads."""

    def train(params, trial):
        layers, heads = params["model.layers"], params["model.heads"]
        return {name: mean_of(layers, heads) + np.random.default_rng([trial.seed, layers, heads]).normal(0, sd)}

    return train


def effects(summary):
    return {effect["axis"]: effect for effect in answers.as_json(summary)["effects"]}


def test_each_axis_has_its_effect_averaged_over_the_others(sweep):
    train = with_mean(lambda layers, heads: 0.5 + 0.02 * layers + 0.1 * (heads == 12))
    summary = sweep(Objective(train, scores={"score": Score(percent=True)}), grid=GRID)
    heads, layers = effects(summary)["model.heads"], effects(summary)["model.layers"]
    assert (heads["best"], heads["worst"], heads["verdict"], heads["interaction"]) == (12, 1, "better", None)
    assert [level["mean"] for level in heads["levels"]] == pytest.approx([0.54, 0.64], abs=0.003)
    assert (layers["best"], layers["worst"], layers["trend"]) == (3, 1, "rises")

    # The two axes and their interaction share the 5%.
    by_heads = summary.verdicts.scores("score").reshape(3, 2, 5).mean(axis=0)
    expected = stats.ttest_rel(by_heads[1], by_heads[0]).confidence_interval(1 - 0.05 / 3)
    assert (heads["low"], heads["high"]) == pytest.approx(expected)
    assert answers.answer(summary)[0] == heads["text"]
    assert heads["text"] == (
        f"score is {100 * heads['diff']:.2f} points better with 12 heads than with 1 head (95% interval "
        f"{100 * expected.low:.2f} to {100 * expected.high:.2f}), averaged over layers."
    )


def test_a_lower_loss_is_better(sweep):
    found = effects(sweep(with_mean(lambda layers, heads: 1 / layers, name="loss"), grid=GRID, metric="loss"))
    layers = found["model.layers"]
    assert (layers["best"], layers["verdict"], layers["trend"]) == (3, "better", "falls")
    assert layers["low"] < -2 / 3 < layers["high"] < 0
    assert "better with 3 layers than with 1 layer (95% interval 0.6" in layers["text"]
    assert found["model.heads"]["verdict"] == "open"


def test_a_peak_is_no_trend(sweep):
    found = effects(sweep(with_mean(lambda layers, heads: {1: 0.1, 2: 0.9, 3: 0.3}[layers]), grid=GRID))
    assert (found["model.layers"]["best"], found["model.layers"]["trend"]) == (2, None)


@pytest.mark.parametrize(
    ("gain_by_layers", "is_said"), [((0.1, 0, -0.1), True), ((0, 0, 0.3), True), ((0.3, 0.32, 0.34), False)]
)
def test_an_interaction_is_named_where_it_changes_the_reading(sweep, gain_by_layers, is_said):
    summary = sweep(with_mean(lambda layers, heads: gain_by_layers[layers - 1] * (heads == 12)), grid=GRID)
    assert ("This depends on" in " ".join(answers.answer(summary))) == is_said


def test_a_grid_with_a_gap_is_averaged_over_what_all_values_share(sweep):
    train = with_mean(lambda layers, heads: layers)
    summary = sweep(train, grid=GRID, exclude=[{"model.layers": 3, "model.heads": 1}])
    assert effects(summary)["model.heads"]["verdict"] == "open"
    assert abs(effects(summary)["model.heads"]["diff"]) < 0.01


def test_each_condition_has_effects_of_its_own(sweep):
    summary = sweep(with_mean(lambda layers, heads: (layers - 1.5) * heads), grid=GRID, conditions=["model.layers"])
    found = [(one["condition"], one["best"]) for one in answers.as_json(summary)["effects"]]
    assert found == [({"model.layers": 1}, 1), ({"model.layers": 2}, 12), ({"model.layers": 3}, 12)]


def test_a_score_without_a_direction_is_never_called_better_or_worse(sweep):
    metric = {"name": "score", "mode": "none"}
    summary = sweep(with_mean(lambda layers, heads: layers), grid=GRID, metric=metric)
    words = [findings.verdict_word(summary, one) for one in summary.comparisons]
    text = " ".join([*answers.answer(summary), *findings.findings(summary), *words])
    assert "higher with 3 layers" in text
    assert not any(word in text for word in ("better", "worse"))


@pytest.mark.parametrize(("loss_of_two_layers", "cheapest"), [(0.002, 2), (0.05, 3)])
def test_the_cheapest_cell_within_the_margin_is_named(sweep, loss_of_two_layers, cheapest):
    train = with_mean(lambda layers, heads: {1: 0.5, 2: 0.9 - loss_of_two_layers, 3: 0.9}[layers], sd=0.0005)
    objective = Objective(train, check=lambda params, context: Checked(params, cost=params["model.layers"]))
    summary = sweep(objective, params={"model.heads": 1}, grid={"model.layers": [1, 2, 3]})
    (found,) = answers.as_json(summary)["cheapest"]
    assert found["axes"] == {"model.layers": cheapest}
    assert ("is 2 layers, at 67% of its estimated cost" in answers.answer(summary)[-1]) == (cheapest == 2)
