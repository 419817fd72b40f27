"""The search: its rounds, what it spends and finds, and how cells borrow each other's settings."""

import math
import random
import statistics
from collections import Counter
from pathlib import Path

import optuna
import pytest

import sweeper
from sweeper import Checked, Objective
from sweeper.plan.space import SEARCH_SEED
from sweeper.planning import plan_sweep
from sweeper.records import TrialResult
from sweeper.report import tables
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
    first_round = [3] * 18 + [9] * 3 + [27]
    later_round = [3] * 9 + [9] * 3 + [27]
    confirmations = [27, 27]
    for cell in summary.cells:
        steps = [trial.steps for trial in cell.search_trials]
        assert steps == configured_values + first_round + later_round + confirmations
        assert cell.search_trials[0].values == {"x": 0.9, "y": 0.9}
        best_three = sorted(cell.search_trials[1:19], key=lambda trial: -trial.metrics["score"])[:3]
        assert [trial.values for trial in cell.search_trials[19:22]] == [trial.values for trial in best_three]
        assert [trial.values for trial in cell.search_trials[-2:]] == [cell.chosen] * 2
        assert len({trial.seed for trial in cell.search_trials[-3:]} | {cell.finals[0].seed}) == 4
        assert cell.spent == 10
        assert cell.metrics["score"].mean > -0.01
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


@pytest.mark.parametrize(("length", "trials_before"), [(0, 5), (27, 23)])
def test_a_cell_tries_what_is_best_in_another(sweep, length, trials_before):
    one, other = sweep(bowl(length), **design()).cells
    completed_before = [trial for trial in other.search_trials[:trials_before] if trial.state == "complete"]
    best_of_other = max(completed_before, key=lambda trial: trial.metrics["score"])
    assert one.search_trials[trials_before].values == best_of_other.values


@pytest.mark.parametrize(("width", "at_once"), [(1, [1, 3, 1, 1, 1, 1, 1, 1]), (4, [1, 4, 3, 1, 1])])
def test_the_width_says_how_many_trainings_run_at_once(width, at_once):
    settings = design(cells=1, width=width) | {"metric": "score"}
    schedule = Schedule(plan_sweep([], settings, lambda *_: None), InMemoryLedger())
    sizes = []
    while batch := list(iter(schedule.next, None)):
        sizes.append(len(batch))
        for spec in batch:
            schedule.finish(spec.slot, TrialResult("complete", {"score": spec.params["x"]}))
    assert sizes == [*at_once, 1]


def test_a_slow_starter_can_win(sweep):
    def train(params, trial):
        curve = {"fast": [5.0] * 9, "flat": [4.0] * 9, "slow": [1, 2, 3, 4, 5, 6, 7, 8, 9]}[params["x"]]
        for step, score in enumerate(curve):
            trial.report(step, {"score": score})
        return {"score": score}

    search = {"budget": 3, "space": {"x": {"choices": ["fast", "flat", "slow"]}}}
    assert sweep(train, params={"x": "fast"}, search=search, seeds=1).cells[0].chosen == {"x": "slow"}


def test_no_trial_pauses_within_the_warm_up(sweep):
    (cell,) = sweep(bowl(27), **design(cells=1, warmup=10)).cells
    assert {trial.steps for trial in cell.search_trials} == {11, 27}


@pytest.mark.parametrize("first_epoch", [0, 1])
@pytest.mark.parametrize("untrained", [-100.0, 100.0])
@pytest.mark.parametrize("epochs", [6, 9, 27])
def test_a_report_before_training_misleads_no_ranking(sweep, epochs, untrained, first_epoch):
    def train(params, trial):
        trial.report(0, {"score": untrained})
        for epoch in range(epochs):
            trial.report(first_epoch + epoch, {"score": -abs(params["x"] - 0.3) - 1 / (1 + epoch)})
        return {"score": -abs(params["x"] - 0.3)}

    (cell,) = sweep(train, **design(budget=4, cells=1)).cells
    assert any(trial.state == "pruned" for trial in cell.search_trials)
    assert cell.chosen["x"] == min((trial.values["x"] for trial in cell.search_trials), key=lambda x: abs(x - 0.3))


@pytest.mark.parametrize("collapse", [0.5, math.nan])
def test_a_leader_that_collapses_on_other_seeds_gives_way_to_a_stable_setting(sweep, collapse):
    """The score rises with x, but above 0.7 only the search's own seed escapes a collapse."""

    def train(params, trial):
        if params["x"] > 0.7 and trial.seed != SEARCH_SEED:
            return {"score": collapse}
        return {"score": 0.7 + 0.05 * params["x"]}

    search = {"space": {"x": SPACE["x"]}, "check": False}
    summary = sweep(train, params={"x": 0.5}, grid={"cell": list(range(6))}, search=search, seeds=1)
    for cell in summary.cells:
        assert max(trial.values["x"] for trial in cell.search_trials) > 0.7
    assert sum(cell.chosen["x"] <= 0.7 for cell in summary.cells) >= 5


