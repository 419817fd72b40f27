"""`sweeper status` and `sweeper logs`."""

import shlex

from tests.conftest import write
from tests.processes import wait_for

# The second seed waits for as long as the file `hold` exists.
HELD = """
import os, time

def train(params, trial):
    while trial.seed == 1 and os.path.exists("hold"):
        time.sleep(0.05)
    return {"score": trial.seed + 1}
"""

FAILS_AT_ZERO = """
def train(params, trial):
    print("width", params["x"])
    return {"score": 1 / params["x"] + trial.seed}
"""

MENDED = """
def train(params, trial):
    return {"score": 7 + params["x"] + trial.seed}
"""


def test_status_has_the_date_and_the_best_score_and_finds_a_name_that_a_folder_shares(toy, launch, cli, here):
    launch(toy, "noise=0", "lr=0.1")
    (here / "toy").mkdir()

    answer = cli("status", "toy")

    assert answer.json["best"]["axes"] == {"depth": 1}
    assert answer.json["best"]["mean"] == 1
    assert f"{answer.json['began']}   finished   score 1" in answer.text


def test_watch_follows_a_sweep_to_its_end(start, here):
    write("held.py", HELD)
    write("hold", "")
    running = start(
        "launch", "objective=held.py:train", "metric=score", "seeds=2", "runner=inline", "mlflow.enabled=false"
    )
    wait_for(lambda: any(path.read_text() for path in here.glob("sweeps/*/trials.jsonl")))

    watching = start("status", "--watch")
    wait_for(lambda: "1 of 2" in watching.err.read_text())
    (here / "hold").unlink()

    answer = watching.answer()
    assert answer.json["status"] == "finished"
    assert "1.500 ±" in answer.text
    assert running.answer().code == 0


def test_logs_shows_a_failure_and_the_command_that_runs_that_trial_alone(launch, cli):
    write("own.py", FAILS_AT_ZERO)
    launch("objective=own.py:train", "metric=score", "x=1,0", "seeds=2", expect=1)

    first_failure = cli("logs").json
    assert first_failure["failed"] == ["cell1-seed0", "cell1-seed1"]
    assert "ZeroDivisionError" in first_failure["log"]
    assert "width 1" in cli("logs", "--trial", "cell0-seed1").json["log"]

    _, *rerun = shlex.split(first_failure["command"])
    output = cli(*rerun, expect=1).text
    assert output.count("width 0") == 1
    assert "ZeroDivisionError" in output

    write("own.py", MENDED)
    assert cli(*rerun).json["metrics"] == {"score": 7}
    assert len(cli("status").json["sweeps"]) == 1
