"""The Ray that a launch starts for itself: it is quiet, stays on loopback, and leaves the program as it was."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import write
from tests.tracking.runs import local_runs

pytestmark = pytest.mark.integration


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_heads_ablation_runs_quietly_and_on_loopback_alone(start, cli):
    words = ["ablation=heads", "model.layers=1", "model.heads=2,12", "seeds=1", "train.epochs=1", "train.batches=1"]
    words += ["train.tasks=1", "eval.batches=1", "eval.tasks=1", "search.budget=1"]
    cli("launch", *words, "--dry-run")  # caches the model
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-o", "trace.txt"]
    trace += ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    bare = [
        f"--unset={name}"
        for name in os.environ
        if name.startswith(("MLFLOW_", "RAY_", "HF_HUB_DISABLE_TELEMETRY", "PYTEST_")) or name == "CI"
    ]
    answer = start("launch", *words, prefix=["env", *bare, *trace]).answer()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', Path("trace.txt").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert [cell["axes"] for cell in answer.json["cells"]] == [{"model.heads": 2}, {"model.heads": 12}]
    assert all(cell["metrics"]["test/cov_score"]["mean"] > 0 for cell in answer.json["cells"])
    assert not re.search(r"\bray\b|Warning|INFO|pid=", answer.text.replace(str(answer.dir), ""), re.I)
    assert local_runs().statuses() == ["FINISHED"] * 7  # the sweep, and each cell with a search trial and a seed
    assert all(
        "review" in (answer.dir / name).read_text() for name in ("report.html", "table.md", "table.tex", "results.csv")
    )


def test_a_ray_that_does_not_start_is_explained(toy, launch, monkeypatch):
    def fail(**_):
        raise Exception("The current node timed out during startup.\nThis could happen because…")

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    monkeypatch.setattr("ray.init", fail)
    said = launch(toy, "runner=ray", expect=2).json["error"]
    assert "Ray did not start (The current node timed out during startup)" in said
    assert "runner=inline" in said


def test_run_twice_from_a_script_on_ray():
    write("helper.py", "def double(x):\n    return 2 * x\n")
    write(
        "script.py",
        """
        import json, multiprocessing, os, sweeper
        from helper import double

        def doubled(x):
            return double(x)

        def train(params, trial):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return {"score": pool.apply(doubled, [params["x"]])}

        before = dict(os.environ)
        found = [sweeper.run(train, grid={"x": xs}, seeds=1, mlflow={"enabled": False}) for xs in ([1], [1, 2])]
        changed = [name for name in ("HOME", "RAY_AUTH_TOKEN") if os.environ.get(name) != before.get(name)]
        print(json.dumps([found[1].cells.score.tolist(), found[1].counts["ran"], changed]))
        """,
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=240)
    assert json.loads(done.stdout or "null") == [[2, 4], 1, []], done.stderr


def test_the_doctor_passes_this_machine_and_names_what_it_cannot_reach(shared_ray, cli, here, monkeypatch):
    checks = {check["check"]: check for check in cli("doctor").json["checks"]}
    assert checks.keys() == {"disk", "mlflow", "ray", "trial", "gpus", "hub", "versions"}
    assert checks["trial"]["status"] == "ok"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://someone:hunter2@127.0.0.1:1")
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    answer = cli("doctor", "127.0.0.1:1", "--out", write("a file", "") / "sweeps", expect=1)
    assert [(check["check"], check["status"], bool(check["remedy"])) for check in answer.json["checks"]] == [
        (name, "failed", True) for name in ("disk", "mlflow", "ray")
    ]
    assert "hunter2" not in answer.text


LITTERED = """
import gc, threading, time
from sweeper.cluster import connection
from sweeper.execution import resources

def litter(held):
    while held:
        cycle = [held.pop()]
        cycle.append(cycle)
        del cycle
        [[] for _ in range(2000)]
        time.sleep(0.001)

with connection.connected(None, resources.this_machine()):
    import ray
    threading.Thread(target=litter, args=[[ray.put(0) for _ in range(3000)]], daemon=True).start()
print(gc.isenabled())
"""


def test_the_driver_outlives_garbage_that_another_thread_collects_while_ray_ends():
    done = subprocess.run([sys.executable, "-c", LITTERED], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
