"""Stored learning curves. If one moves, results have changed: raise `sweeper.fewshot.VERSION`, then store it anew."""

import pytest

from sweeper import fewshot

CURVES = {
    1: {
        "bica": [0.6877, 0.6717, 0.6415, 0.5963],
        "distilbert": [0.7644, 0.6871, 0.6579, 0.7046],
        "matching": [0.9712, 0.4182, 0.1008, 0.0272],
    }
}


@pytest.mark.parametrize("model", ["bica", "distilbert", "matching"])
def test_the_learning_curve_of_this_version(build, model):
    trainer, episodes = build(model, train__lr=3e-3)
    assert [trainer.step(episodes).item() for _ in range(4)] == pytest.approx(CURVES[fewshot.VERSION][model], abs=5e-4)