@pytest.mark.parametrize(("metric", "sign"), [("score", 1), ("loss", -1)])
def test_the_default_sampler_gets_much_closer_than_random_draws(sweep, metric, sign):
    def regret(sampler):
        def train(params, trial):
            best = random.Random(params["cell"]).uniform(0.2, 0.8)
            return {metric: -sign * ((params["x"] - best) ** 2 + (params["y"] - 1 + best) ** 2)}

        summary = sweep(train, **design(cells=6, sampler=sampler) | {"metric": metric})
        return statistics.fmean(abs(cell.metrics[metric].mean) for cell in summary.cells)

    assert regret("gp") < regret("random") / 4


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_choices_whole_numbers_and_conditional_ranges_are_searched(sweep, sampler):
    space = {
        "opt": {"choices": ["adam", "sgd", None]},
        "layers": {"low": 1, "high": 4},
        "momentum": {"low": 0.5, "high": 0.9, "when": {"opt": "sgd"}},
    }

    def train(params, trial):
        return {"score": params["layers"] + 5 * (params["opt"] == "sgd")}

    (cell,) = sweep(train, search={"budget": 20, "sampler": sampler, "space": space}, seeds=1).cells
    for trial in cell.search_trials:
        assert type(trial.values["layers"]) is int
        assert ("momentum" in trial.values) == (trial.values["opt"] == "sgd")
    assert cell.chosen["opt"] == "sgd"


def test_a_space_smaller_than_the_budget_is_tried_once(sweep):
    search = {"space": {"x": {"choices": [1, 2, 3]}}}
    summary = sweep(lambda params, trial: {"score": params["x"]}, search=search, seeds=1)
    assert sorted(trial.values["x"] for trial in summary.cells[0].search_trials) == [1, 2, 3, 3, 3]
    assert summary.planned == 6


@pytest.mark.parametrize(
    ("value", "dimension", "kind"),
    [
        (0.5, {"low": 0, "high": 1}, float),
        (0, {"low": 0, "high": 1}, float),
        (2.0, {"low": 1, "high": 40, "log": True}, float),
        (2, {"low": 1, "high": 40, "log": True}, int),
        (None, {"low": 1, "high": 4}, int),
        (2, {"low": 1.0, "high": 4.0}, float),
        (2, {"low": 1, "high": 4, "integer": False}, float),
        (0.0, {"low": 0, "high": 1, "integer": True}, int),
    ],
)
def test_a_range_is_whole_only_where_the_setting_is_or_where_it_says_so(sweep, value, dimension, kind):
    params = {} if value is None else {"x": value}
    search = {"budget": 4, "space": {"x": dimension}}
    (cell,) = sweep(lambda params, trial: {"score": 0}, params=params, search=search, seeds=1).cells
    assert {type(trial.values["x"]) for trial in cell.search_trials[1:]} == {kind}


@pytest.mark.parametrize("name", ["test_acc", "test/f1", "accTest", "eval.test.bleu", "Test accuracy"])
def test_a_search_on_a_test_score_is_refused_unless_it_is_asked_for(sweep, name):
    settings = design(budget=2, cells=1)
    with pytest.raises(sweeper.Refusal, match=r"metric\.tune_on_test=true"):
        sweep(bowl(0), **settings | {"metric": name})
    allowed = sweep(lambda *_: {name: 1}, **settings | {"metric": {"name": name, "tune_on_test": True}})
    assert "tuned on the test score" in tables.build(allowed).caption


@pytest.mark.parametrize("name", ["latest_acc", "val_acc", "contest_score"])
def test_other_scores_may_be_searched_on(sweep, name):
    assert sweep(lambda *_: {name: 1}, **design(budget=2, cells=1) | {"metric": name}).complete


def test_a_shared_search_gives_every_cell_the_same_values(sweep):
    summary = sweep(bowl(0), baseline=1, **design(budget=4, cells=3, scope="shared"))
    assert [len(cell.search_trials) for cell in summary.cells] == [0, 4, 0]
    assert len({cell.chosen["x"] for cell in summary.cells}) == 1


def test_a_trial_that_raised_is_tried_again_by_the_next_launch(sweep):
    def train(params, trial):
        if params["x"] == "raises" and broken:
            raise RuntimeError("broken")
        return {"score": {"nan": math.nan, "inf": math.inf, "raises": 2, "fine": 1}[params["x"]]}

    settings = {"search": {"budget": 4, "space": {"x": {"choices": ["nan", "inf", "raises", "fine"]}}}, "seeds": 1}
    ledger = InMemoryLedger()
    broken = True
    assert sweep(train, ledger=ledger, **settings).cells[0].chosen == {"x": "fine"}
    broken = False
    mended = sweep(train, ledger=ledger, **settings)
    assert mended.cells[0].chosen == {"x": "raises"}
    assert mended.counts.ran == 2  # These are the search trial that raised and the new winner's seed.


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
    assert max(reports.values()) <= (3 + 2) * 9  # This is one more round, and the confirmations.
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
    assert cell.chosen == min((trial.values for trial in cell.search_trials), key=lambda one: one["x"] + one["y"] / 100)
    assert len(cell.search_trials) == 1 + 3 + 3 + 1
    assert {trial.state for trial in sweep(staged(), **design(budget=4, cells=1)).cells[0].search_trials} == {
        "complete"
    }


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
    assert sweeper.load(answer.dir).trials.steps_reported.tolist() == [9] + [3] * 6 + [9, 9]
    assert not list(Path("sweeps/ledger/0/checkpoints").iterdir())
    assert answer.json["cells"][0]["spent"] == 4
    assert launch(*words).counts == (0, 9)
    (study,) = optuna.get_all_study_summaries("sqlite:///sweeps/optuna.db")
    assert study.n_trials == 8
    assert study.best_trial.params == answer.json["cells"][0]["params"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("words", "budget", "trials"),
    [
        ("search=lr_steps", 10, 38),
        ("search=lr_steps search.budget=4", 4, 14),
        ("search=lr_steps search.trials=4 search.pruner=none", 4, 4),
        ("train.lr=interval(0.001,0.1)", 10, 38),
    ],
)
def test_which_search_is_meant(words, budget, trials):
    manifest = plan_sweep(["model=bica", "learner=maml", "preset=full", *words.split()]).manifest
    assert (manifest.budget, manifest.search_trials) == (budget, trials)
