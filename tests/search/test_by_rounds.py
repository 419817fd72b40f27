import math
from collections import Counter
from pathlib import Path

import optuna
import pytest

import sweeper
from sweeper import Checked, Objective
from sweeper.planning import plan_sweep
from sweeper.records import Slot, TrialResult
from sweeper.search.memory import InMemory
from sweeper.search.schedule import Schedule
from sweeper.trial import Stop
from tests.conftest import calls, write

SPACE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}


def design(budget=10, cells=2, **search):
    search = {"budget": budget, "space": SPACE, "check": False} | search
    return {"params": {"x": 0.9, "y": 0.9}, "grid": {"cell": list(range(cells))}, "search": search, "seeds": 1}


def bowl(length, reports=None):
    """The best x is 0.3 + cell / 20, and the best y 0.3. `length` may depend on the parameters."""

    def train(params, trial):
        score = -((params["x"] - 0.3 - params["cell"] / 20) ** 2) - (params["y"] - 0.3) ** 2
        for step in range(length(params) if callable(length) else length):
            if reports is not None and trial.role == "search":
                reports[params["cell"]] += 1
            trial.report(100 * step, {"score": score - 1 / (1 + step)})
        return {"score": score}

    return train


def test_the_rounds_of_a_budget_of_ten(sweep):
    summary = sweep(bowl(27), **design())
    for cell in summary.cells:
        assert [trial.steps for trial in cell.searched] == [27] + [3] * 9 + [9] * 3 + [27] + ([9] * 3 + [27]) * 3
        assert cell.searched[0].values == {"x": 0.9, "y": 0.9}
        best_three = sorted(cell.searched[1:10], key=lambda trial: -trial.metrics["score"])[:3]
        assert [trial.values for trial in cell.searched[10:13]] == [trial.values for trial in best_three]
        assert cell.spent == 10
        assert cell.metrics["score"].mean > -0.02
    assert [cell["spent"] for cell in summary.as_json()["cells"]] == [10, 10]


@pytest.mark.parametrize("length", [0, 1, 2, 3, 5, 8, 10, 50])
@pytest.mark.parametrize("budget", [1, 3, 5, 8])
def test_every_cell_keeps_to_the_budget_and_uses_most_of_it(sweep, length, budget):
    reports = Counter()
    summary = sweep(bowl(length, reports), **design(budget, sampler="random"))
    for cell in summary.cells:
        spent = reports[cell.index] / length if length else len(cell.searched)
        assert 0.75 * budget <= spent <= budget
        assert cell.spent == pytest.approx(spent)
    assert summary.planned == len(summary.history)


def test_a_cell_tries_what_is_best_in_another(sweep):
    for length in (0, 9):
        one, other = sweep(bowl(length), **design(6)).cells
        first = len(one.searched) - (4 if length else 2)
        lent = max((t for t in other.searched[:first] if t.state == "complete"), key=lambda t: t.metrics["score"])
        assert one.searched[first + (2 if length else 1)].values == lent.values


def test_only_the_borrowed_candidate_waits_for_a_slow_cell():
    schedule = Schedule(plan_sweep([], design(6) | {"metric": "score"}, lambda *_: None), InMemory())
    held, ran = [], Counter()
    while spec := schedule.next():
        if spec.slot.cell == 1 and spec.slot.number == 3:  # the last of its first round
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
        if params["x"] > 0.8:  # the configured values among them
            return {"score": math.nan}
        return bowl(lambda params: 2 + int(30 * params["y"]))(params, trial)

    for cell in sweep(train, **design(12)).cells:
        assert cell.searched[0].state == "failed"
        assert any(trial.state == "pruned" for trial in cell.searched)
        assert (cell.spent <= 12, cell.metrics["score"].mean > -0.1) == (True, True)


def test_timing_and_interruptions_change_nothing(sweep):
    whole, ledger = sweep(bowl(9), **design(8, 3)).history, InMemory()
    assert sweep(bowl(9), workers=7, **design(8, 3)).history == whole
    for workers in (2, 3, 4):
        sweep(bowl(9), ledger=ledger, workers=workers, at_most=17, **design(8, 3))
    assert sweep(bowl(9), ledger=ledger, **design(8, 3)).history == whole


