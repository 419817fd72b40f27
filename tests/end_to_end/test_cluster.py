"""A real Ray cluster, in a network namespace of its own. Each node declares 2 GPUs; no hardware is needed."""

import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import sweeper
from sweeper.executors.cluster import QUIET
from tests.conftest import write
from tests.processes import wait_for

URL = "http://127.0.0.1:8265"
OBJECTIVE = """
import json, os, time, ray, helper

def train(params, trial):
    where = {"x": params["x"], "node": ray.util.get_node_ip_address(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
    where |= {"resumed": trial.restore(), "began": time.time()}
    where["sees_project"] = os.path.exists(params["project"] + "/helper.py")
    trial.save("half way")
    with open(params["board"] + "/started", "a") as board:  # the test's only window on the workers
        print(json.dumps(where), file=board)
    while os.path.exists(params["board"] + "/hold") and params["x"] > 0:
        time.sleep(0.1)
    trial.attach("where", where | {"ended": time.time()})
    return {"score": helper.total(params["table"]) * params["x"]}
"""


class Cluster:
    def __init__(self, temp):
        self.temp, self.project = temp, temp / "project"
        self.project.mkdir()
        self.env = {name: value for name, value in QUIET.items() if "USAGE" in name or "UV" in name} | {
            "HOME": str(temp / "home"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_period_ms": "500",
        }
        self.processes = []
        script = Path(__file__).with_name("two_nodes.sh")
        head = self.spawn("head", "unshare", "--net", "bash", script, temp, self.project)
        self.inside = ["nsenter", f"--net=/proc/{head.pid}/ns/net"]

    def spawn(self, name, *command):
        log = self.temp / f"{name}.log"
        with log.open("w") as file:
            self.processes.append(
                process := psutil.Popen(list(map(str, command)), env=os.environ | self.env, stdout=file, stderr=file)
            )
        wait_for(lambda: "--block" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def add_node(self, number):
        return self.spawn(f"node{number}", *self.inside, "unshare", "--mount", "sh", self.temp / "node.sh", number)

    def remove(self, process):
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


@pytest.fixture(scope="module")
def cluster():
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode:
        pytest.skip("needs iproute2 and the right to make namespaces")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        made = Cluster(Path(temp))
        yield made
        for process in made.processes:
            made.remove(process)


@pytest.fixture
def project(cluster, start, here, monkeypatch):
    """Runs a command inside the cluster's network, in a project with data that git ignores."""
    monkeypatch.chdir(cluster.project)
    write("own.py", OBJECTIVE)
    write("helper.py", "def total(path):\n    return sum(map(int, open(path)))\n")
    write("data/table.txt", "3\n4\n")
    write(".gitignore", "data/\n*.txt\n")
    write(".env", "SECRET=1")
    params = f"{{x: 0, table: data/table.txt, board: {here}, project: {cluster.project}}}"
    write("own.yaml", f"objective: own.py:train\nmetric: score\nparams: {params}\nfiles: [table]\nseeds: 1\n")
    write(here / "hold", "")
    write(here / "started", "")
    return lambda *words, **env: start(*words, prefix=cluster.inside, env=cluster.env | env)


def started(here):
    return [json.loads(line) for line in (here / "started").read_text().splitlines()]


def test_two_nodes_fill_every_slot_and_one_may_leave(cluster, project, here):
    words = ("launch", "ablation=own.yaml", "x=range(1,11)", "mlflow.enabled=false", f"out={here / 'out'}")
    refused = project(*words, "resources.gpus=3", RAY_ADDRESS="127.0.0.2:6379").answer(expect=2)
    assert "resources.gpus=3, but" in refused.text
    waiting = project(*words, "resources.gpus=3", "ray.wait=true", RAY_ADDRESS="127.0.0.2:6379")
    wait_for(lambda: "Waiting for the cluster to add a node: resources.gpus=3" in waiting.err.read_text())
    waiting.process.terminate()
    waiting.answer(expect=130)
    command = project(*words, "resources.gpus=0.5", "ray.address=127.0.0.2:6379")
    wait_for(lambda: len(started(here)) == 4 or command.process.poll() is not None)
    node = cluster.add_node(3)
    wait_for(lambda: len(started(here)) == 8 or command.process.poll() is not None)
    slots = sorted((trial["node"], trial["gpu"]) for trial in started(here))
    assert slots == sorted(2 * list(itertools.product(["127.0.0.2", "127.0.0.3"], "01"))), command.err.read_text()
    assert all(trial["sees_project"] == (trial["node"] == "127.0.0.2") for trial in started(here))
    lost = {trial["x"] for trial in started(here) if trial["node"] == "127.0.0.3"}
    cluster.remove(node)
    (here / "hold").unlink()
    results = sweeper.load(command.answer().dir)
    assert results.cells.score.tolist() == [7 * x for x in range(1, 11)]
    trials = [results.attachment(row, "where") for row in range(10)]
    assert {trial["x"] for trial in trials if trial["resumed"] == "half way"} == lost
    for trial in trials:
        assert (
            sum(other["gpu"] == trial["gpu"] and other["began"] <= trial["began"] < other["ended"] for other in trials)
            <= 2
        )


def test_a_job_is_submitted_stopped_resumed_and_fetched(cluster, project, here):
    submit, words = (
        ("submit", "--address", URL),
        ("ablation=own.yaml", "x=0,1", "resources.gpus=0", "resources.parallel=1"),
    )
    assert "RAY_AUTH_TOKEN" in project(*submit, "--list", RAY_AUTH_TOKEN="wrong").answer(expect=2).text
    first = project(*submit, *words, "--detach").answer().json["job"]
    wait_for(lambda: len(started(here)) == 2)
    shipped = {
        path.name
        for folder in cluster.temp.glob("head/session_latest/runtime_resources/working_dir_files/*")
        for path in folder.rglob("*")
    }
    assert {"table.txt", "helper.py", "heads.yaml"} <= shipped
    assert shipped.isdisjoint({".env", ".gitignore"})
    project(*submit, "--stop", first).answer()
    (here / "hold").unlink()
    second = project(*submit, *words).answer()
    assert "1 ran, 1 reused" in second.text
    assert [job["status"] for job in project(*submit, "--list").answer().json["jobs"]] == ["STOPPED", "SUCCEEDED"]
    fetched = project(*submit, "--fetch", second.json["job"], "--to", here / "back").answer().dir
    assert sweeper.load(fetched).cells.score.tolist() == [0, 7]
    assert sweeper.load(fetched).attachment(1, "where")["resumed"] == "half way"
    assert (fetched / "report.html").exists()


def test_a_command_is_submitted_with_what_it_is_keyed_by(cluster, project, here):
    write("fit/run.py", "import sys, tools\nprint('score:', tools.total() * int(sys.argv[-1]))\n")
    write("fit/tools.py", "def total():\n    return sum(map(int, open('data/table.txt')))\n")
    words = (f"command=python {cluster.project}/fit/run.py", "files=data", "x=2", "seeds=1", "mlflow.enabled=false")
    project("submit", "--address", URL, *words, f"out={here}/out").answer()
    assert sweeper.load(here / "out").cells.score.tolist() == [14]


def test_plain_ray_job_submit(cluster, project):
    write("plain/simple.py", "def train(params, trial):\n    return {'score': 5}\n")
    launch = [
        "python",
        "-m",
        "sweeper.launch",
        "objective=simple.py:train",
        "seeds=1",
        "name=plain",
        "mlflow.enabled=false",
    ]
    command = [*cluster.inside, "ray", "job", "submit", "--address", URL, "--working-dir", "plain", "--", *launch]
    done = subprocess.run(command, env=os.environ | cluster.env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sweeper.load(next(cluster.temp.glob("home/sweeps/plain-*"))).cells.score.tolist() == [5]
