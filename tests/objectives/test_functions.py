"""Functions as objectives: their stages, failures, checkpoints, files and parameters."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import sweeper
from sweeper.errors import Refusal
from sweeper.planning import plan_sweep
from tests.conftest import calls, write

STAGES = """
import numpy as np
from sweeper import Checked
from sweeper import Objective

def note(*words):
    with open("calls.txt", "a") as calls:
        print(*words, file=calls)

def check(params, context):
    if params["size"] > 9:
        raise ValueError("size must be 9 or less")
    return Checked(params, fit=["size"], cost=params["size"])

def fit(params, trial):
    note("fit", dict(params), trial.seed)
    trial.report(0, {"loss": 1.0})
    return {"weights": np.full(125_000, float(params["size"]))}

def evaluate(params, state, trial):
    return {"score": state["weights"][0] * params["gain"]}

objective = Objective(fit=fit, evaluate=evaluate, check=check, metric="score")
"""
QUIET = {"runner": "inline", "mlflow": {"enabled": False}}


def test_cells_share_a_fit_and_long_trials_start_first(launch):
    write("stages.py", STAGES)
    common = ("objective=stages.py:objective", "size=1,2", "seeds=1")
    answer = launch(*common, "gain=1,10")
    assert [cell["metrics"]["score"]["mean"] for cell in answer.json["cells"]] == [1, 10, 2, 20]
    assert calls() == ["fit {'size': 2} 0", "fit {'size': 1} 0"]
    assert launch(*common, "gain=100").counts == (2, 0)
    assert len(calls()) == 2
    assert set(sweeper.load().trials.steps_reported) == {1}
    assert "size must be 9 or less" in launch(*common, "gain=1", "size=10", expect=2).text


def test_kept_weights_stay_within_their_bound_and_the_best_stay_last(launch):
    write("stages.py", STAGES)
    answer = launch("objective=stages.py:objective", "size=range(1,7)", "gain=1,2", "seeds=1", "keep.gb=0.0015")
    assert len(calls()) == 6
    best = json.loads((answer.dir / "trials.jsonl").read_text().splitlines()[0])
    assert best["metrics"] == {"score": 6}
    assert [path.name for path in Path("sweeps/ledger/0/weights").iterdir()] == [best["fit"]]


def test_a_failure_is_logged_and_the_rest_go_on(launch):
    write("some.py", "def train(params, trial):\n    print('about to divide')\n    return {'score': 1 / params['x']}\n")
    common = ("objective=some.py:train", "metric=score", "x=0,1", "y=range(8)", "seeds=2")
    answer = launch(*common, expect=1)
    assert answer.json["trials"] == {"ran": 32, "reused": 0, "failed": 16, "pruned": 0}
    log = (answer.dir / "logs/cell0-seed0.log").read_text()
    assert "about to divide" in log
    assert "ZeroDivisionError" in log
    assert launch(*common, expect=1).counts == (16, 16)


def test_a_sweep_that_only_fails_stops_early_and_says_it_once(launch):
    write("bad.py", "def train(params, trial):\n    raise KeyError(f'no column {trial.seed}')\n")
    answer = launch("objective=bad.py:train", "x=1,2,3", "seeds=20", expect=1)
    assert answer.counts == (5, 0)
    assert answer.text.count("no column") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 0.5", "must be a dict of scores"),
        ("return {'score': 'high'}", "score must be a number"),
        ("return {'scor': 1}", "Did you mean scor?"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("bytearray(10**15)", "Out of memory. Lower resources.parallel"),
        ("trial.attach('../x', 1)", "plain file name"),
        ("__import__('time').sleep(30)", "Ran past trial.timeout=0.2"),
    ],
)
def test_a_misbehaving_objective_is_explained(launch, body, message):
    write("bad.py", f"def train(params, trial):\n    {body}\n")
    assert message in launch("objective=bad.py:train", "metric=score", "seeds=1", "trial.timeout=0.2", expect=1).text


def test_a_checkpoint_outlives_a_failure(launch):
    write(
        "long.py",
        """
        def train(params, trial):
            start = trial.restore() or 0
            for step in range(start, 4):
                trial.report(step, {"score": step})
                trial.save(step + 1)
                if step == 1 and not start:
                    raise OSError("power cut")
            return {"score": start}
        """,
    )
    launch("objective=long.py:train", "seeds=1", expect=1)
    launch("objective=long.py:train", "seeds=1")
    assert sweeper.load().trials[["score", "steps_reported"]].to_numpy().tolist() == [[2, 4]]
    assert not list(Path("sweeps/ledger/0/checkpoints").iterdir())


def test_declared_files_are_keyed_by_content_and_found_beside_the_spec(launch):
    write(
        "project/own.py",
        "def train(p, trial):\n    return {'score': len(open(p['table']).read()) + p['opt']['lr']}\n",
    )
    write(
        "project/own.yaml", "objective: own.py:train\nparams: {table: t.txt, opt: {lr: 0.5}}\nfiles: [table]\nseeds: 1"
    )
    for content in ("abc", "abcde"):
        write("project/t.txt", content)
        assert launch("ablation=project/own.yaml").json["cells"][0]["metrics"]["score"]["mean"] == len(content) + 0.5


@pytest.mark.usefixtures("launch")
def test_run_takes_a_plain_function_and_notices_what_it_closes_over():
    offset = np.array([1.0])
    write("scratch.txt", "kept")

    def train(params, trial):
        trial.attach("array", offset)
        trial.attach("notes.txt", Path("scratch.txt"))
        return {"score": offset[0] * params["x"], "luck": random.random()}

    results = sweeper.run(train, grid={"x": range(1, 3)}, seeds=2, metric="score", **QUIET)
    assert results.cells.score.tolist() == [1, 2]
    assert results.trials.luck.tolist() == [random.Random(seed).random() for seed in (0, 1, 0, 1)]
    assert results.comparisons[["a", "b", "diff"]].to_numpy().tolist() == [["x=1", "x=2", -1]]
    assert (results.attachment(0, "array").tolist(), results.attachment(0, "notes.txt").read_text()) == ([1], "kept")
    assert sweeper.run(train, "x=1,2", seeds=2, metric="score", **QUIET).counts["ran"] == 0
    offset[0] = 3
    assert sweeper.run(train, "x=1,2", seeds=2, metric="score", **QUIET).cells.score.tolist() == [3, 6]


def test_each_trial_gets_parameters_of_its_own(launch):
    write(
        "o.py",
        "def train(p, t):\n    p['layers'].append(1)\n"
        "    return {'n': len(p['layers']) + p['weights'][1] + ('opt' in p)}\n",
    )
    write("o.yaml", "objective: o.py:train\nparams: {layers: [8], weights: {0: 1, 1: 30}, opt: {lr: 1}}\nseeds: 3")
    launch("ablation=o.yaml")
    assert sweeper.load().trials.n.tolist() == [33] * 3


def test_a_fit_may_depend_on_a_group_of_parameters():
    staged = sweeper.Objective(
        fit=lambda p, t: 0, evaluate=lambda p, s, t: {}, check=lambda p, c: sweeper.Checked(p, ["opt"])
    )
    plan = plan_sweep(["opt.lr=0.1,0.9", "option=1"], function=staged)
    assert [cell.base.fit_params for cell in plan.cells] == [{"opt.lr": 0.1}, {"opt.lr": 0.9}]


def test_a_numpy_type_as_a_parameter_is_refused():
    with pytest.raises(Refusal, match="Parameters must be numbers"):
        sweeper.run(lambda params, trial: {"score": 1}, params={"dtype": np.float32}, runner="inline")


@pytest.mark.usefixtures("launch")
def test_names_from_the_global_generators_follow_the_seed_and_are_reused():
    gauss, normal = random.gauss, np.random.normal

    def train(params, trial):
        return {"python": gauss(0, 1), "numpy": normal()}

    first = sweeper.run(train, seeds=2, **QUIET)
    assert first.trials.python.tolist() == [random.Random(seed).gauss(0, 1) for seed in (0, 1)]
    assert first.trials["numpy"].tolist() == [np.random.RandomState(seed).normal() for seed in (0, 1)]
    gauss(0, 1)
    normal()
    assert sweeper.run(train, seeds=2, **QUIET).dir == first.dir


@pytest.mark.parametrize(("name", "listing"), [("shards", "files: [shards]"), ("data", "")])
def test_each_file_in_a_list_is_keyed_by_its_content(launch, name, listing):
    body = f"{{'score': sum(len(open(path).read()) for path in p['{name}']), 'count': len(p)}}"
    for project, content, counts in (("one", "abc", (1, 0)), ("one", "abcde", (1, 0)), ("moved", "abcde", (0, 1))):
        write(f"{project}/own.py", f"train = lambda p, trial: {body}")
        write(f"{project}/own.yaml", f"objective: own.py:train\nparams: {{{name}: [a.txt, b.txt]}}\n{listing}")
        write(f"{project}/a.txt", "a")
        write(f"{project}/b.txt", content)
        answer = launch(f"ablation={project}/own.yaml", "seeds=1")
        scores = answer.json["cells"][0]["metrics"]
        assert (scores["score"]["mean"], scores["count"]["mean"], answer.counts) == (1 + len(content), 1, counts)
