"""A launch that is interrupted, killed, or short of disk leaves nothing running and loses nothing that finished."""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import sweeper
from tests.conftest import calls, write
from tests.processes import alive, wait_for
from tests.tracking.runs import Runs

pytestmark = pytest.mark.integration

SEARCH = (
    "lr=tag(log,interval(1e-5,1))",
    "search.trials=12",
    "search.pruner=none",
    "search.repeats=1",
    "resources.cpus=1",
)
# While the file `hold` names their role, final trials block, and search trials from the eleventh on.
HELD = """
import os, subprocess, time, toy

def train(params, trial):
    trial.report(0, {"alive": 1})
    late = trial.role == "final" or len(open("calls.txt").readlines()) > 9
    while late and os.path.exists("hold") and trial.role == open("hold").read():
        with open("holding", "a") as file:
            print(os.getpid(), *[subprocess.Popen(["sleep", "300"]).pid] if not file.tell() else [], file=file)
        time.sleep(0.1)
    return toy.train(params, trial)
"""


def family_of(command):
    """Return the processes that a command has started, those of its held trials included."""
    held = [psutil.Process(int(pid)) for pid in set(Path("holding").read_text().split())]
    return [*command.process.children(recursive=True), *held]


def live_runs():
    """Return the MLflow runs of the workspace, which a launch may be writing to."""
    return Runs(f"sqlite:///{Path('sweeps/mlflow.db').resolve()}")


def history(answer):
    """Return a sweep's trials without their times."""
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(toy, start, cli, launch, number):
    write("held.py", HELD)
    write("hold", "final")
    words = (toy, "objective=held.py:train")
    command = start("launch", *words)
    wait_for(lambda: Path("holding").exists() and Path("sweeps/mlflow.db").exists())
    # Curves arrive while a trial runs.
    wait_for(lambda: any("alive" in run.data.metrics for run in live_runs().at("trial")))
    status = cli("status").json
    assert (status["status"], status["trials"]["planned"], status["trials"]["running"] > 0) == ("running", 4, True)
    assert cli("report").json["status"] == "running"
    assert "is held by process" in launch(*words, expect=2).text
    assert launch(toy, "mlflow.enabled=true", "name=beside").counts == (4, 0)
    assert "RUNNING" in live_runs().statuses("trial")
    family = family_of(command)
    if number == signal.SIGINT:  # as a terminal sends it
        os.killpg(command.process.pid, number)
    else:
        command.process.send_signal(number)
    answer = command.answer(expect=130, seconds=30)
    assert "To resume:\n  python -m sweeper.launch ablation=toy.yaml objective=held.py:train" in answer.text
    wait_for(lambda: not alive(family), 10)
    ended = Counter(live_runs().statuses())
    assert (ended.keys(), ended["FINISHED"]) == ({"KILLED", "FINISHED"}, 7)
    assert cli("status", "toy").json["status"] == "interrupted"


def test_after_a_kill_the_next_launch_finishes_the_same_sweep(toy, start, launch):
    write("held.py", HELD)
    words = (toy, "objective=held.py:train", *SEARCH)
    write("calls.txt", "")
    calm = launch(*words, "out=calm")
    write("calls.txt", "")
    write("hold", "search")
    command = start("launch", *words)
    wait_for(lambda: Path("holding").exists() and Path("sweeps/mlflow.db").exists())
    wait_for(lambda: "RUNNING" in live_runs().statuses("trial") and len(sweeper.load().trials) == len(calls()))
    family = family_of(command)
    command.process.kill()
    wait_for(lambda: not alive(family), 30)
    Path("hold").unlink()
    resumed = launch(*words, "mlflow.enabled=true")
    assert history(resumed).equals(history(calm))
    assert resumed.counts[1] >= 10
    assert len(calls()) == len(set(calls())) == 28
    assert Counter((run.data.tags["sweeper.level"], run.info.status) for run in live_runs().all) == {
        ("sweep", "FINISHED"): 1, ("cell", "FINISHED"): 2, ("trial", "FINISHED"): 28,
    }  # fmt: skip


def test_a_full_disk_is_explained_and_loses_one_record(start, launch):
    write(
        "big.py",
        "def train(params, trial):\n    trial.attach('blob', bytes(params['size']))\n    return {'score': 1}\n",
    )
    words = ("objective=big.py:train", "size=1,2,3000000,4", "seeds=1", "mlflow.enabled=false", "runner=inline")
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    script = 'mkdir disk && mount -t tmpfs -o size=1m none disk && "$@"; code=$?; cp -r disk sweeps; exit $code'
    answer = start("launch", *words, "out=disk", prefix=["unshare", "-rm", "sh", "-c", script, "sh"]).answer(expect=1)
    assert "No space left on device. Make room and launch again" in answer.text
    assert "Traceback" not in answer.text
    assert launch(*words).counts == (2, 2)
    script = 'mount -t tmpfs -o size=1m none disk && cp -r sweeps/workspace.json disk; cat /dev/zero >disk/x; "$@"'
    answer = start("launch", *words, "out=disk", prefix=["unshare", "-rm", "sh", "-c", script, "sh"]).answer(expect=2)
    assert "No space left on device. Make room and launch again" in answer.json["error"]
    assert "Traceback" not in answer.text


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL, signal.SIGINT])
def test_a_script_does_not_outlive_an_inline_launch(start, number):
    write("train.py", "import os, time\nprint(os.getpid(), file=open(os.environ['PID_FILE'], 'w'))\ntime.sleep(300)\n")
    words = ["runner=inline", "mlflow.enabled=false", f"command={sys.executable} train.py", "metric=acc", "seeds=1"]
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    command = start("launch", *words, env={"PID_FILE": str(Path("pid").resolve())})
    signal.signal(signal.SIGHUP, inherited)
    script = psutil.Process(int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text())))
    family = command.process.children(recursive=True)
    assert script in family
    os.killpg(command.process.pid, number)
    wait_for(lambda: not alive(family), 30)


@pytest.mark.parametrize("cells", [2, 400])
def test_a_reader_that_leaves_early_causes_no_traceback(cells):
    write("flat.py", "def train(params, trial):\n    return {'score': params['x']}\n")
    words = ["objective=flat.py:train", "metric=score", f"x=range({cells})", "--dry-run", "--json"]
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "sweeper.launch", *words]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert done.returncode == 1 and "BrokenPipe" not in done.stderr
