"""The search of `search.budget`: its rounds, what it spends, and how cells borrow each other's settings."""

import math
from collections import Counter
from pathlib import Path

import optuna
import pytest

import sweeper
from sweeper import Checked, Objective
from sweeper.planning import plan_sweep
from sweeper.records import Slot, TrialResult
from sweeper.search.memory import InMemoryLedger
from sweeper.search.schedule import Schedule
from sweeper.trial import Stop
from tests.conftest import calls, write

SPACE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}


def design(budget=10, cells=2, **search):
    """Return the settings of a sweep that tunes x and y in each cell, starting far from the optimum."""
    search = {"budget": budget, "space": SPACE, "check": False} | search
    return {"params": {"x": 0.9, "y": 0.9}, "grid": {"cell": list(range(cells))}, "search": search, "seeds": 1}


def bowl(length, reports=None):
    """Return an objective that reports `length` times, and whose best x is 0.3 + cell / 20 and best y is 0.3.

    If `reports` is a counter, it counts the reports of each cell's search trials.
    """

    def train(params, trial):
        score = -((params["x"] - 0.3 - params["cell"] / 20) ** 2) - (params["y"] - 0.3) ** 2
        for step in range(length):
            if reports is not None and trial.role == "search":
                reports[params["cell"]] += 1
            trial.report(100 * step, {"score": score - 1 / (1 + step)})
        return {"score": score}

    return train


def test_the_rounds_of_a_budget_of_ten(sweep):
    summary = sweep(bowl(27), **design())
    configured_values = [27]
    random_round = [3] * 9 + [9] * 3 + [27]
    later_round = [9] * 3 + [27]
    for cell in summary.cells:
        assert [trial.steps for trial in cell.search_trials] == configured_values + random_round + later_round * 3
        assert cell.search_trials[0].values == {"x": 0.9, "y": 0.9}
        best_three = sorted(cell.search_trials[1:10], key=lambda trial: -trial.metrics["score"])[:3]
        assert [trial.values for trial in cell.search_trials[10:13]] == [trial.values for trial in best_three]
        assert cell.spent == 10
        assert cell.metrics["score"].mean > -0.02
    assert [cell["spent"] for cell in summary.as_json()["cells"]] == [10, 10]


@pytest.mark.parametrize("length", [0, 1, 2, 3, 5, 8, 10, 50])
@pytest.mark.parametrize("budget", [1, 3, 5, 8])
def test_every_cell_keeps_to_the_budget_and_uses_most_of_it(sweep, length, budget):
    reports = Counter()
    summary = sweep(bowl(length, reports), **design(budget, sampler="random"))
    for cell in summary.cells:
        spent = reports[cell.index] / length if length else len(cell.search_trials)
        assert 0.75 * budget <= spent <= budget
        assert cell.spent == pytest.approx(spent)
    assert summary.planned == len(summary.history)


@pytest.mark.parametrize(("length", "trials_in_last_round", "place_of_borrowed"), [(0, 2, 1), (9, 4, 2)])
def test_a_cell_tries_what_is_best_in_another(sweep, length, trials_in_last_round, place_of_borrowed):
    one, other = sweep(bowl(length), **design(budget=6)).cells
    last_round_start = len(one.search_trials) - trials_in_last_round
    completed_before = [trial for trial in other.search_trials[:last_round_start] if trial.state == "complete"]
    best_of_other = max(completed_before, key=lambda trial: trial.metrics["score"])
    assert one.search_trials[last_round_start + place_of_borrowed].values == best_of_other.values


def test_only_the_borrowed_candidate_waits_for_a_slow_cell():
    schedule = Schedule(plan_sweep([], design(budget=6) | {"metric": "score"}, lambda *_: None), InMemoryLedger())
    held = []
    ran = Counter()
    while spec := schedule.next():
        if spec.slot.cell == 1 and spec.slot.number == 3:  # This is the last trial of its random round.
            held.append(spec)
        else:
            ran[spec.slot.cell] += 1
            schedule.finish(spec.slot, TrialResult("complete", {"score": spec.params["x"]}))
    assert ran == {0: 1 + 3 + 1, 1: 1 + 2}
    schedule.finish(held[0].slot, TrialResult("complete", {"score": 2.0}))
    opened = {spec.slot: spec.values for spec in iter(schedule.next, None)}
    assert opened[Slot(0, "search", 5)] == held[0].values


def test_a_slow_starter_can_win(sweep):
    def train(params, trial):
        curve = {"fast": [5.0] * 9, "flat": [4.0] * 9, "slow": [1, 2, 4, 5, 6, 7, 8, 9, 9]}[params["x"]]
        for step, score in enumerate(curve):
            trial.report(step, {"score": score})
        return {"score": score}

    search = {"budget": 4, "warmup": 2, "space": {"x": {"choices": ["fast", "flat", "slow"]}}}
    assert sweep(train, params={"x": "fast"}, search=search, seeds=1).cells[0].chosen == {"x": "slow"}


