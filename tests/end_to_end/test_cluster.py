"""Launches and Ray jobs on one real Ray cluster. Its nodes declare GPUs, so no hardware is needed."""

import json
import os
from contextlib import contextmanager

import pytest

import sweeper
from tests.conftest import write
from tests.end_to_end.clusters import (
    RAY_START,
    count_checkpoints,
    kill_with_descendants,
    private_cluster,
    wait_while_running,
)
from tests.processes import wait_for

pytestmark = pytest.mark.integration

HEAD_IP = "127.0.0.2"
HEAD = f"{HEAD_IP}:6379"
DASHBOARD = "http://127.0.0.1:8265"
SUBMIT = ("submit", "--address", DASHBOARD)
NO_MLFLOW = "mlflow.enabled=false"

# Each trial notes where it runs in the file `started`. Unless x is 0, it then waits while the file `hold` exists.
OBJECTIVE = """
import json, os, time, helper

def train(params, trial):
    where = {
        "x": params["x"],
        "node": os.environ["NODE_IP"],
        "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "sees_project": os.path.exists(params["project"] + "/helper.py"),
        "resumed": trial.restore(),
        "began": time.time(),
    }
    trial.save("half way")
    with open(params["board"] + "/started", "a") as board:
        print(json.dumps(where), file=board)
    while os.path.exists(params["board"] + "/hold") and params["x"] > 0:
        time.sleep(0.1)
    trial.attach("where", where | {"ended": time.time()})
    return {"score": helper.total(params["table"]) * params["x"]}
"""

ABLATION = """
objective: own.py:train
metric: score
params: {{x: 0, table: data/table.txt, board: {board}, project: {project}}}
files: [table]
seeds: 1
"""

# A trial says that it needs `says` GB, and fails if its part of a GPU is below `takes` GB.
SIZED_OBJECTIVE = """
import os, sweeper

GPU_GB = {"127.0.0.2": 16, "127.0.0.4": 80}

def train(params, trial):
    node = os.environ["NODE_IP"]
    if trial.gpus * GPU_GB[node] < params["takes"]:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return {"score": trial.gpus, "node": int(node[-1])}

objective = sweeper.Objective(train, check=lambda params, _: sweeper.Checked(params, memory_gb=params["says"]))
"""

SIZED_ABLATION = """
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
"""

RANKS = """
import os, torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(f"score: {int(total)} gpus: {len(os.environ['CUDA_VISIBLE_DEVICES'].split(','))}")
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def cluster():
    """Start a head node with a dashboard, 4 CPUs and 2 GPUs of 16 GB."""
    with private_cluster() as cluster:
        cluster.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # so that each node has an address of its own
        cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
        (cluster.folder / "project").mkdir()
        head = ["--head", "--port=6379", "--dashboard-host=127.0.0.1", "--disable-usage-stats"]
        cluster.start("head", *ray_start(cluster, 2, gpus=2, gpu_type="small"), *head, NODE_IP=HEAD_IP)
        yield cluster


def ray_start(cluster, number, gpus, gpu_type):
    """Return the command that starts the node 127.0.0.`number` with 4 CPUs, and with ports and a folder of its own."""
    ip = f"127.0.0.{number}"
    ports = 20000 + 1000 * number
    return [
        *RAY_START,
        f"--node-ip-address={ip}",
        f"--temp-dir={cluster.folder / ip}",
        "--num-cpus=4",
        f"--num-gpus={gpus}",
        f"--resources={json.dumps({f'accelerator_type:{gpu_type}': 1})}",
        f"--dashboard-agent-listen-port={ports}",
        f"--min-worker-port={ports + 1}",
        f"--max-worker-port={ports + 999}",
    ]


@contextmanager
def extra_node(cluster, number, gpus):
    """Add the node 127.0.0.`number`, and kill it on leaving.

    It has GPUs of 80 GB and another version of Numba, and to it the project's folder looks empty.
    """
    ip = f"127.0.0.{number}"
    other_packages = cluster.folder / "other"
    write(other_packages / "numba-0.1.dist-info/METADATA", "Name: numba\nVersion: 0.1\n")
    variables = {"NODE_IP": ip, "GPU_MIB": "80000", "PYTHONPATH": f"{other_packages}:{os.environ['PYTHONPATH']}"}
    project = cluster.folder / "project"
    hide_project = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', project]
    join = [*ray_start(cluster, number, gpus, gpu_type="large"), f"--address={HEAD}"]
    node = cluster.start(ip, *hide_project, *join, **variables)
    try:
        yield
    finally:
        kill_with_descendants(node)


@pytest.fixture
def in_project(cluster, start, here, monkeypatch):
    """Return a function that starts a command in the cluster's network, in a project with data that git ignores."""
    project = cluster.folder / "project"
    monkeypatch.chdir(project)
    write("own.py", OBJECTIVE)
    write("own.yaml", ABLATION.format(board=here, project=project))
    write("helper.py", "def total(path):\n    return sum(map(int, open(path)))\n")
    write("data/table.txt", "3\n4\n")
    write(".gitignore", "data/\n*.txt\n")
    write(".env", "SECRET=1")
    write(here / "hold", "")
    write(here / "started", "")
    return lambda *words, **variables: start(*words, prefix=cluster.inside, env=cluster.env | variables)