def test_a_higher_budget_or_another_cell_pays_for_the_addition_alone(sweep):
    ledger, reports = InMemory(), Counter()
    sweep(bowl(9), ledger=ledger, **design(6))
    raised = sweep(bowl(9, reports), ledger=ledger, **design(10))
    assert reports == {0: 4 * 9, 1: 4 * 9}
    assert raised.history == sweep(bowl(9), **design(10)).history
    reports.clear()
    wider = sweep(bowl(9, reports), ledger=ledger, **design(10, 3))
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

    def staged(**more):
        def check(params, context):
            return Checked(params, fit=["x", "cell"])

        return Objective(fit=fit, evaluate=lambda p, *_: {"score": -p["x"] - p["y"] / 100}, check=check, **more)

    (cell,) = sweep(staged(pauses=True), **design(4, 1)).cells
    assert cell.chosen["x"] == min(trial.values["x"] for trial in cell.searched)
    assert len(cell.searched) == 14
    assert {trial.state for trial in sweep(staged(), **design(4, 1)).cells[0].searched} == {"complete"}
    by_trials = design(cells=1) | {"search": {"trials": 8, "space": SPACE}}
    assert not sweep(staged(pauses=True), **by_trials).counts.pruned
    assert sweep(staged(pauses=True), "format=1", **by_trials).history


RESUMES = """
def train(params, trial):
    for step in range(trial.restore() or 0, 9):
        with open("calls.txt", "a") as calls:
            print(trial.role, params["x"], step, file=calls)
        %s
        %s
    return {"score": -params["x"]}
"""
REPORT, SAVE = 'trial.report(step, {"score": -params["x"] - 1 / (1 + step)})', "trial.save(step + 1)"


def test_a_promoted_trial_goes_on_from_its_checkpoint(launch):
    words = ("objective=own.py:train", "metric=score", "x=interval(0,1)", "search.budget=4", "seeds=1")
    write("own.py", RESUMES % (SAVE, REPORT))
    answer = launch(*words)
    assert max(Counter(calls()).values()) == 1
    assert sweeper.load(answer.dir).trials.steps_reported.tolist() == [9] + [1] * 9 + [3] * 3 + [9, 9]
    assert not list(Path("sweeps/ledger/0/checkpoints").iterdir())
    assert (launch(*words).counts, answer.json["cells"][0]["spent"]) == ((0, 15), 4)
    (study,) = optuna.get_all_study_summaries("sqlite:///sweeps/optuna.db")
    assert (study.n_trials, study.best_trial.params) == (14, answer.json["cells"][0]["params"])


@pytest.mark.parametrize(
    ("words", "budget", "trials"),
    [
        ("search=lr_steps", 10, 26),
        ("search=lr_steps search.budget=4", 4, 14),
        ("search=lr_steps search.budget=4 search.pruner=none", 4, 4),
        ("search=lr_steps search.trials=7", None, 7),
        ("search=lr_steps search.pruner=hyperband", None, 20),
        ("search=lr_steps format=1", None, 20),
        ("train.lr=interval(0.001,0.1)", None, 20),
        ("ablation=study_tuning search.budget=4 ~search.width data=docstrings preset=full", 4, 14),
    ],
)
def test_which_search_is_meant(words, budget, trials):
    manifest = plan_sweep(["model=bica", "learner=maml", "preset=full", *words.split()]).manifest
    assert (manifest.budget, manifest.search_trials) == (budget, trials)


def test_hyperbands_brackets_do_not_depend_on_the_first_trial(sweep):
    """The configured values stop after one report, from which Optuna would make a single bracket that cuts at once."""
    settings = design(cells=1) | {"search": {"trials": 30, "pruner": "hyperband", "sampler": "random", "space": SPACE}}
    (cell,) = sweep(bowl(lambda params: 1 if params["x"] == 0.9 else 27), **settings).cells
    assert {trial.steps for trial in cell.searched if trial.state == "pruned"} >= {1, 3, 9}
