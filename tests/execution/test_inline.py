"""Inline trials: they run in processes of their own, and a debugger still reaches them."""

import os
import pty
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import sweeper
from sweeper.execution.dispatch import Dispatcher
from tests.conftest import calls, write
from tests.processes import wait_for

pytestmark = pytest.mark.integration

DEBUGGED = """
def train(params, trial):
    scores = {"score": 0}
    breakpoint()
    return scores
"""
INLINE = ("runner=inline", "mlflow.enabled=false")


def test_breakpoint_works_on_a_terminal(start):
    write("debugged.py", DEBUGGED)
    keyboard, terminal = pty.openpty()
    command = start("launch", "objective=debugged.py:train", "seeds=1", *INLINE, stdin=terminal)
    wait_for(lambda: "(Pdb) " in command.err.read_text())
    os.write(keyboard, b"p f'answer {6 * 7 + trial.seed}'\n")
    wait_for(lambda: "answer 42" in command.err.read_text())  # a line of progress may follow the prompt
    os.write(keyboard, b"scores['score'] = 7\ncontinue\n")
    assert command.answer().json["cells"][0]["metrics"]["score"]["mean"] == 7
    os.close(keyboard)
    os.close(terminal)


def test_breakpoint_reads_from_input_as_a_notebook_replaces_it(launch, monkeypatch):
    write("debugged.py", DEBUGGED)
    typed = iter(["scores['score'] = 1", "continue", "scores['score'] = 2", "continue"])
    monkeypatch.setattr("builtins.input", lambda: next(typed))
    assert sweeper.load(launch("objective=debugged.py:train", "seeds=2").dir).trials.score.tolist() == [1, 2]


def test_what_a_trial_prints_goes_to_its_log_and_is_shown_only_when_it_runs_alone(launch):
    write("loud.py", "def train(params, trial):\n    print('epoch', 6 * 7)\n    raise ValueError('no')\n")
    words = ("objective=loud.py:train", "seeds=1")
    answer = launch(*words, expect=1)
    assert "epoch 42" not in answer.text
    assert "epoch 42" in next((answer.dir / "logs").iterdir()).read_text()
    assert "epoch 42" in launch(*words, "--trial", "cell0-seed0", expect=1).text


def test_a_trial_changes_nothing_in_the_launching_program(launch, here):
    seen = []

    def train(params, trial):
        seen.append(trial.seed)
        os.environ["MEDDLED"] = "1"
        os.chdir("/")
        return {"score": len(seen)}

    assert sweeper.run(train, *INLINE, seeds=2).trials.score.tolist() == [1, 1]
    assert (seen, os.environ.get("MEDDLED"), Path.cwd()) == ([], None, here)


def test_an_objectives_own_mlflow_database_does_not_collide_with_the_sweeps(start, here):
    write(
        "own.py",
        """
        import mlflow

        def train(params, trial):
            mlflow.set_tracking_uri("sqlite:///mine.db")
            with mlflow.start_run():
                mlflow.log_metric("mine", trial.seed)
            return {"score": trial.seed}
        """,
    )
    empty_cache = {"SWEEPER_CACHE": str(here / "cache")}  # so that both databases are set up at the same time
    answer = start("launch", "objective=own.py:train", "seeds=2", "runner=inline", env=empty_cache).answer()
    assert "MLflow is not up to date" not in answer.text
    for database, key in (("mine.db", "mine"), ("sweeps/mlflow.db", "score")):
        with closing(sqlite3.connect(database)) as connection:
            logged = connection.execute("SELECT value FROM metrics WHERE key = ?", [key]).fetchall()
        assert {(0,), (1,)} <= set(logged)


def test_an_objective_whose_import_starts_a_thread_is_imported_for_each_trial(launch):
    write(
        "threaded.py",
        """
        import os, threading

        helper = threading.Thread(target=threading.Event().wait, daemon=True)
        if "SWEEPER_CODE" in os.environ:  # not in the process that runs the tests
            helper.start()

        def train(params, trial):
            return {"score": helper.is_alive()}
        """,
    )
    assert sweeper.load(launch("objective=threaded.py:train", "seeds=2").dir).trials.score.tolist() == [1, 1]


def test_trials_that_reuse_a_process_share_it_until_one_fails_and_it_ends_with_the_launch(launch):
    write(
        "warm.py",
        """
        import os
        from sweeper import Objective

        def train(params, trial):
            print(os.getpid(), file=open("calls.txt", "a"))
            return {"score": 1 / (trial.seed - 2)}

        objective = Objective(train, reuses_process=True)
        """,
    )
    launch("objective=warm.py:objective", "seeds=5", expect=1)
    first, *_, last = calls()
    assert calls() == [first, first, first, last, last]
    assert first != last
    assert not psutil.pid_exists(int(last))


def test_the_built_in_trainer_keeps_its_process_for_the_next_launch(launch, tiny, monkeypatch, here):
    process_ids = []
    receive = Dispatcher.receive

    def note_process(dispatcher, slot, kind, payload):
        if kind == "started":
            process_ids.append(payload)
        receive(dispatcher, slot, kind, payload)

    monkeypatch.setattr(Dispatcher, "receive", note_process)
    for folder in (here / "first", here / "second"):
        folder.mkdir()
        monkeypatch.chdir(folder)
        launch("model=tfidf", f"data={tiny / 'topics.csv'}", "eval.batches=1", "seeds=1")
        assert psutil.Process(process_ids[-1]).cwd() == str(folder)
    assert process_ids[0] == process_ids[1] != os.getpid()


def test_a_second_launch_runs_its_own_command(launch):
    for score in (1, 2):
        answer = launch(f"command=echo score={score}", "metric=score", "seeds=1")
        assert answer.json["cells"][0]["metrics"]["score"]["mean"] == score
