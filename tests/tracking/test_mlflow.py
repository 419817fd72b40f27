import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from mlflow import MlflowClient

from sweeper.tracking.runs import Runs
from tests.conftest import write


@pytest.fixture
def tracked(launch):
    return lambda *words, **options: launch(*words, "mlflow.enabled=true", **options)


def runs(uri=None, level=None):
    client = MlflowClient(uri or f"sqlite:///{Path('sweeps/mlflow.db').resolve()}")
    found = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return client, [run for run in found if level in (None, run.data.tags["sweeper.level"])]


def test_sweep_cell_and_trial_runs(toy, tracked):
    answer = tracked(toy)
    client, found = runs()
    named = {run.info.run_name: run for run in found}
    sweep, cell, trial = named[answer.dir.name], named["depth=3"], named["depth=3, seed 1"]
    assert len(found) == 7
    assert {run.info.status for run in found} == {"FINISHED"}
    assert (trial.data.tags["mlflow.parentRunId"], cell.data.tags["mlflow.parentRunId"]) == (
        cell.info.run_id,
        sweep.info.run_id,
    )
    assert trial.data.params == {"depth": "3", "lr": "0.5", "noise": "0.01", "seed": "1"}
    assert {"version.torch", "sweeper.data_fingerprint"} <= trial.data.tags.keys()
    assert [point.step for point in client.get_metric_history(trial.info.run_id, "score")] == [0, 1, 2, 3, 4, 5]
    expected = answer.json["cells"][1]["metrics"]["score"]
    assert (cell.data.params, cell.data.metrics["score"], cell.data.metrics["score_low"]) == (
        {"depth": "3"},
        expected["mean"],
        expected["low"],
    )
    assert {"report.html", "table.tex", "results.csv"} <= {
        item.path for item in client.list_artifacts(sweep.info.run_id)
    }

    tracked(toy)
    assert {run.info.run_id for run in runs()[1]} == {run.info.run_id for run in found}
    tracked(toy, "seeds=3")
    assert Counter(run.data.tags["sweeper.reused"] for run in runs(level="trial")[1]) == {"false": 6, "true": 4}
    tracked(toy, "--fresh")
    assert len(runs(level="trial")[1]) == 10


def test_awkward_names_and_values_and_a_failure(tracked):
    write(
        "o.py",
        "def train(p, t):\n    assert p['k'] != 2, 'two'\n"
        "    return {'acc@1': 1, 'acc=1': 2, '../x': 3, 'big': float('inf')}\n",
    )
    answer = tracked("objective=o.py:train", "k=1,2", f"long={'x' * 7000}", "seeds=1", expect=1)
    assert "MLflow is not up to date" not in answer.text
    client, trials = runs(level="trial")
    good, bad = sorted(trials, key=lambda run: run.info.run_name)
    assert sorted(good.data.metrics.values()) == [1, 2, 3]
    assert (bad.info.status, [item.path for item in client.list_artifacts(bad.info.run_id)]) == ("FAILED", ["log.txt"])


def test_a_server_that_is_down_costs_nothing_and_leaks_nothing(toy, tracked, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://someone:hunter2@127.0.0.1:1")
    answer = tracked(toy)
    assert "the next launch fills it in" in answer.text
    assert "hunter2" not in answer.text
    assert not [path for path in Path("sweeps").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert tracked(toy).counts == (0, 4)
    assert len(runs()[1]) == 7


def test_a_locked_database_is_filled_in_later(toy, tracked):
    tracked(toy)
    holder = sqlite3.connect("sweeps/mlflow.db")
    holder.execute("BEGIN EXCLUSIVE")
    assert "locked" in tracked(toy, "depth=2").text
    holder.close()
    assert tracked(toy, "depth=2").counts == (0, 2)
    assert len(runs()[1]) == 7 + 4


def test_a_deleted_experiment_is_filled_in(toy, tracked):
    tracked(toy)
    client, found = runs()
    client.delete_experiment(found[0].info.experiment_id)
    assert tracked(toy).counts == (0, 4)
    assert len(runs()[1]) == 7


def test_a_damaged_database_is_set_aside_and_rebuilt(toy, tracked):
    tracked(toy)
    Path("sweeps/mlflow.db").write_bytes(b"not a database" * 100)
    assert tracked(toy).counts == (0, 4)
    assert len(runs()[1]) == 7
    assert len(list(Path("sweeps").glob("mlflow.damaged-*"))) == 1


def test_artifacts_follow_a_moved_workspace(toy, tracked):
    tracked(toy)
    shutil.move("sweeps", "new place é")
    tracked(toy, "out=new place é")
    client, (sweep,) = runs(f"sqlite:///{Path('new place é/mlflow.db').resolve()}", "sweep")
    assert "report.html" in {item.path for item in client.list_artifacts(sweep.info.run_id)}
    assert not Path("sweeps").exists()


def test_a_trial_shows_as_running_unless_it_is_brief(tracked, monkeypatch):
    """The long trial waits until it finds itself in MLflow."""
    shown, started = [], Runs.started

    def note(self, slot, params, seed):
        started(self, slot, params, seed)
        shown.append((params["long"], [run.info.status for run in runs(level="trial")[1]].count("RUNNING")))
        Path("shown").touch()

    monkeypatch.setattr(Runs, "started", note)
    monkeypatch.setattr("sweeper.tracking.tracker.BRIEF_SECONDS", 3.0)
    write(
        "o.py",
        """
        import os, time
        def train(params, trial):
            time.sleep(0.2)
            while params["long"] and not os.path.exists("shown"):
                time.sleep(0.05)
            return {"score": 1}
        """,
    )
    tracked("objective=o.py:train", "long=true,false", "seeds=1", "trial.timeout=120")
    assert shown == [(True, 1)]
    assert [run.info.status for run in runs(level="trial")[1]] == ["FINISHED"] * 2
