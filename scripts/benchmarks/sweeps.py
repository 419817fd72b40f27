"""Whole processes: 40 trials of a second that import torch, two at a time."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.one_second import PARALLEL, TRIALS

from sweeper.executors import cluster
from sweeper.objectives import own_mlflow

TRIAL = Path(__file__).with_name("one_second.py")
LAUNCH = ["-m", "sweeper.launch"]
COMMANDS = {
    "ours": [*LAUNCH, f"objective={TRIAL}:train", "metric.name=score", f"x=range({TRIALS})", "seeds=1",
             f"resources.parallel={PARALLEL}", "resources.cpus=1", "resources.gpus=0"],
    "sweep": [TRIAL, "tune"],
    "sweep_reuse": [TRIAL, "tune_reuse"],
    "sweep_hydra": [TRIAL, "--multirun", f"+x=range({TRIALS})",
                    "hydra/launcher=joblib", f"hydra.launcher.n_jobs={PARALLEL}"],
}  # fmt: skip


def environment(home: str) -> dict[str, str]:
    """Stock Ray and MLflow reach out to the network unless told not to. Their other settings stay stock."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    silent = {name: value for name, value in cluster.QUIET.items() if "USAGE_STATS" in name or "UV_RUN" in name}
    places = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(cluster.PACKAGE.parent)}
    kept = {name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
    return kept | silent | own_mlflow.QUIET | places | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def _seconds(command: list) -> float:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment(folder), capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return time.perf_counter() - started


def measure(cases: list[str], rounds: int) -> dict[str, dict[str, float]]:
    times = {name: [] for name in ["ours", *cases] if cases}
    for _ in range(rounds):
        for name, found in times.items():
            found.append(_seconds(COMMANDS[name]))
    return {
        case: {"ours": statistics.median(times["ours"]), "baseline": statistics.median(times[case])} for case in cases
    }
