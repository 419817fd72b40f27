"""Sweeps that log to their workspace's own `mlflow.db`."""

import csv
import math
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

from sweeper.errors import Refusal
from sweeper.tracking import backend, database
from tests.conftest import write
from tests.tracking.runs import BEHIND, local_runs

pytestmark = pytest.mark.integration


def test_runs_nest_and_are_written_once(toy, tracked, monkeypatch):
    answer = tracked(toy)
    runs = local_runs()
    named = {run.info.run_name: run for run in runs.all}
    sweep, cell, trial = named[answer.dir.name], named["depth=3"], named["seed 1, depth=3"]
    assert runs.statuses() == ["FINISHED"] * 7
    assert trial.data.tags["mlflow.parentRunId"] == cell.info.run_id
    assert cell.data.tags["mlflow.parentRunId"] == sweep.info.run_id
    assert trial.data.params == {"depth": "3", "lr": "0.5", "noise": "0.01", "seed": "1"}
    assert {"version.torch", "sweeper.data_fingerprint"} <= trial.data.tags.keys()
    assert [point.step for point in runs.history(trial, "score")] == [0, 1, 2, 3, 4, 5]
    expected = answer.json["cells"][1]["metrics"]["score"]
    assert cell.data.params == {"depth": "3", "lr": "0.5", "noise": "0.01"}
    assert (cell.data.metrics["score"], cell.data.metrics["score_low"]) == (expected["mean"], expected["low"])
    assert {"report.html", "table.tex", "results.csv"} <= runs.artifacts(sweep)

    # A launch with nothing to do does not open MLflow.
    with monkeypatch.context() as patch:
        patch.setattr("sweeper.tracking.tracker.MlflowProcess", None)
        assert BEHIND not in tracked(toy).text
    ids = {run.info.run_id for run in runs.all}
    assert {run.info.run_id for run in local_runs().all} == ids

    # A deleted run is written again, and no other.
    MlflowClient(backend.local_uri(answer.dir.parent)).delete_run(trial.info.run_id)
    tracked(toy)
    new_ids = {run.info.run_id for run in local_runs().all}
    assert len(new_ids) == 7
    assert ids - new_ids == {trial.info.run_id}


def test_reused_trials_are_tagged_and_fresh_ones_replace_them(toy, launch, tracked):
    launch(toy)
    tracked(toy, "seeds=3")
    assert Counter(run.data.tags["sweeper.reused"] for run in local_runs().at("trial")) == {"false": 2, "true": 4}
    tracked(toy, "seeds=3", "--fresh")
    assert Counter(run.data.tags["sweeper.reused"] for run in local_runs().at("trial")) == {"false": 6}


def test_awkward_names_and_values_and_a_failure(tracked):
    write(
        "o.py",
        """
        def train(params, trial):
            assert params["k"] != 2, "two"
            for step, loss in enumerate([1, float("nan"), float("inf")]):
                trial.report(step, {"loss": loss})
            return {"acc@1": 1, "acc=1": 2, "../x": 3, "big": float("inf")}
        """,
    )
    answer = tracked("objective=o.py:train", "k=1,2", f"long={'x' * 7000}", "seeds=1", expect=1)
    assert BEHIND not in answer.text
    runs = local_runs()
    good, bad = sorted(runs.at("trial"), key=lambda run: run.info.run_name)
    assert sorted(value for name, value in good.data.metrics.items() if name != "loss") == [1, 2, 3]
    first, second = runs.history(good, "loss")
    assert first.value == 1
    assert math.isnan(second.value)
    assert (bad.info.status, runs.artifacts(bad)) == ("FAILED", {"log.txt"})


def test_a_score_named_like_a_statistic_keeps_a_column_of_its_own(tracked):
    write("o.py", "def train(p, t):\n    return {'score': t.seed + 1, 'score_sd': 40 + 10 * t.seed}\n")
    answer = tracked("objective=o.py:train", "seeds=3")
    (row,) = csv.DictReader((answer.dir / "results.csv").read_text().splitlines())
    (cell,) = local_runs().at("cell")
    for found in (row, cell.data.metrics):
        assert [float(found[name]) for name in ("score_sd", "metrics.score_sd", "metrics.score_sd_sd")] == [1, 50, 10]


