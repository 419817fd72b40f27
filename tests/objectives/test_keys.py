"""Different code never shares a key, and the same code always does."""

import collections
import dataclasses
import functools
import importlib
import shutil
import sys

import numpy as np
import pytest
import torch

import sweeper
from sweeper.objectives.fingerprint import Fingerprint
from sweeper.planning import plan_sweep
from tests.conftest import write

pytestmark = pytest.mark.integration


def key_of(function):
    """Return what a function contributes to its trials' keys."""
    return plan_sweep([], function=function).cells[0].base.identity


def using(value):
    """Return an objective that closes over a value."""
    return lambda params, trial: {"score": value}


def mean_score(answer):
    return answer.json["cells"][0]["metrics"]["score"]["mean"]


def network(*layers):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(1, 1), *layers)


def with_attribute(value):
    def function():
        return function.value

    function.value = value
    return function


def mapping_that_gives(value):
    class Table(dict):
        def __missing__(self, key):
            return value

    return Table()


def with_setter(value):
    class Holder:
        size = property(lambda self: 1, lambda self, _: value)

    return Holder


def with_overload(value):
    function = functools.singledispatch(lambda _: 0)
    function.register(int, lambda _: value)
    return function


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (with_setter, 1, 2),
        (lambda kind: torch.autocast("cpu", kind)(lambda: 0), torch.bfloat16, torch.float16),
        (lambda g: lambda: g(a=1, b=2), lambda a, b: a - b, lambda b, a: b - a),
        (lambda layer: network(layer()), torch.nn.ReLU, torch.nn.Tanh),
        (lambda rate: network(torch.nn.Dropout(rate)), 0.1, 0.5),
        (lambda training: network().train(training), True, False),
        (lambda frozen: network().requires_grad_(frozen), True, False),
        (lambda kind: kind(network().parameters(), lr=0.1), torch.optim.Adam, torch.optim.Adamax),
        (lambda value: {"a": value}.get, 1, 2),
        (lambda factory: collections.defaultdict(factory), int, list),
        (with_attribute, 1, 2),
        (mapping_that_gives, 1, 2),
    ],
)
def test_what_a_function_closes_over_is_told_apart(make, one, other):
    assert key_of(using(make(one))) == key_of(using(make(one))) != key_of(using(make(other)))


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [(with_overload, 1, 2), (lambda how: np.errstate(divide=how)(lambda: 0), "raise", "ignore")],
)
def test_what_a_librarys_decorator_holds_is_told_apart(make, one, other):
    first, again, second = (Fingerprint(using(make(value)), __name__, []).digest for value in (one, one, other))
    assert first == again != second


def test_a_function_that_looks_names_up_is_never_reused():
    def train(params, trial):
        return {"score": globals()["SCALE"]}

    assert key_of(train) != key_of(train)
    assert "train calls globals()" in plan_sweep([], function=train).manifest.warnings[0]


VERSIONED = "from sweeper import Objective\nobjective = Objective(lambda p, t: {'score': %d}, version=1)\n"


def test_a_version_stands_for_one_objective_through_edits_and_moves(launch):
    def run(folder):
        """Return how many trials ran, their score, and whether an edit was pointed out."""
        answer = launch(f"objective={folder}/train.py:objective", "seeds=1")
        return answer.counts[0], mean_score(answer), "has changed" in answer.text

    write("first/train.py", VERSIONED % 1)
    write("second/train.py", VERSIONED % 2)
    assert run("first") == (1, 1, False)
    assert run("second") == (1, 2, False)
    assert run("first") == (0, 1, False)
    assert run("second") == (0, 2, False)
    write("second/train.py", VERSIONED % 2 + "# a comment")
    assert run("second") == (0, 2, True)
    shutil.move("second", "third")
    assert run("third") == (0, 2, False)


