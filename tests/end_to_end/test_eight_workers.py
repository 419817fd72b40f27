"""Eight workers at once on a real Ray cluster of two nodes with declared GPUs."""

import re
from pathlib import Path

import psutil
import pytest

import sweeper
from tests.conftest import write
from tests.end_to_end.clusters import RAY_START, private_cluster, wait_while_running

pytestmark = [pytest.mark.integration, pytest.mark.slow]

HEAD = "127.0.0.2:6379"

# Once all eight are there, each trial saves its checkpoint, fills its folder, and dies. Its next attempt finds both.
OBJECTIVE = """
import os, signal, time
from pathlib import Path
import numpy as np

def wait_for_all(board, stage, seed):
    (board / f"{stage}-{seed}").write_text(f"{os.environ['NODE']} {os.environ['CUDA_VISIBLE_DEVICES']}")
    while len(list(board.glob(f"{stage}-*"))) < 8 or (stage == "restored" and (board / "hold").exists()):
        time.sleep(0.2)

def train(params, trial):
    board = Path(params["board"])
    saved = trial.restore()
    if saved is None:
        weights = np.full(params["mb"] * 10**6, trial.seed, np.uint8)
        wait_for_all(board, "arrived", trial.seed)
        trial.save({"weights": weights})
        trial.folder.mkdir(parents=True)
        (trial.folder / ".note").write_text("first")
        os.kill(os.getpid(), signal.SIGKILL)
    score = int(saved.pop("weights")[-1])
    (trial.folder / "notes.txt").write_text((trial.folder / ".note").read_text() + " second")
    (trial.folder / "large.bin").write_bytes(bytes(9_000_000))
    trial.attach("copy.bin", trial.folder / "large.bin")
    wait_for_all(board, "restored", trial.seed)
    return {"score": score}
"""


def start_node(cluster, number, gpus, *words, hidden=None):
    """Start the node 127.0.0.`number` with 4 CPUs for each GPU. To it, the folder `hidden` looks empty."""
    ip = f"127.0.0.{number}"
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden] if hidden else []
    own = [f"--node-ip-address={ip}", f"--temp-dir={cluster.folder / ip}", "--dashboard-agent-listen-port=0"]
    size = [f"--num-cpus={4 * gpus}", f"--num-gpus={gpus}", "--min-worker-port=0", "--max-worker-port=0"]
    return cluster.start(ip, *hide, *RAY_START, *own, *size, *words, NODE=ip)


def peak_gb(process):
    """Return the most memory that a process has held."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e9


@pytest.mark.parametrize("gpus_on_head", [4, 0])
def test_eight_small_trials_use_eight_gpus_and_their_checkpoints_do_not_fill_the_driver(start, here, gpus_on_head):
    """The second node cannot see the workspace, so with no GPU on the head, every checkpoint is uploaded."""
    write("own.py", OBJECTIVE)
    hold = write("hold", "")
    (here / "out").mkdir()
    words = ("objective=own.py:train", f"board={here}", "mb=500", "seeds=8", "metric=score", "resources.gpus=0.25")
    with private_cluster() as cluster:
        cluster.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_health_check_period_ms": "10000"}
        head = start_node(cluster, 2, gpus_on_head, "--head", "--port=6379", "--include-dashboard=false")
        start_node(cluster, 3, 8 - gpus_on_head, f"--address={HEAD}", hidden=here / "out")
        where = ("out=out", f"ray.address={HEAD}", "mlflow.enabled=false")
        launch = start("launch", *words, *where, prefix=cluster.inside, env=cluster.env)
        wait_while_running(launch, lambda: len(list(here.glob("restored-*"))) == 8, seconds=900)
        (server,) = [child for child in head.children(recursive=True) if "FileServer" in " ".join(child.cmdline())]
        peaks = {"driver": peak_gb(psutil.Process(launch.process.pid)), "file server": peak_gb(server)}
        print(peaks)
        hold.unlink()
        results = sweeper.load(launch.answer().dir)

    assert len({file.read_text() for file in here.glob("arrived-*")}) == 8
    assert sum(peaks.values()) < 1.5
    assert results.trials.score.tolist() == list(range(8))
    assert {results.attachment(row, "notes.txt").read_text() for row in range(8)} == {"first second"}
    assert {results.attachment(row, "copy.bin").stat().st_size for row in range(8)} == {9_000_000}