def started(here):
    """Return what each trial noted when it started."""
    return [json.loads(line) for line in (here / "started").read_text().splitlines()]


def means(cell):
    """Return the mean of each score in a cell's JSON."""
    return {name: score["mean"] for name, score in cell["metrics"].items()}


def test_a_request_that_no_node_meets_is_refused_or_waited_for(in_project, here):
    launch = ("launch", "ablation=own.yaml", "resources.gpus=3", NO_MLFLOW, f"out={here / 'out'}")
    assert "resources.gpus=3, but" in in_project(*launch, RAY_ADDRESS=HEAD).answer(expect=2).text

    waiting = in_project(*launch, "ray.wait=true", RAY_ADDRESS=HEAD)
    message = "Waiting for the cluster to add a node: resources.gpus=3"
    wait_while_running(waiting, lambda: message in waiting.err.read_text())
    waiting.process.terminate()
    waiting.answer(expect=130)


def test_a_node_that_joins_gets_trials_and_they_resume_elsewhere_when_it_leaves(cluster, in_project, here):
    words = ("ablation=own.yaml", "x=range(1,8)", "resources.gpus=0.5", NO_MLFLOW, f"out={here / 'out'}")
    launch = in_project("launch", *words, f"ray.address={HEAD}")
    wait_while_running(launch, lambda: len(started(here)) == 4)
    with extra_node(cluster, 3, gpus=1):
        wait_while_running(launch, lambda: len(started(here)) == 6)
        wait_for(lambda: count_checkpoints(here / "out") == 6)
        first_trials = started(here)
    (here / "hold").unlink()
    results = sweeper.load(launch.answer().dir)

    every_gpu = [(HEAD_IP, "0"), (HEAD_IP, "1"), ("127.0.0.3", "0")]
    assert sorted((trial["node"], trial["gpu"]) for trial in first_trials) == sorted(2 * every_gpu)
    assert all(trial["sees_project"] == (trial["node"] == HEAD_IP) for trial in first_trials)
    assert results.cells.score.tolist() == [7, 14, 21, 28, 35, 42, 49]

    finished = [results.attachment(row, "where") for row in range(7)]
    lost = {trial["x"] for trial in first_trials if trial["node"] != HEAD_IP}
    assert {trial["x"] for trial in finished if trial["resumed"] == "half way"} == lost
    for trial in finished:
        on_its_gpu = [other for other in finished if other["gpu"] == trial["gpu"]]
        assert sum(other["began"] <= trial["began"] < other["ended"] for other in on_its_gpu) <= 2


