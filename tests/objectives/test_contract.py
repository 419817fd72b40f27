"""What holds for every kind of objective."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import sweeper
from tests.conftest import write

CODE = """
from pathlib import Path
from sweeper import Objective

def train(params, trial):
    if Path("meddle").exists():  # as a person might, while the sweep runs
        Path("meddle").unlink()
        Path("lib/late.py").write_text("SCALE = 100")
        Path("table.txt").write_text("77")
    from lib.late import SCALE
    return {"score": SCALE * params["x"] + int(Path(params["table"]).read_text())}

staged = Objective(fit=train, evaluate=lambda params, state, trial: state)
"""


@pytest.fixture(params=["own.py:train", "own:train", "own.py:staged", "in memory"])
def run(request, launch, monkeypatch, here):
    """Return a function that launches the same code as one kind of objective, and returns its results."""
    write("own.py", CODE)
    write("lib/late.py", "SCALE = 1")
    write("table.txt", "10")
    objective = request.param
    if objective == "in memory":
        monkeypatch.syspath_prepend(here)
        monkeypatch.delitem(sys.modules, "own", raising=False)
        objective = importlib.import_module("own").train
    settings = {"params": {"table": "table.txt"}, "files": ["table"], "grid": {"x": [1, 2]}, "seeds": 1}
    return lambda: sweeper.run("runner=inline", "mlflow.enabled=false", objective=objective, **settings)


def test_it_runs_once_and_again_after_an_edit(run):
    found = [run(), run()]
    write("lib/late.py", "SCALE = 2")
    found.append(run())
    write("table.txt", "20")
    found.append(run())
    assert [(r.cells.score.tolist(), r.counts["ran"]) for r in found] == [
        ([11, 12], 2), ([11, 12], 0), ([12, 14], 2), ([22, 24], 2),
    ]  # fmt: skip


def test_what_was_keyed_is_what_runs(run, capfd):
    write("meddle", "")
    assert run().cells.score.tolist() == [11, 12]
    assert "table.txt has changed. This sweep goes on with the content that it began with" in capfd.readouterr().err
    assert run().cells.score.tolist() == [177, 277]


def test_an_input_too_large_to_copy_stops_the_sweep_when_it_changes(run, monkeypatch, capfd):
    monkeypatch.setattr("sweeper.objectives.inputs.MAX_COPIED_BYTES", 1)
    write("meddle", "")
    assert not run().complete
    assert "table.txt changed while the sweep ran" in capfd.readouterr().err
    assert not list(Path("sweeps/ledger").glob("*/[tw]*/*"))


def test_the_sweep_keeps_what_made_it(run):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    folder = run().dir
    run()
    (launch,) = json.loads((folder / "provenance.json").read_text())["launches"]
    assert (launch["git"], launch["packages"]["pytest"]) == ({"commit": commit, "edited": False}, pytest.__version__)
    assert (folder / launch["code"] / "lib/late.py").read_text() == "SCALE = 1"
    assert any("def train(params, trial):" in file.read_text() for file in (folder / launch["code"]).glob("*.py"))
    assert commit[:12] in (folder / "report.html").read_text()
    assert all(commit in record.read_text() for record in Path("sweeps/ledger").glob("*/trials/*/*.json"))
    assert not (folder / ".inputs").exists()
