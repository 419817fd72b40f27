import csv
import shutil
import sqlite3
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from sweeper.tracking import backend
from sweeper.tracking.runs import Runs
from tests.conftest import write
from tests.processes import wait_for


@pytest.fixture
def tracked(launch, monkeypatch):
    monkeypatch.setattr("sweeper.tracking.tracker.PATIENCE_IF_UNREACHED", 0.0)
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


@pytest.fixture
def server(here, monkeypatch):
    """MLflow's own server code on loopback. `trouble(call, done)` may wait, or give a status to answer with."""
    from mlflow.server import app, handlers
    from werkzeug.serving import make_server

    store = backend.connect(here, backend.local_uri(here))._tracking_client.store
    monkeypatch.setattr(handlers, "_tracking_store", store)
    monkeypatch.setattr(store, "artifact_root_uri", (here / "artifacts").as_uri())
    state = SimpleNamespace(trouble=lambda call, done: None, uri=backend.local_uri(here))

    def troubled(request, respond):
        call, answer, heading = request["PATH_INFO"].partition("/mlflow/")[2], [], []
        if not (status := state.trouble(call, False)):
            answer = list(app(request, lambda *given: heading.extend(given)))
            status = state.trouble(call, True)
        respond(*((f"{status} Trouble", []) if status else heading))
        return [b"{}"] if status else answer

    running = make_server("127.0.0.1", 0, troubled, threaded=True)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{running.server_port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    yield state
    running.shutdown()


@pytest.mark.parametrize("after", [False, True])
def test_a_server_that_often_fails_ends_up_with_every_run_once(toy, launch, server, monkeypatch, after):
    """Twice in a row for each kind of request; `after` it has carried the request out, or before."""
    monkeypatch.setattr("sweeper.tracking.tracker.FIRST_WAIT", 0.01)
    seen = Counter()

    def trouble(call, done):
        seen[call] += done == after
        return [503, 429][seen[call] % 2] if done == after and seen[call] in (2, 3) else None

    server.trouble = trouble
    answer = launch(toy, "mlflow.enabled=true")
    assert "not up to date" not in answer.text
    assert min(seen[call] for call in ("runs/create", "runs/log-batch", "runs/update")) > 3
    client, found = runs(server.uri)
    assert [run.info.status for run in found] == ["FINISHED"] * 7
    assert {len(client.get_metric_history(run.info.run_id, "score")) for run in runs(server.uri, "trial")[1]} == {6}


def test_the_answer_does_not_wait_for_a_slow_server(toy, start, server):
    released = threading.Event()
    server.trouble = lambda call, done: released.wait(120) and None
    command = start("launch", toy, "runner=inline")
    wait_for(lambda: command.out.read_text())
    assert ("has the highest mean" in command.err.read_text(), runs(server.uri)[1]) == (True, [])
    released.set()
    command.answer()
    assert [run.info.status for run in runs(server.uri)[1]] == ["FINISHED"] * 7


@pytest.mark.parametrize(
    "line", ["mlflow.set_tracking_uri(URI)", "os.environ['MLFLOW_TRACKING_URI'] = URI"], ids=["call", "variable"]
)
def test_an_objective_that_names_its_own_store_logs_there(tracked, here, line):
    import mlflow

    (here / "own").mkdir()
    client = backend.connect(here / "own", uri := backend.local_uri(here / "own"))
    write(
        "o.py",
        f"import mlflow, os\nURI = {uri!r}\n{line}\n"
        "def train(p, t):\n    mlflow.log_param('x', p['x'])\n    return {'score': 1}\n",
    )
    try:
        tracked("objective=o.py:train", "x=1,2", "seeds=1")
    finally:
        mlflow.set_tracking_uri(None)
    found = client.search_runs(["0"])
    assert sorted((run.data.params["x"], run.info.status) for run in found) == [("1", "FINISHED"), ("2", "FINISHED")]
    assert len(runs()[1]) == 5


def test_a_score_named_like_a_statistic_keeps_a_column_of_its_own(tracked):
    write("o.py", "def train(p, t):\n    return {'score': t.seed + 1, 'score_sd': 40 + 10 * t.seed}\n")
    answer = tracked("objective=o.py:train", "seeds=3")
    (row,) = csv.DictReader((answer.dir / "results.csv").open())
    (cell,) = runs(level="cell")[1]
    for found in (row, cell.data.metrics):
        assert [float(found[name]) for name in ("score_sd", "metrics.score_sd", "metrics.score_sd_sd")] == [1, 50, 10]


@pytest.mark.parametrize("forbidden", ["experiments/search", "experiments/set-experiment-tag", "runs/delete"])
def test_a_right_that_is_lacking_costs_no_run(toy, launch, server, forbidden):
    server.trouble = lambda call, done: 403 if call == forbidden else None
    for more in ([], ["--fresh"]):
        assert "not up to date" not in launch(toy, "mlflow.enabled=true", *more).text
    assert [run.info.status for run in runs(server.uri, "trial")[1]] == ["FINISHED"] * 4


def test_a_run_written_at_one_stroke_equals_the_clients(tracked, monkeypatch):
    from sweeper.tracking import mlflow_private

    write(
        "o.py",
        """
        def train(params, trial):
            for step, value in [(0, 1), (2, float("nan")), (1, float("inf")), (1, 3), (1, 3)]:
                trial.report(step, {"loss": value, "acc@1": step})
            return {"score": 0.5, "acc@1": 9}
        """,
    )

    def shown():
        tracked("objective=o.py:train", "text='50% é'", "seeds=1")
        client, (run,) = runs(level="trial")
        ids = [run.info.run_id, run.data.tags["mlflow.parentRunId"]]
        history = {
            key: sorted(repr(point) for point in client.get_metric_history(ids[0], key)) for key in run.data.metrics
        }
        found = repr(
            [
                sorted(dict(run.info).items()),
                [sorted(part.items()) for part in run.data.to_dictionary().values()],
                sorted(history.items()),
            ]
        )
        backend.release(client)
        Path("sweeps/mlflow.db").unlink()
        return found.replace(ids[0], "run").replace(ids[1], "cell")

    added, add = [], mlflow_private.WholeRuns.add
    monkeypatch.setattr(mlflow_private.WholeRuns, "add", lambda *given: added.append(1) or add(*given))
    shown()
    quick = shown()
    monkeypatch.setitem(mlflow_private.COLUMNS, "runs", "of a later MLflow")
    added.remove(1)
    before = len(added)
    assert (shown(), len(added)) == (quick, before)


def test_a_sweep_that_mlflow_already_shows_does_not_open_it(toy, tracked, monkeypatch):
    tracked(toy)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "connect", None)
        assert "not up to date" not in tracked(toy).text
    client, trials = runs(level="trial")
    client.delete_run(trials[0].info.run_id)
    tracked(toy)
    assert len(runs()[1]) == 7
