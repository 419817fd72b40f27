import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import sweeper
from sweeper.store.workspace import Workspace
from tests.conftest import calls, write

CLOCK = "import time\ndef train(params, trial):\n    return {'score': time.time_ns() % 10**9}\n"


def test_only_additions_run(toy, launch):
    first = launch(toy)
    assert first.counts == (4, 0)
    again = launch(toy)
    assert (again.counts, again.dir, again.json["cells"]) == ((0, 4), first.dir, first.json["cells"])
    assert launch(toy, "depth=1,2,3").counts == (2, 4)
    assert launch(toy, "seeds=3").counts == (2, 4)
    assert launch(toy, "seeds=4", "--dry-run").json["trials"]["to_run"] == 2
    assert len(calls()) == 8


def test_the_stored_spec_is_the_same_sweep(toy, launch, monkeypatch):
    first = launch(toy, "lr=tag(log,interval(1e-4,1))", "search.trials=3", "out=else where")
    monkeypatch.chdir(first.dir)
    again = launch("ablation=spec.yaml")
    assert (again.dir, again.counts) == (first.dir, (0, 10))


def test_editing_the_objective_or_a_neighbour_invalidates(launch):
    write("lib/__init__.py", "")
    write("lib/deep.py", "VALUE = 1")
    write("helper.py", "from lib.deep import VALUE")
    write("own.py", "import helper\ndef train(params, trial):\n    return {'score': helper.VALUE}\n")

    def run():
        answer = launch("objective=own.py:train", "seeds=1")
        return answer.counts[0], answer.json["cells"][0]["metrics"]["score"]["mean"]

    assert run() == (1, 1)
    write("unrelated.py", "x = 1")
    assert run() == (0, 1)
    write("lib/deep.py", "VALUE = 2")
    assert run() == (1, 2)
    write("own.py", "import helper\ndef train(params, trial):\n    return {'score': -helper.VALUE}\n")
    assert run() == (1, -2)


def test_the_users_modules_count_wherever_they_lie(launch, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    write("exp/far.py", "import sys\nsys.path.append('src')\nimport shelf, attic\n"
          "def train(params, trial):\n    return {'score': shelf.A + attic.B}\n")  # fmt: skip
    for a, b in ((1, 10), (2, 10), (2, 20)):
        write("shelf.py", f"A = {a}")
        write("src/attic.py", f"B = {b}")
        assert launch("objective=exp/far.py:train", "seeds=1").json["cells"][0]["metrics"]["score"]["mean"] == a + b


def test_a_notebooks_function_is_keyed_by_what_is_in_memory(launch, monkeypatch, here):
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write("knobs.py", "V = 1")
    knobs, small, large = importlib.import_module("knobs"), [10], [20]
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
    knobs.V, active = 3, large
    assert score() == 123
    active = small
    assert score() == 113
    Settings._rate = 200
    assert score() == 213
    assert "given to sweeper.run" in launch(f"ablation={sweeper.load().dir}", expect=2).text


def test_fresh_reruns_without_altering_other_sweeps(launch):
    write("clock.py", CLOCK)

    def scores(name, *more):
        return [
            cell["metrics"]["score"]["mean"]
            for cell in launch("objective=clock.py:train", "x=1,2", "seeds=1", f"name={name}", *more).json["cells"]
        ]

    old = scores("a")
    assert scores("b") == old
    new = scores("b", "--fresh")
    assert set(new).isdisjoint(old)
    assert (scores("a"), scores("b"), scores("c")) == (old, new, new)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda text: "", lambda text: text.replace('"seed": ', '"seed": 1')]
)
def test_only_a_damaged_record_is_redone(toy, launch, damage):
    first = launch(toy)
    record = next(path for path in Path("sweeps/ledger").rglob("*.json") if '"seed": 1' in path.read_text())
    record.write_text(damage(record.read_text()))
    again = launch(toy)
    assert (again.counts, again.json["cells"]) == ((1, 3), first.json["cells"])
    assert f"{record.name} is damaged" in again.text


def test_any_damaged_file_of_a_workspace_is_mended(toy, launch):
    search = (toy, "lr=tag(log,interval(1e-4,1))", "search.trials=5", "depth=1")
    first = launch(*search)
    for path in [path for path in Path("sweeps").rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes()[:7])
        assert launch(*search).json["cells"] == first.json["cells"], path
    assert "<h2" in (first.dir / "report.html").read_text()


@pytest.mark.parametrize("pattern", ["workspace.json", "ledger/0/trials/*/*.json"])
def test_a_newer_format_is_refused_by_name(toy, launch, pattern):
    launch(toy)
    path = next(Path("sweeps").glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert f"{path.name} has format 99" in launch(toy, expect=2).text


def test_a_moved_workspace_opens(toy, launch):
    launch(toy)
    shutil.move("sweeps", "moved é")
    assert launch(toy, "out=moved é").counts == (0, 4)
    assert len(sweeper.load("moved é").trials) == 4


def test_a_second_launch_is_told_who_holds_the_workspace(toy, launch, here):
    with Workspace(here / "sweeps").held("other-1234"):
        assert "which runs other-1234" in launch(toy, expect=2).text
    assert launch(toy).counts == (4, 0)


def test_a_workspace_of_format_1_opens_whole(launch, cli):
    """The fixture was written by the first release. Never regenerate it: it stands for what users have stored."""
    shutil.copytree(Path(__file__).parent / "format_1", "old")
    (folder,) = Path("old/sweeps").glob("stored-*")
    before = sweeper.load(folder)
    assert (len(before.trials), before.attachment(len(before.trials) - 1, "extra")["x"].tolist()) == (12, [1, 2])
    again = launch("ablation=old/stored.yaml", "out=old/sweeps")
    assert (again.counts, again.dir) == ((0, 12), folder.resolve())
    assert sweeper.load(folder).cells.equals(before.cells)
