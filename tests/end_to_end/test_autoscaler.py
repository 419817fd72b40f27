"""Both of Ray's autoscalers, on its provider that starts nodes as local processes."""

import json
from contextlib import suppress
from pathlib import Path

import psutil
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
from tests.processes import alive, wait_for

pytestmark = pytest.mark.integration

HEAD_ID = "f" * 51 + "00000"  # the provider expects this id

# Each trial notes its worker's process id in the file `started`, and then waits while the file `hold` exists.
OBJECTIVE = """
import os, time

def train(params, trial):
    resumed = trial.restore()
    trial.save("begun")
    with open(params["board"] + "/started", "a") as board:
        print(os.environ["SWEEPER_WORKER"], file=board)
    while os.path.exists(params["board"] + "/hold"):
        time.sleep(0.1)
    return {"score": trial.gpus, "visible": len(os.environ["CUDA_VISIBLE_DEVICES"]), "resumed": bool(resumed)}
"""


def launcher_config(version):
    """Return the cluster launcher's configuration for a head without GPUs and up to 2 workers with one each."""
    worker_resources = {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}
    return {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.05,
        "upscaling_speed": 10,
        "provider": {
            "type": "external",  # by its own name it needs a file that Ray's wheel lacks
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": version == 2,
            "head_node_id": HEAD_ID,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": worker_resources, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
    }


def start_head(cluster, version):
    """Start a head with that version of the autoscaler, configured where the cluster launcher would put its file."""
    config = write(cluster.home / "ray_bootstrap_config.yaml", json.dumps(launcher_config(version)))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "0"}
    if version == 2:
        variables["RAY_enable_autoscaler_v2"] = "1"
        variables["RAY_CLOUD_INSTANCE_ID"] = HEAD_ID
        variables["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = HEAD_ID
    command = [*RAY_START, "--head", "--num-cpus=2", "--num-gpus=0"]
    command += ["--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={cluster.folder}/head"]
    return cluster.start("head", *command, f"--autoscaling-config={config}", **variables)


def count_nodes(head):
    """Return how many nodes are up. Each has one raylet, and the provider starts them all below the head."""
    raylets = []
    for process in head.children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "raylet":
                raylets.append(process)
    return len(alive(raylets))


def started_workers():
    """Return the process id of the worker of each trial that has started."""
    return [int(pid) for pid in Path("started").read_text().split()]


@pytest.fixture(scope="module")
def autoscaled(request):
    """Yield a cluster with the version of the autoscaler that the test asks for, and its head's process."""
    with private_cluster() as cluster:
        yield cluster, start_head(cluster, request.param)


@pytest.fixture
def start_launch(autoscaled, start, here):
    """Return a function that starts a sweep of three trials on the cluster."""
    cluster, _ = autoscaled
    write("own.py", OBJECTIVE)
    write("started", "")
    write("hold", "")
    sweep = ("objective=own.py:train", "metric=score", f"board={here}", "seeds=3", "mlflow.enabled=false")
    variables = cluster.env | {"RAY_ADDRESS": "127.0.0.1:6379"}
    return lambda *words: start("launch", *sweep, *words, prefix=cluster.inside, env=variables)


@pytest.mark.parametrize("autoscaled", [1], indirect=True)
def test_a_request_that_no_node_type_meets_is_refused(start_launch):
    assert "resources.gpus=2, but no node has more than 1" in start_launch("resources.gpus=2").answer(expect=2).text


@pytest.mark.parametrize("autoscaled", [1, 2], indirect=True)
def test_gpu_workers_start_at_zero_and_one_is_lost_and_all_go(autoscaled, start_launch):
    _, head = autoscaled
    launch = start_launch()
    wait_while_running(launch, lambda: len(started_workers()) == 2)
    assert "Waiting for the cluster to add a node: resources.gpus=1" in launch.err.read_text()
    assert count_nodes(head) == 3

    wait_for(lambda: count_checkpoints("sweeps") == 2)
    raylet = psutil.Process(started_workers()[0]).parent()
    kill_with_descendants(raylet)
    wait_while_running(launch, lambda: "tried again" in launch.err.read_text())
    Path("hold").unlink()

    trials = sweeper.load(launch.answer().dir).trials
    assert trials.score.tolist() == [1, 1, 1]
    assert trials.visible.tolist() == [1, 1, 1]
    assert trials.resumed.sum() == 1
    wait_for(lambda: count_nodes(head) == 1)
