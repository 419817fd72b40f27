"""Searches are repeated for as long as claims call for it."""

from tests.conftest import write


def test_a_trend_gets_the_repeats_that_only_an_effect_which_held_calls_for(launch):
    # Depth 3 ties with depth 4, so the first claims do not concern it. The trend is tested once the effect has held.
    write(
        "o.py",
        """
        import random

        def train(params, trial):
            noise = random.Random(f"{trial.seed} {params['depth']} {params['width']}").gauss(0, 0.1)
            level = {1: 0, 2: 5, 3: 9.95, 4: 10}[params["depth"]]
            return {"val_score": -params["lr"], "test_score": level + noise}
        """,
    )
    search = ("lr=interval(0.0,1.0)", "search.budget=2", "metric=val_score", "metric.compare=test_score")
    answer = launch("objective=o.py:train", "depth=1,2,3,4", "width=1,2", "seeds=4", *search)
    assert answer.json["status"] == "finished"
    assert "rises with depth" in answer.text
