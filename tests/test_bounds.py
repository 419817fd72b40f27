"""The bounds of a sweep: `time=`, `seeds` and `search.budget`, and the warning about a design that is too small."""

from types import SimpleNamespace

import pytest

from sweeper.execution.dispatch import Dispatcher
from sweeper.planning import plan_sweep
from tests.conftest import write

COSTLY = """
from sweeper import Checked, Objective

def train(params, trial):
    return {"score": params["size"] + params.get("x", 0) + trial.seed % 5 / 100}

objective = Objective(train, check=lambda params, context: Checked(params, cost=params["size"]), metric="score")
"""


@pytest.fixture
def minutes(monkeypatch):
    """Make each trial take a minute on the launch's clock, and return the arguments of a sweep of three cells."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    finish = Dispatcher.finish

    def finish_a_minute_later(*arguments):
        clock.now += 60
        finish(*arguments)

    monkeypatch.setattr(Dispatcher, "finish", finish_a_minute_later)
    for module in ("opening", "execution.dispatch"):
        monkeypatch.setattr(f"sweeper.{module}.time", clock)
    write("costly.py", COSTLY)
    return "objective=costly.py:objective", "size=1,2,3"


def test_a_bound_leaves_the_cells_equally_served_and_the_next_launch_goes_on(launch, minutes):
    cut = launch(*minutes, "time=7m", expect=1)
    assert [cell["seeds"] for cell in cut.json["cells"]] == [2, 2, 3]
    assert "Cut short by time=7m: each cell has 2 to 3 of 5 seeds" in (cut.dir / "table.md").read_text()
    whole = launch(*minutes, "time=1h")
    assert (whole.dir, whole.counts, whole.json["trials"]["failed"]) == (cut.dir, (8, 7), 0)
    assert "Cut short" not in (cut.dir / "table.md").read_text()
    assert "time" not in (cut.dir / "spec.yaml").read_text()


def test_a_bound_within_the_search(launch, minutes):
    cut = launch(*minutes, "x=interval(0,1)", "search.budget=6", "time=9m", expect=1)
    assert [cell["spent"] for cell in cut.json["cells"]] == [3, 3, 3]
    assert "each search has had 3 of its 6 full trainings" in cut.text
    assert "The best score that the searches have found" in cut.text


def test_a_trial_that_runs_past_the_bound_is_stopped_and_is_no_failure(launch):
    write("slow.py", "import time\ndef train(p, t):\n    time.sleep(600)\n")
    assert launch("objective=slow.py:train", "time=1s", expect=1).json["trials"]["failed"] == 0


@pytest.mark.parametrize(
    ("words", "weak"), [("depth=range(15)", True), ("seeds=1", True), ("seeds=5", False), ("seeds=auto", False)]
)
def test_a_dry_run_says_when_a_design_can_resolve_almost_nothing(toy, launch, words, weak):
    answer = launch(toy, words, "--dry-run")
    assert ("can resolve almost nothing" in answer.text, bool(answer.json["warnings"])) == (weak, weak)
    if words == "seeds=5":  # the noncentral t gives 1.68 for five pairs
        assert answer.json["detectable"] == pytest.approx(1.68, abs=0.03)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("time=90", "with its unit"),
        ("time=0s", "with its unit"),
        ("seeds=many", "or auto"),
        ("seeds=5 seeds.max=9", "exclude each other"),
        ("seeds.margin=-1", "seeds.margin=-1"),
        ("search.budget=5 search.trials=5", "exclude each other"),
        ("search.pruner=median", "hyperband"),
        ("search.budget=0", "search.budget=0"),
    ],
)
def test_refusals(toy, launch, words, message):
    assert message in launch(toy, *words.split(), expect=2).text


def test_the_stored_spec_is_the_same_sweep(toy, launch):
    words = ("seeds.max=5", "seeds.margin=0.5", "lr=tag(log,interval(1e-4,1))", "search.budget=2")
    first = launch(toy, *words)
    again = launch(f"ablation={first.dir}")
    assert (again.dir, again.counts[0]) == (first.dir, 0)
    assert plan_sweep([f"ablation={first.dir}", "seeds=3", "search.trials=2"]).manifest.planned == 2 * (3 + 2)
    write("nested.yaml", "defaults: [toy.yaml]\nseeds: {max: 7}")
    assert plan_sweep(["ablation=nested.yaml"]).manifest.interim_seeds == [4, 6, 7]
