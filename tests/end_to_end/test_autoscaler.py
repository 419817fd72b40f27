"""Ray's own autoscalers, on the provider that starts nodes as local processes."""

import json
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import sweeper
from tests.conftest import write
from tests.end_to_end.clusters import private_cluster
from tests.processes import alive, wait_for

HEAD_ID = "f" * 51 + "00000"
OBJECTIVE = """
import os, time

def train(params, trial):
    resumed = trial.restore()
    trial.save("begun")
    with open(params["board"] + "/started", "a") as board:
        print(os.environ["SWEEPER_WORKER"], file=board)
    while os.path.exists(params["board"] + "/hold"):
        time.sleep(0.1)
    return {"score": trial.gpus, "cards": len(os.environ["CUDA_VISIBLE_DEVICES"]), "resumed": bool(resumed)}
"""


def start_head(cluster, version):
    worker = {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.05,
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
            "gpu": worker | {"min_workers": 0},
        },
        "auth": {},
        "upscaling_speed": 10,
        "file_mounts": {},
        **{f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{name}_start_ray_commands": [] for name in ("head", "worker")},
        "cluster_synced_files": [],
    }
    variables = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(version - 1),
    }
    variables |= (
        dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD_ID) if version == 2 else {}
    )
    cluster.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    command = ["ray", "start", "--block", "--head", "--num-cpus=2", "--num-gpus=0", "--include-dashboard=false"]
    command += ["--object-store-memory=100000000", f"--temp-dir={cluster.temp}/head", "--disable-usage-stats"]
    return cluster.start_head(
        *command, f"--autoscaling-config={write('cluster.json', json.dumps(config))}", **variables
    )


def raylets(head):
    found = []
    for process in head.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (process.name() == "raylet")
    return alive(found)


@pytest.mark.parametrize("version", [1, 2])
def test_gpu_workers_start_at_zero_and_one_is_lost_and_all_go(start, here, version):
    write("own.py", OBJECTIVE)
    write("started", "")
    write("hold", "")
    with private_cluster() as cluster:
        head = start_head(cluster, version)
        words = ["launch", "objective=own.py:train", "metric=score", f"board={here}", "seeds=4", "mlflow.enabled=false"]
        options = {"prefix": cluster.inside, "env": cluster.env | {"RAY_ADDRESS": "127.0.0.1:6379"}}
        refused = start(*words, "resources.gpus=2", **options).answer(expect=2)
        assert "resources.gpus=2, but no node has more than 1" in refused.text
        command = start(*words, **options)
        wait_for(lambda: len(Path("started").read_text().split()) == 2 or command.process.poll() is not None)
        assert "Waiting for the cluster to add a node: resources.gpus=1" in command.err.read_text()
        assert len(raylets(head)) == 3
        wait_for(lambda: len(list(Path("sweeps/ledger/0/checkpoints").glob("[!.]*"))) == 2)
        cluster.remove(psutil.Process(int(Path("started").read_text().split()[0])).parent())
        wait_for(lambda: "tried again" in command.err.read_text())
        Path("hold").unlink()
        trials = sweeper.load(command.answer().dir).trials
        assert (trials.score.tolist(), trials.cards.tolist(), trials.resumed.sum()) == ([1] * 4, [1] * 4, 1)
        wait_for(lambda: len(raylets(head)) == 1)
