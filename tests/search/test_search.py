import math
import random

import optuna
import pytest

import sweeper
from sweeper.execution.running import execute
from sweeper.planning import plan_sweep
from sweeper.records import Listener
from sweeper.search.memory import InMemory
from sweeper.search.schedule import Schedule
from tests.conftest import calls, write

LR = "lr=tag(log,interval(1e-5,1))"


def history(answer):
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


def test_each_cell_finds_its_own_optimum(toy, launch):
    answer = launch(toy, LR, "search.trials=30")
    assert [math.log10(cell["params"]["lr"]) for cell in answer.json["cells"]] == pytest.approx([-1, -3], abs=0.2)
    assert answer.json["trials"]["pruned"] > 10
    trials = history(answer)
    search, final = (trials[trials.role == role] for role in ("search", "final"))
    assert search[search.number == 0].lr.tolist() == [0.5, 0.5]
    assert set(search.seed).isdisjoint(final.seed)
    studies = optuna.get_all_study_summaries("sqlite:///sweeps/optuna.db")
    assert [study.n_trials for study in studies] == [30, 30]
    assert {study.best_trial.params["lr"] for study in studies} == {
        cell["params"]["lr"] for cell in answer.json["cells"]
    }


def test_minimising(toy, launch):
    answer = launch(toy, LR, "depth=1", "metric.mode=min", "search.sampler=random")
    assert answer.json["cells"][0]["params"]["lr"] < 1e-4


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_ten_trials_extended_equal_twenty(toy, launch, pruner):
    common = (toy, LR, "depth=2", f"search.pruner={pruner}")
    launch(*common, "search.trials=10")
    extended, whole = launch(*common, "search.trials=20"), launch(*common, "search.trials=20", "out=other")
    assert history(extended).equals(history(whole))
    assert extended.counts[0] in (10, 12)
    assert whole.json["trials"]["pruned"]


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_the_order_in_which_trials_end_changes_nothing(toy, pruner):
    def run(workers, out):
        entries, rng = [], random.Random(workers)
        listener = Listener()
        listener.settled = lambda entry, *_: entries.append(
            (str(entry.slot), entry.values, entry.state, entry.metrics, entry.steps)
        )
        plan = plan_sweep([toy, LR, "search.trials=16", f"search.pruner={pruner}", f"out={out}"])
        schedule, running = Schedule(plan, InMemory(), [listener]), []
        while not schedule.done:
            while len(running) < workers and (spec := schedule.next()):
                running.append(spec)
            spec = running.pop(rng.randrange(len(running)))
            schedule.finish(spec.slot, execute(plan.objective, spec, lambda *_: None, {}))
        return sorted(entries, key=lambda entry: entry[0])

    assert run(1, "a") == run(3, "b") == run(100, "c")


def test_results_in_the_ledger_do_not_change_a_pruned_search(toy, launch):
    common = (toy, "lr=tag(search,choice(1,0.1,0.01,0.001))", "depth=2", "search.trials=12")
    launch(*common, "search.pruner=none")
    assert history(launch(*common)).equals(history(launch(*common, "out=other")))


def test_a_repeated_suggestion_is_answered_from_the_ledger(toy, launch):
    answer = launch(toy, "lr=tag(search,choice(0.1,0.01))", "depth=1", "search.trials=10")
    assert answer.counts == (4, 8)
    assert len(calls()) == 4


def test_a_shared_search_gives_every_cell_the_same_values(toy, launch):
    answer = launch(toy, LR, "search.scope=shared", "search.trials=6", "baseline=3")
    assert answer.counts == (6 + 4, 0)
    assert len({cell["params"]["lr"] for cell in answer.json["cells"]}) == 1
    assert all("'depth': 3" in call for call in calls() if call.startswith("search"))
    assert launch(toy, LR, "search.scope=shared", "search.trials=6", "conditions=[depth]", "out=other").counts == (
        12 + 4,
        0,
    )


def test_nan_keeps_its_slot_and_an_exception_is_tried_again(launch):
    write(
        "flaky.py",
        """
        import os
        def train(params, trial):
            if params["x"] == "raises" and not os.path.exists("mended"):
                raise RuntimeError("broken")
            return {"score": {"nan": float("nan"), "inf": float("inf"), "raises": 2, "fine": 1}[params["x"]]}
        """,
    )
    common = (
        "objective=flaky.py:train",
        "metric=score",
        "x=tag(search,choice(nan_,inf_,raises,fine))".replace("nan_", "'nan'").replace("inf_", "'inf'"),
        "search.trials=12",
        "seeds=1",
    )
    first = launch(*common)
    assert first.json["cells"][0]["params"] == {"x": "fine"}
    write("mended", "")
    second = launch(*common)
    assert second.json["cells"][0]["params"] == {"x": "raises"}
    assert second.counts[0] == 2  # the search trial that raised, and the new winner's seed
    assert history(first).x.tolist()[:12] == history(second).x.tolist()[:12]
    assert set(history(second).query("state == 'failed'").x) == {"nan", "inf"}


def test_a_configured_value_outside_the_range_is_not_tried(toy, launch):
    assert launch(toy, "depth=0", "lr=interval(0.001,0.01)", "search.trials=2").json["cells"][0]["params"]["lr"] <= 0.01


@pytest.fixture
def starters():
    """Curves whose steps are hundreds apart, as a Hugging Face `Trainer`'s are."""
    write(
        "starters.py",
        """
        CURVES = {"fast": [5, 6, 7, 7, 7], "slow": [1, 2, 8, 9, 9], "poor": [1, 1, 1, 1, 1]}
        def train(params, trial):
            for number, score in enumerate(CURVES[params["x"]], 1):
                trial.report(500 * number, {"score": score})
            return {"score": score}
        """,
    )
    write(
        "starters.yaml",
        """
        objective: starters.py:train
        metric: score
        seeds: 1
        params: {x: fast}
        search: {trials: 12, width: 1, sampler: random, space: {x: {choices: [fast, slow, poor]}}}
        """,
    )
    return "ablation=starters.yaml"


def test_a_warm_up_lets_a_slow_starter_win(starters, launch):
    """In one workspace, so that a verdict under one warm-up would show if it were taken for another's."""
    for warmup, winner, reports in [
        (0, "fast", {("fast", 5), ("slow", 1), ("poor", 1)}),
        (1, "fast", {("fast", 5), ("slow", 2), ("poor", 2)}),
        (2, "slow", {("fast", 5), ("slow", 5), ("poor", 3)}),
    ]:
        answer = launch(starters, f"search.warmup={warmup}")
        assert answer.json["cells"][0]["params"] == {"x": winner}
        search = history(answer).query("role == 'search'").drop_duplicates("x")
        assert set(zip(search.x, search.steps_reported, strict=True)) == reports


def test_a_warm_up_holds_hyperband_back_too(starters, launch):
    def shortest(warmup):
        trials = history(launch(starters, "search.pruner=hyperband", "search.trials=40", f"search.warmup={warmup}"))
        return trials.query("state == 'pruned'").steps_reported.min()

    assert (shortest(0), shortest(2)) == (1, 3)


def test_a_warm_up_changes_nothing_without_a_pruner(starters, launch):
    assert launch(starters, "search.pruner=none").dir == launch(starters, "search.pruner=none", "search.warmup=2").dir
