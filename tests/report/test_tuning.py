"""What the report says about how well the cells were tuned."""

import pytest

from tests.conftest import write

SEARCH = ("objective=o.py:train", "kind=a,b", "x=interval(0,1)", "search.trials=2", "search.check=false")
FALLS = """
def train(p, t):
    fails = p["kind"] == "b" and t.role == "final" and t.seed in {failing}
    score = 0.4 if fails else 0.7 + 0.001 * t.seed * (t.role == "final")
    return {{"score": score, "loss": -score}}
"""


@pytest.mark.parametrize(("metric", "sign"), [("score", ""), ("loss", "-")])
def test_a_winner_that_fails_on_fresh_seeds_is_named(launch, metric, sign):
    write("o.py", FALLS.format(failing=(1, 4)))
    answer = launch(*SEARCH, f"metric={metric}", "seeds=6")
    said = f"far worse than in the search: kind=b ({sign}0.7000 in the search, about {sign}0.4000 on 2 of 6 seeds)."
    assert said in answer.text
    assert said in (answer.dir / "report.html").read_text()


@pytest.mark.parametrize(("failing", "seeds"), [((), 6), ((1,), 1)])
def test_no_winner_is_called_unstable_for_seed_noise_or_from_one_seed(launch, failing, seeds):
    write("o.py", FALLS.format(failing=failing))
    assert "far worse" not in launch(*SEARCH, "metric=score", f"seeds={seeds}").text


@pytest.mark.parametrize(
    ("late", "improving", "ranking"),
    [
        (0.0, False, "held over the last half"),
        (0.3, True, "changed over the last half of the tuning budget: kind=b overtook kind=a, and 1 of 1 pairs"),
    ],
)
def test_a_late_gain_is_reported(launch, late, improving, ranking):
    write(
        "o.py",
        "def train(p, t):\n"
        f"    return {{'score': 0.5 + 0.1 * (p['kind'] == 'a') + {late} * (p['x'] > 0 and p['kind'] == 'b')}}\n",
    )
    write("starts.yaml", "params: {x: 0.0, kind: a}\n")
    text = launch("ablation=starts.yaml", *SEARCH, "metric=score", "seeds=2").text
    assert ("still improving in the last quarter of its budget, by more than seeds differ: kind=b" in text) == improving
    assert f"The ranking on score {ranking}" in text
