import shlex

from tests.conftest import write
from tests.processes import wait_for

FLAKY = "def train(p, t):\n    print('width', p['x'])\n    return {'score': %s / p['x'] + t.seed}\n"


def test_status_has_the_date_and_the_best_score_and_finds_a_name_that_a_folder_shares(toy, launch, cli, here):
    launch(toy, "noise=0", "lr=0.1")
    (here / "toy").mkdir()
    answer = cli("status", "toy")
    assert (answer.json["best"]["axes"], answer.json["best"]["mean"]) == ({"depth": 1}, 1)
    assert f"{answer.json['began']}   finished   score 1" in answer.text


def test_watch_follows_a_sweep_to_its_end(start, here):
    write(
        "o.py",
        """
        import os, time
        def train(p, t):
            while t.seed and os.path.exists("hold"):
                time.sleep(0.05)
            return {"score": t.seed + 1}
        """,
    )
    write("hold", "")
    running = start(
        "launch", "objective=o.py:train", "metric=score", "seeds=2", "runner=inline", "mlflow.enabled=false"
    )
    wait_for(lambda: any(path.read_text() for path in here.glob("sweeps/*/trials.jsonl")))
    watching = start("status", "--watch")
    wait_for(lambda: "1 of 2" in watching.err.read_text())
    (here / "hold").unlink()
    answer = watching.answer()
    assert (answer.json["status"], "1.500 ±" in answer.text, running.answer().code) == ("finished", True, 0)


def test_logs_shows_a_failure_and_the_command_that_runs_that_trial_alone(launch, cli):
    write("o.py", FLAKY % 1)
    launch("objective=o.py:train", "metric=score", "x=1,0", "seeds=2", expect=1)
    found = cli("logs").json
    assert (found["failed"], "ZeroDivisionError" in found["log"]) == (["cell1-seed0", "cell1-seed1"], True)
    assert "width 1" in cli("logs", "--trial", "cell0-seed1").json["log"]
    command = shlex.split(found["command"])[1:]
    again = cli(*command, expect=1).text
    assert (again.count("width 0"), "ZeroDivisionError" in again) == (1, True)
    write("o.py", FLAKY.replace("/", "+") % 7)
    assert cli(*command).json["metrics"] == {"score": 7}
    assert len(cli("status").json["sweeps"]) == 1
