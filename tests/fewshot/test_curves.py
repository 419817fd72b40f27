"""Stored learning curves. If one moves, results have changed: raise `sweeper.fewshot.VERSION`, then store it anew."""

import pytest

from sweeper import fewshot

CURVES = {
    1: {
        "bica": [],
        "distilbert": [],
        "matching": [],
    }
}


@pytest.mark.parametrize("model", ["bica", "distilbert", "matching"])
def test_the_learning_curve_of_this_version(build, model):
    trainer, episodes = build(model, train__lr=3e-3)
    assert [trainer.step(episodes).item() for _ in range(4)] == pytest.approx(CURVES[fewshot.VERSION][model], abs=5e-4)
