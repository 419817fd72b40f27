"""A real Ray cluster, in a network namespace of its own. Each node declares 2 GPUs; no hardware is needed."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

import sweeper
from tests.conftest import write
from tests.end_to_end.clusters import private_cluster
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


@pytest.fixture(scope="module")
def cluster():
    with private_cluster() as made:
        made.start_head("bash", Path(__file__).with_name("two_nodes.sh"), made.temp, made.project)
        yield made


def add_node(cluster, number):
    """With larger cards than the head's, and another Numba."""
    write(cluster.temp / "other/numba-0.1.dist-info/METADATA", "Name: numba\nVersion: 0.1\n")
    command = [*cluster.inside, "unshare", "--mount", "sh", cluster.temp / "node.sh", number]
    path = f"{cluster.temp}/other:{os.environ['PYTHONPATH']}"
    return cluster.spawn(f"node{number}", *command, CARD_MIB="80000", PYTHONPATH=path)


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
    node = add_node(cluster, 3)
    wait_for(lambda: len(started(here)) == 8 or command.process.poll() is not None)
    slots = sorted((trial["node"], trial["gpu"]) for trial in started(here))
    assert slots == sorted(2 * list(itertools.product(["127.0.0.2", "127.0.0.3"], "01"))), command.err.read_text()
    assert all(trial["sees_project"] == (trial["node"] == "127.0.0.2") for trial in started(here))
    lost = {trial["x"] for trial in started(here) if trial["node"] == "127.0.0.3"}
    wait_for(lambda: len(list((here / "out/ledger/0/checkpoints").glob("[!.]*"))) == 8)  # `save` returns before that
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


SIZED = """
import os, ray, sweeper

def train(params, trial):
    node = ray.util.get_node_ip_address()
    if trial.gpus * {"127.0.0.2": 16, "127.0.0.4": 80}[node] < params["takes"]:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return {"score": trial.gpus, "node": int(node[-1])}

objective = sweeper.Objective(train, check=lambda params, _: sweeper.Checked(params, memory_gb=params["says"]))
"""


def test_mixed_cards_are_packed_and_a_node_with_other_versions_is_named(cluster, project, here):
    node = add_node(cluster, 4)
    write("sized.py", SIZED)
    write(
        "sized.yaml",
        """
        objective: sized.py:objective
        metric: score
        rows:
          small: {says: 1, takes: 1}
          large: {says: 14, takes: 14}
          liar: {says: 1, takes: 60}
          huge: {says: 1, takes: 99}
        params: {says: 0, takes: 0}
        seeds: 2
        resources: {memory_gb: 0}
        """,
    )
    answer = project("launch", "ablation=sized.yaml", "mlflow.enabled=false", "ray.address=127.0.0.2:6379").answer(1)
    small, large, liar, huge = (
        {name: score["mean"] for name, score in cell["metrics"].items()} for cell in answer.json["cells"]
    )
    assert (small["score"], large, liar, huge) == (0.5, {"score": 0.5, "node": 4}, {"score": 1, "node": 4}, {})
    assert answer.json["trials"]["failed"] == 2
    assert "(127.0.0.4) has numba 0.1 (the driver has" in answer.text
    checks = project("doctor", URL).answer(1).json["checks"]
    cluster.remove(node)
    failed = [check for check in checks if check["status"] == "failed"]
    assert [check["check"] for check in failed] == ["trial", "trial", "versions"]
    assert all(
        check["remedy"] and ("cannot use" in check["detail"] or "numba 0.1" in check["detail"]) for check in failed
    )
    assert [check["detail"] for check in checks if check["check"] == "cards"] in (
        [[f"2 × Card, at least {size} GB each" for size in sizes] for sizes in ((17, 84), (84, 17))]
    )


def test_torchrun_gets_a_nodes_cards_and_no_gpus_means_none_in_view(cluster, project):
    write(
        "ranks.py",
        """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
        if dist.get_rank() == 0:
            print(f"score: {int(total)} cards: {len(os.environ['CUDA_VISIBLE_DEVICES'].split(','))}")
        dist.destroy_process_group()
        """,
    )
    words = ("seeds=1", "metric=score", "mlflow.enabled=false", "ray.address=127.0.0.2:6379")
    command = "command=torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ranks.py"
    (cell,) = project("launch", command, "resources.gpus=2", *words).answer().json["cells"]
    assert {name: score["mean"] for name, score in cell["metrics"].items()} == {"score": 3, "cards": 2}
    write("seen.py", "import os\ndef train(p, t):\n    return {'score': len(os.environ['CUDA_VISIBLE_DEVICES'])}\n")
    answer = project("launch", "objective=seen.py:train", "resources.gpus=0", *words).answer()
    assert answer.json["cells"][0]["metrics"]["score"]["mean"] == 0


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