def test_a_database_that_is_locked_or_damaged_is_filled_in_later(toy, tracked, here):
    database.prepare(here / "sweeps")
    with closing(sqlite3.connect("sweeps/mlflow.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert "locked" in tracked(toy).text
    assert not list(Path("sweeps").glob("mlflow.damaged-*"))
    assert tracked(toy).counts == (0, 4)
    assert len(local_runs().all) == 7

    Path("sweeps/mlflow.db").write_bytes(b"not a database" * 100)
    assert tracked(toy).counts == (0, 4)
    assert len(local_runs().all) == 7
    assert len(list(Path("sweeps").glob("mlflow.damaged-*"))) == 1


def test_a_moved_workspace_and_a_deleted_experiment_go_on_under_the_next_name(toy, tracked, here):
    tracked(toy)
    moved = Path(shutil.move("sweeps", here / "new place é"))
    tracked(toy, "out=new place é")
    assert len(local_runs(moved, "toy").all) == 7
    runs = local_runs(moved, "toy-2")
    (sweep,) = runs.at("sweep")
    assert "report.html" in runs.artifacts(sweep)
    assert not Path("sweeps").exists()

    client = MlflowClient(backend.local_uri(moved))
    client.delete_run(sweep.info.run_id)
    tracked(toy, "out=new place é")
    assert client.get_experiment_by_name("toy-3") is None

    client.delete_experiment(sweep.info.experiment_id)
    assert tracked(toy, "out=new place é").counts == (0, 4)
    assert len(local_runs(moved, "toy-3").all) == 7


@pytest.mark.parametrize(
    "line", ["mlflow.set_tracking_uri(URI)", "os.environ['MLFLOW_TRACKING_URI'] = URI"], ids=["call", "variable"]
)
def test_an_objective_that_names_its_own_store_logs_there(tracked, here, line):
    import mlflow

    database.prepare(here / "own")
    uri = backend.local_uri(here / "own")
    write(
        "o.py",
        f"""
        import mlflow, os
        URI = {uri!r}
        {line}

        def train(params, trial):
            mlflow.log_param("x", params["x"])
            assert not [name for name in os.environ if name.startswith("MLFLOW_HTTP_")], "our retry settings leak"
            return {{"score": 1}}
        """,
    )
    try:
        tracked("objective=o.py:train", "x=1,2", "seeds=1")
    finally:
        mlflow.set_tracking_uri(None)
    own = [(run.data.params["x"], run.info.status) for run in local_runs("own").all]
    assert sorted(own) == [("1", "FINISHED"), ("2", "FINISHED")]
    assert len(local_runs().all) == 5


def create_old_database(path):
    """Create the tables of MLflow 2.10, with one experiment. MLflow has no public way to make an old schema."""
    import sqlalchemy
    from alembic import command
    from mlflow.store.db import utils

    uri = backend.sqlite_uri(path)
    engine = sqlalchemy.create_engine(uri)
    utils.InitialBase.metadata.create_all(engine)
    command.upgrade(utils._get_alembic_config(uri), "acf3f17fdcc7")
    engine.dispose()
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (7, 'old', 'active')")


def test_a_database_of_an_older_schema_is_upgraded_with_all_that_it_holds(toy, tracked, here):
    Path("sweeps").mkdir()
    create_old_database(here / "sweeps/mlflow.db")
    assert BEHIND not in tracked(toy).text
    runs = local_runs()
    assert len(runs.all) == 7
    assert runs.client.get_experiment("7").name == "old"
    assert Path("sweeps/mlflow.before-acf3f17fdcc7.db").exists()


def test_a_database_of_a_later_schema_is_left_as_it_is(here):
    workspace = here / "sweeps"
    database.prepare(workspace)
    with closing(sqlite3.connect(workspace / "mlflow.db")) as later, later:
        later.execute("UPDATE alembic_version SET version_num = 'later'")
    before = (workspace / "mlflow.db").read_bytes()
    with pytest.raises(Refusal, match="later"):
        database.prepare(workspace)
    assert (workspace / "mlflow.db").read_bytes() == before
    assert not list(workspace.glob("mlflow.before-*"))
