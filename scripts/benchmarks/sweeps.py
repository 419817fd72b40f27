"""These cases time whole processes. `measure` times 40 trials of a second that import torch, two at a time."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import verdict as tuned
from benchmarks.one_second import PARALLEL, TRIALS

from sweeper import load, storage
from sweeper.cluster import connection
from sweeper.objectives import own_mlflow

TRIAL = Path(__file__).with_name("one_second.py")
LAUNCH = ["-m", "sweeper.launch"]
STATUS = ["-m", "sweeper", "status"]
BARE_RAY = "import time, ray.tune; ray.init(include_dashboard=False); print(time.time())"
COMMANDS = {
    "ours": [*LAUNCH, f"objective={TRIAL}:train", "metric.name=score", f"x=range({TRIALS})", "seeds=1",
             f"resources.parallel={PARALLEL}", "resources.cpus=1", "resources.gpus=0"],
    "sweep": [TRIAL, "tune"],
    "sweep_reuse": [TRIAL, "tune_reuse"],
    "sweep_hydra": [TRIAL, "--multirun", f"+x=range({TRIALS})",
                    "hydra/launcher=joblib", f"hydra.launcher.n_jobs={PARALLEL}"],
}  # fmt: skip


def environment(home: str) -> dict[str, str]:
    """Return variables under which Ray and MLflow stay off the network, and otherwise run as they come."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    silent = {name: value for name, value in connection.QUIET.items() if "USAGE_STATS" in name or "UV_RUN" in name}
    places = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(connection.PACKAGE.parent)}
    places |= {"SWEEPER_CACHE": str(storage.cache_dir())}
    kept = {name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
    return kept | silent | own_mlflow.QUIET | places | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def _runner() -> Iterator[Callable[..., tuple[float, str]]]:
    """Yield a function that runs Python in one new folder, and returns its seconds and its last line."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def run(*command: object) -> tuple[float, str]:
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *command], cwd=folder, env=environment(folder), capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(done.stderr[-2000:])
            return time.perf_counter() - started, done.stdout.strip().rpartition("\n")[2]

        yield run


def _seconds(command: list) -> float:
    """Return the seconds that a command takes in a new folder."""
    with _runner() as run:
        return run(*command)[0]


def first_trial(rounds: int) -> dict:
    """Time a command until its first trial starts. The baseline is importing Tune and `ray.init`.

    This also times `--help`, `status`, and launching the finished sweep again.
    """
    launch = [
        *LAUNCH,
        f"objective={TRIAL.with_name('clock.py')}:train",
        "metric=score",
        "seeds=2",
        "resources.gpus=0",
        "--json",
    ]
    found = defaultdict(list)
    for _ in range(rounds):
        with _runner() as run:
            began = time.time()
            found["ours"].append(load(json.loads(run(*launch)[1])["dir"]).trials.score.min() - began)
            for name, command in {"relaunch": launch, "help": [*LAUNCH, "--help"], "status": STATUS}.items():
                found[name].append(run(*command)[0])
            began = time.time()
            found["baseline"].append(float(run("-c", BARE_RAY)[1]) - began)
    return {name: statistics.median(times) for name, times in found.items()}


def verdict(rounds: int) -> dict:
    """Time a tuned ablation until its verdicts, and give the cells' validation accuracies. See `verdict.py`."""
    words = [f"{key}={value}" for key, value in tuned.SHORT.items()] + [f"learner={','.join(tuned.CELLS)}"]
    with _runner() as run:
        ours, answer = run(*LAUNCH, *words, "preset=paper", "search=lr_steps", "seeds=auto", "--json")
        baseline, theirs = run(tuned.__file__)
    answer = json.loads(answer)
    found = {f"{cell['axes']['learner']}": cell["metrics"]["val/acc"]["mean"] for cell in answer["cells"]}
    found |= {f"baseline_{name}": score for name, score in json.loads(theirs).items()}
    unsettled = sum(comparison["verdict"] == "open" for comparison in answer["comparisons"])
    return {"ours": ours, "baseline": baseline, "trials": answer["trials"]["ran"], "open": unsettled, **found}


def workers(rounds: int) -> dict:
    """Count the workers that are busy on average. The baseline is how many there are."""
    with _runner() as run:
        return json.loads(run(TRIAL.with_name("many_workers.py"))[1])


def measure(cases: list[str], rounds: int) -> dict[str, dict[str, float]]:
    """Time our sweep and each rival's in turn, and return the medians."""
    if not cases:
        return {}
    times = {name: [] for name in ["ours", *cases]}
    for _ in range(rounds):
        for name, found in times.items():
            found.append(_seconds(COMMANDS[name]))
    return {
        case: {"ours": statistics.median(times["ours"]), "baseline": statistics.median(times[case])} for case in cases
    }