def test_trainings_of_unlike_lengths_and_failures(sweep):
    def train(params, trial):
        if params["x"] > 0.8:  # So the configured values fail too.
            return {"score": math.nan}
        return bowl(length=2 + int(30 * params["y"]))(params, trial)

    for cell in sweep(train, **design(budget=12)).cells:
        assert cell.search_trials[0].state == "failed"
        assert any(trial.state == "pruned" for trial in cell.search_trials)
        assert cell.spent <= 12
        assert cell.metrics["score"].mean > -0.1


def test_timing_and_interruptions_change_nothing(sweep):
    whole = sweep(bowl(9), **design(budget=8, cells=3)).history
    assert sweep(bowl(9), workers=7, **design(budget=8, cells=3)).history == whole
    ledger = InMemoryLedger()
    for workers in (2, 3, 4):
        sweep(bowl(9), ledger=ledger, workers=workers, at_most=17, **design(budget=8, cells=3))
    assert sweep(bowl(9), ledger=ledger, **design(budget=8, cells=3)).history == whole


def test_a_higher_budget_or_another_cell_pays_for_the_addition_alone(sweep):
    ledger = InMemoryLedger()
    reports = Counter()
    sweep(bowl(9), ledger=ledger, **design(budget=6))
    raised = sweep(bowl(9, reports), ledger=ledger, **design(budget=10))
    assert reports == {0: 4 * 9, 1: 4 * 9}
    assert raised.history == sweep(bowl(9), **design(budget=10)).history
    reports.clear()
    wider = sweep(bowl(9, reports), ledger=ledger, **design(budget=10, cells=3))
    assert reports == {2: 10 * 9}
    assert wider.history[: len(raised.history)] == raised.history


def test_two_stages_are_ranked_on_what_evaluate_gives(sweep):
    """The curve is best at a high x, and the score at a low one."""

    def fit(params, trial):
        try:
            for step in range(9):
                trial.report(step, {"score": params["x"]})
        except Stop as stop:
            assert stop.paused
        return 0

    def evaluate(params, fitted, trial):
        return {"score": -params["x"] - params["y"] / 100}

    def check(params, context):
        return Checked(params, fit=["x", "cell"])

    def staged(**options):
        return Objective(fit=fit, evaluate=evaluate, check=check, **options)

    (cell,) = sweep(staged(pauses=True), **design(budget=4, cells=1)).cells
    assert cell.chosen["x"] == min(trial.values["x"] for trial in cell.search_trials)
    assert len(cell.search_trials) == 14
    assert {trial.state for trial in sweep(staged(), **design(budget=4, cells=1)).cells[0].search_trials} == {
        "complete"
    }
    by_trials = design(cells=1) | {"search": {"trials": 8, "space": SPACE}}
    assert not sweep(staged(pauses=True), **by_trials).counts.pruned


SAVES_CHECKPOINTS = """
def train(params, trial):
    for step in range(trial.restore() or 0, 9):
        with open("calls.txt", "a") as calls:
            print(trial.role, params["x"], step, file=calls)
        trial.save(step + 1)
        trial.report(step, {"score": -params["x"] - 1 / (1 + step)})
    return {"score": -params["x"]}
"""


def test_a_promoted_trial_goes_on_from_its_checkpoint(launch):
    words = ("objective=own.py:train", "metric=score", "x=interval(0,1)", "search.budget=4", "seeds=1")
    write("own.py", SAVES_CHECKPOINTS)
    answer = launch(*words)
    assert max(Counter(calls()).values()) == 1
    assert sweeper.load(answer.dir).trials.steps_reported.tolist() == [9] + [1] * 9 + [3] * 3 + [9, 9]
    assert not list(Path("sweeps/ledger/0/checkpoints").iterdir())
    assert answer.json["cells"][0]["spent"] == 4
    assert launch(*words).counts == (0, 15)
    (study,) = optuna.get_all_study_summaries("sqlite:///sweeps/optuna.db")
    assert study.n_trials == 14
    assert study.best_trial.params == answer.json["cells"][0]["params"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("words", "budget", "trials"),
    [
        ("search=lr_steps", 10, 26),
        ("search=lr_steps search.budget=4", 4, 14),
        ("search=lr_steps search.budget=4 search.pruner=none", 4, 4),
        ("search=lr_steps search.trials=7", None, 7),
        ("search=lr_steps search.pruner=hyperband", None, 20),
        ("train.lr=interval(0.001,0.1)", None, 20),
        ("ablation=study_tuning search.budget=4 ~search.width data=docstrings preset=full", 4, 14),
    ],
)
def test_which_search_is_meant(words, budget, trials):
    manifest = plan_sweep(["model=bica", "learner=maml", "preset=full", *words.split()]).manifest
    assert (manifest.budget, manifest.search_trials) == (budget, trials)


def test_hyperbands_brackets_do_not_depend_on_the_first_trial(sweep):
    """The configured values stop after one report, from which Optuna would make a single bracket that cuts at once."""

    def train(params, trial):
        length = 1 if params["x"] == 0.9 else 27
        return bowl(length)(params, trial)

    settings = design(cells=1) | {"search": {"trials": 30, "pruner": "hyperband", "sampler": "random", "space": SPACE}}
    (cell,) = sweep(train, **settings).cells
    assert {trial.steps for trial in cell.search_trials if trial.state == "pruned"} >= {1, 3, 9}