def test_a_workspace_that_lists_no_versions_keeps_its_results_for_their_owner(launch):
    write("first/train.py", VERSIONED % 1)
    write("second/train.py", VERSIONED % 2)
    (launch("objective=first/train.py:objective", "seeds=1").dir / "provenance.json").unlink()
    shutil.rmtree("sweeps/versions")
    assert launch("objective=second/train.py:objective", "seeds=1").counts == (1, 0)
    assert launch("objective=first/train.py:objective", "seeds=1").counts == (0, 1)


@pytest.mark.usefixtures("launch")
def test_two_functions_in_memory_that_say_the_same_version_differ():
    objectives = [sweeper.Objective(using(value), version=1) for value in (1, 2, 1)]
    found = [sweeper.run(objective, "runner=inline", "mlflow.enabled=false", seeds=1) for objective in objectives]
    assert [(results.cells.score[0], results.counts["ran"]) for results in found] == [(1, 1), (2, 1), (1, 0)]


def test_a_module_imported_by_a_computed_name_ends_reuse_when_it_is_edited(launch):
    write(
        "own.py",
        "import importlib\ndef train(p, t):\n    return {'score': importlib.import_module('zoo.' + p['m']).VALUE}\n",
    )
    found = []
    for value in (1, 1, 2):
        write("zoo/small.py", f"VALUE = {value}")
        answer = launch("objective=own.py:train", "m=small", "seeds=1")
        found.append((answer.counts[0], mean_score(answer)))
    assert found == [(1, 1), (0, 1), (1, 2)]
    assert "small.py is imported by a computed name" in answer.text


def test_editing_the_objective_or_a_neighbour_invalidates(launch):
    write("lib/__init__.py", "")
    write("lib/deep.py", "VALUE = 1")
    write("helper.py", "from lib.deep import VALUE")
    write("own.py", "import helper\ndef train(params, trial):\n    return {'score': helper.VALUE}\n")

    def run():
        answer = launch("objective=own.py:train", "seeds=1")
        return answer.counts[0], mean_score(answer)

    assert run() == (1, 1)
    write("unrelated.py", "x = 1")
    assert run() == (0, 1)
    write("lib/deep.py", "VALUE = 2")
    assert run() == (1, 2)
    write("own.py", "import helper\ndef train(params, trial):\n    return {'score': -helper.VALUE}\n")
    assert run() == (1, -2)


def test_the_users_modules_count_wherever_they_lie(launch, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    write(
        "exp/far.py",
        """
        import sys
        sys.path.append("src")
        import shelf, attic

        def train(params, trial):
            return {"score": shelf.A + attic.B}
        """,
    )
    for a, b in ((1, 10), (2, 10), (2, 20)):
        write("shelf.py", f"A = {a}")
        write("src/attic.py", f"B = {b}")
        assert mean_score(launch("objective=exp/far.py:train", "seeds=1")) == a + b


def test_a_notebooks_function_is_keyed_by_what_is_in_memory(launch, monkeypatch, here):
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write("knobs.py", "V = 1")
    knobs = importlib.import_module("knobs")
    small, large = [10], [20]
    active = small

    class Settings:
        _rate = 100

    def train(params, trial):
        return {"score": knobs.V + active[0] + Settings._rate + 0 * (small[0] + large[0])}

    def score():
        return sweeper.run(train, "runner=inline", "mlflow.enabled=false", seeds=1).cells.score[0]

    assert score() == 111
    write("knobs.py", "V = 2")
    assert score() == 111
    importlib.reload(knobs)
    assert score() == 112
    knobs.V = 3
    active = large
    assert score() == 123
    active = small
    assert score() == 113
    Settings._rate = 200
    assert score() == 213
    assert "given to sweeper.run" in launch(f"ablation={sweeper.load().dir}", expect=2).text


def test_a_dataclasss_attribute_counts_though_it_is_no_field():
    @dataclasses.dataclass
    class Settings:
        rate: float = 0.1
        scale = 1.0

    settings = Settings()
    before = key_of(using(settings))
    settings.scale = 100.0
    assert key_of(using(settings)) != before