def test_mixed_gpus_are_packed_and_a_node_with_other_versions_is_named(cluster, in_project):
    write("sized.py", SIZED_OBJECTIVE)
    write("sized.yaml", SIZED_ABLATION)
    with extra_node(cluster, 4, gpus=2):
        answer = in_project("launch", "ablation=sized.yaml", NO_MLFLOW, f"ray.address={HEAD}").answer(expect=1)
        checks = in_project("doctor", DASHBOARD).answer(expect=1).json["checks"]

    small, large, liar, huge = (means(cell) for cell in answer.json["cells"])
    assert small["score"] == 0.5
    assert large == {"score": 0.5, "node": 4}
    assert liar == {"score": 1, "node": 4}
    assert huge == {}
    assert answer.json["trials"]["failed"] == 2
    assert "(127.0.0.4) has numba 0.1 (the driver has" in answer.text

    failed = [check for check in checks if check["status"] == "failed"]
    assert [check["check"] for check in failed] == ["trial", "trial", "versions"]
    assert all(check["remedy"] for check in failed)
    assert all("cannot use" in check["detail"] for check in failed[:2])  # the GPUs are only declared
    assert "numba 0.1" in failed[2]["detail"]
    gpus = sorted(check["detail"] for check in checks if check["check"] == "gpus")
    assert gpus == ["2 × Card, at least 17 GB free on each", "2 × Card, at least 84 GB free on each"]


def test_torchrun_gets_the_gpus_of_a_node(in_project):
    write("ranks.py", RANKS)
    command = "command=torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ranks.py"
    words = ("resources.gpus=2", "seeds=1", "metric=score", NO_MLFLOW, f"ray.address={HEAD}")
    (cell,) = in_project("launch", command, *words).answer().json["cells"]
    assert means(cell) == {"score": 3, "gpus": 2}


def test_a_wrong_token_is_explained(in_project):
    assert "RAY_AUTH_TOKEN" in in_project(*SUBMIT, "--list", RAY_AUTH_TOKEN="wrong").answer(expect=2).text


def test_a_job_is_submitted_stopped_resumed_and_fetched(cluster, in_project, here):
    sweep = ("ablation=own.yaml", "x=0,1", "resources.gpus=0", "resources.parallel=1", NO_MLFLOW)
    first_job = in_project(*SUBMIT, *sweep, "--detach").answer().json["job"]
    wait_for(lambda: len(started(here)) == 2)
    assert [trial["gpu"] for trial in started(here)] == ["", ""], "a trial that asks for no GPU must see none"

    uploads = cluster.folder / HEAD_IP / "session_latest/runtime_resources/working_dir_files"
    uploaded = {path.name for path in uploads.rglob("*")}
    assert uploaded >= {"table.txt", "helper.py", "heads.yaml"}
    assert uploaded.isdisjoint({".env", ".gitignore"})

    in_project(*SUBMIT, "--stop", first_job).answer()
    (here / "hold").unlink()
    resumed = in_project(*SUBMIT, *sweep).answer()
    assert "1 ran, 1 reused" in resumed.text
    jobs = in_project(*SUBMIT, "--list").answer().json["jobs"]
    assert [job["status"] for job in jobs if job["sweep"] == "own"] == ["STOPPED", "SUCCEEDED"]

    fetched = in_project(*SUBMIT, "--fetch", resumed.json["job"], "--to", here / "back").answer().dir
    results = sweeper.load(fetched)
    assert results.cells.score.tolist() == [0, 7]
    assert results.attachment(1, "where")["resumed"] == "half way"
    assert (fetched / "report.html").exists()


def test_a_command_is_submitted_with_what_it_is_keyed_by(in_project, here):
    script = write("fit/run.py", "import sys, tools\nprint('score:', tools.total() * int(sys.argv[-1]))\n")
    write("fit/tools.py", "def total():\n    return sum(map(int, open('data/table.txt')))\n")
    words = (f"command=python {script}", "files=data", "x=2", "seeds=1", NO_MLFLOW, f"out={here / 'out'}")
    in_project(*SUBMIT, *words).answer()
    assert sweeper.load(here / "out").cells.score.tolist() == [14]


def test_under_a_plain_ray_job_submit_the_results_go_to_the_home_folder(cluster):
    write("plain/simple.py", "def train(params, trial):\n    return {'score': 5}\n")
    launch = ("python", "-m", "sweeper.launch", "objective=simple.py:train", "seeds=1", "name=plain", NO_MLFLOW)
    done = cluster.run("ray", "job", "submit", "--address", DASHBOARD, "--working-dir", "plain", "--", *launch)
    assert done.returncode == 0, done.stdout + done.stderr
    (folder,) = cluster.home.glob("sweeps/plain-*")
    assert sweeper.load(folder).cells.score.tolist() == [5]
