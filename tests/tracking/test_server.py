"""Sweeps that log to a real MLflow server, which may be slow, fail or refuse."""

import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from sweeper.cluster.doctor import check_mlflow
from tests.conftest import write
from tests.processes import alive, wait_for
from tests.tracking.runs import ADMIN, BEHIND, USER, local_runs, log_in, server_runs

pytestmark = pytest.mark.integration


@pytest.fixture
def launch_to_server(launch, proxy):
    """Launch into the test's own experiment on the server."""
    return lambda *words: launch(*words, "mlflow.enabled=true", f"mlflow.experiment={proxy.experiment}")


def test_a_wrong_password_is_reported_and_the_next_launch_fills_in(toy, launch_to_server, proxy, monkeypatch):
    log_in(monkeypatch, USER[0], "wrong-password")
    assert check_mlflow("sweeps").status == "failed"
    refused = launch_to_server(toy)
    assert BEHIND in refused.text
    assert "wrong-password" not in refused.text

    log_in(monkeypatch, *USER)
    assert check_mlflow("sweeps").status == "ok"
    calls = []
    proxy.before = calls.append
    answer = launch_to_server(toy)
    assert answer.counts == (0, 4)
    assert BEHIND not in answer.text
    assert [calls.count(call) for call in ("runs/create", "runs/log-batch", "runs/update")] == [7, 7, 7]
    runs = server_runs(proxy)
    assert runs.statuses() == ["FINISHED"] * 7
    (sweep,) = runs.at("sweep")
    assert sweep.info.artifact_uri.startswith("mlflow-artifacts:")
    assert "report.html" in runs.artifacts(sweep)


def test_rights_that_are_lacking_cost_no_run(toy, launch_to_server, proxy, monkeypatch):
    """The server lets this user write but not delete, and the proxy forbids two more kinds of request."""
    from mlflow.server.auth.client import AuthServiceClient

    log_in(monkeypatch, *ADMIN)
    experiment = MlflowClient(proxy.upstream).create_experiment(proxy.experiment)
    AuthServiceClient(proxy.upstream).grant_user_permission(USER[0], "experiment", experiment, "EDIT")
    log_in(monkeypatch, *USER)
    proxy.before = {"experiments/search": 403, "experiments/set-experiment-tag": 403}.get
    for options in ([], ["--fresh"], []):
        assert BEHIND not in launch_to_server(toy, *options).text
    runs = server_runs(proxy)
    assert runs.statuses("trial") == ["FINISHED"] * 4
    assert runs.statuses("superseded") == ["FINISHED"] * 4
    assert len(runs.all) == 11


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_server_that_often_fails_ends_up_with_every_run_once(toy, launch_to_server, proxy, monkeypatch, when):
    """Each kind of request fails twice in a row, before or after the server has carried it out."""
    monkeypatch.setattr("sweeper.tracking.tracker.FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    seen = Counter()

    def fail_second_and_third(call):
        seen[call] += 1
        return {2: 503, 3: 429}.get(seen[call])

    setattr(proxy, when, fail_second_and_third)
    assert BEHIND not in launch_to_server(toy).text
    assert min(seen[call] for call in ("runs/create", "runs/log-batch", "runs/update")) > 3
    runs = server_runs(proxy)
    assert runs.statuses() == ["FINISHED"] * 7
    assert {len(runs.history(run, "score")) for run in runs.at("trial")} == {6}


def test_a_server_that_is_down_costs_nothing_and_leaks_nothing(toy, tracked, proxy, monkeypatch):
    proxy.shutdown()
    proxy.server_close()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@127.0.0.1:{proxy.server_port}")
    answer = tracked(toy)
    assert "the next launch fills it in" in answer.text
    assert "hunter2" not in answer.text
    assert not [path for path in Path("sweeps").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert tracked(toy).counts == (0, 4)
    assert len(local_runs().all) == 7


def test_a_trial_shows_as_running_unless_it_is_brief(launch_to_server, proxy, monkeypatch):
    """The long trial waits until its parameters are in MLflow. The brief one then runs while the tracker is ready."""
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
    shown_as_running = set()

    def note_running_trials(call):
        if call == "runs/log-batch":
            for run in server_runs(proxy).at("trial"):
                if run.info.status == "RUNNING" and "sweeper.state" not in run.data.tags:
                    shown_as_running.add(run.data.params["long"])
            Path("shown").touch()

    proxy.after = note_running_trials
    launch_to_server("objective=o.py:train", "long=true,false", "seeds=1", "trial.timeout=120")
    assert shown_as_running == {"true"}
    assert server_runs(proxy).statuses("trial") == ["FINISHED"] * 2


@pytest.fixture
def stall(proxy):
    """Hold every request until `release` is set. `waiting` is set once a request has come."""
    waiting, release = threading.Event(), threading.Event()

    def hold(call):
        waiting.set()
        release.wait(120)

    proxy.before = hold
    yield waiting, release
    release.set()


def test_the_answer_does_not_wait_for_a_slow_server(toy, start, proxy, stall):
    _, release = stall
    command = start("launch", toy, "runner=inline", f"mlflow.experiment={proxy.experiment}")
    wait_for(command.out.read_text)
    assert "has the best mean" in command.err.read_text()
    assert server_runs(proxy).all == []
    release.set()
    command.answer()
    assert server_runs(proxy).statuses() == ["FINISHED"] * 7


def test_the_mlflow_process_ends_with_a_command_that_is_killed(start, stall, monkeypatch):
    waiting, _ = stall
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
    write("o.py", "import time\ndef train(params, trial):\n    time.sleep(600)\n")
    command = start("launch", "objective=o.py:train", "seeds=1", "runner=inline")
    assert waiting.wait(120)
    children = psutil.Process(command.process.pid).children()
    writers = [child for child in children if "sweeper.tracking.process" in child.cmdline()]
    assert len(writers) == 1
    command.process.kill()
    wait_for(lambda: not alive(writers), seconds=60)
