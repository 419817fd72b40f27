import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import sweeper
from tests.conftest import calls, write
from tests.fewshot.conftest import tiny_params
from tests.processes import alive, wait_for
from tests.tracking.test_mlflow import runs

SEARCH = ("lr=tag(log,interval(1e-5,1))", "search.trials=12", "resources.cpus=1")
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
    held = [psutil.Process(int(pid)) for pid in set(Path("holding").read_text().split())]
    return [*command.process.children(recursive=True), *held]


def history(answer):
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


def test_a_pruned_search_is_the_same_inline_and_on_ray(launch, on_ray, tiny):
    words = [f"{key}={value}" for key, value in tiny_params(tiny, "bica").items()]
    words += [
        "search=lr_steps",
        "search.trials=8",
        "search.width=2",
        "train.epochs=3",
        "train.batches=2",
        "eval.batches=3",
    ]
    words += ["seeds=2", "resources.cpus=1", "mlflow.enabled=false"]
    inline = launch(*words, "out=inline")
    assert inline.json["trials"]["pruned"]
    for parallel in (1, 2):
        assert history(on_ray(*words, f"resources.parallel={parallel}", f"out=ray{parallel}")).equals(history(inline))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_heads_ablation_runs_quietly_and_on_loopback_alone(start, cli):
    words = ["ablation=heads", "model.layers=1", "model.heads=2,12", "seeds=1", "train.epochs=1", "train.batches=1"]
    words += ["train.tasks=1", "eval.batches=1", "eval.tasks=1"]
    cli("launch", *words, "--dry-run")  # caches the model
    trace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-o",
        "trace.txt",
    ]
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
    assert [run.info.status for run in runs()[1]] == ["FINISHED"] * 5
    assert all(
        "review" in (answer.dir / name).read_text() for name in ("report.html", "table.md", "table.tex", "results.csv")
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(toy, start, cli, launch, number):
    write("held.py", HELD)
    write("hold", "final")
    words = (toy, "objective=held.py:train")
    command = start("launch", *words)
    wait_for(lambda: Path("holding").exists() and Path("sweeps/mlflow.db").exists())
    # Curves arrive while a trial runs.
    wait_for(lambda: any("alive" in run.data.metrics for run in runs(level="trial")[1]))
    status = cli("status").json
    assert (status["status"], status["trials"]["planned"], status["trials"]["running"] > 0) == ("running", 4, True)
    assert cli("report").json["status"] == "running"
    assert "is held by process" in launch(*words, expect=2).text
    assert launch(toy, "mlflow.enabled=true", "name=beside").counts == (4, 0)
    assert any(run.info.status == "RUNNING" for run in runs(level="trial")[1])
    family = family_of(command)
    os.killpg(command.process.pid, number) if number == signal.SIGINT else command.process.send_signal(number)
    answer = command.answer(expect=130, seconds=30)
    assert "To resume:\n  python -m sweeper.launch ablation=toy.yaml objective=held.py:train" in answer.text
    wait_for(lambda: not alive(family), 10)
    ended = Counter(run.info.status for run in runs()[1])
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
    wait_for(
        lambda: (
            any(run.info.status == "RUNNING" for run in runs(level="trial")[1])
            and len(sweeper.load().trials) == len(calls())
        )
    )
    family = family_of(command)
    command.process.kill()
    wait_for(lambda: not alive(family), 30)
    Path("hold").unlink()
    resumed = launch(*words, "mlflow.enabled=true")
    assert history(resumed).equals(history(calm))
    assert resumed.counts[1] >= 10
    assert len(calls()) == len(set(calls())) == 30
    assert Counter((run.data.tags["sweeper.level"], run.info.status) for run in runs()[1]) == {
        ("sweep", "FINISHED"): 1, ("cell", "FINISHED"): 2, ("trial", "FINISHED"): 30,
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


def test_a_ray_that_does_not_start_is_explained(toy, launch, monkeypatch):
    def fail(**_):
        raise Exception("The current node timed out during startup.\nThis could happen because…")

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("sweeper.cluster.connection._forget_token", lambda: None)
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


def test_brief_trials_do_not_keep_a_lost_worker_from_being_replaced(on_ray, monkeypatch):
    """Nor does its being slow to start."""
    monkeypatch.setattr("sweeper.execution.tune.ACTOR_SECONDS", 0.3)
    write(
        "brief.py",
        """
import glob, os, time

def train(params, trial):
    open(f"worker-{os.environ['SWEEPER_WORKER']}", "w").close()
    if len(glob.glob("worker-*")) == 2 and not os.path.exists("died"):
        os.mkdir("died")
        os.kill(int(os.environ["SWEEPER_WORKER"]), 9)
        time.sleep(60)
    time.sleep(0.2 * (len(glob.glob("worker-*")) < 3))
    return {"score": 1}
""",
    )
    words = ["objective=brief.py:train", "seeds=200", "resources.cpus=1", "resources.parallel=2"]
    assert on_ray(*words).counts == (200, 0)
    assert len(list(Path().glob("worker-*"))) == 3


def test_the_doctor_passes_this_machine_and_names_what_it_cannot_reach(shared_ray, cli, here, monkeypatch):
    checks = {check["check"]: check for check in cli("doctor").json["checks"]}
    assert checks.keys() == {"disk", "mlflow", "ray", "trial", "cards", "hub", "versions"}
    assert checks["trial"]["status"] == "ok"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://someone:hunter2@127.0.0.1:1")
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    answer = cli("doctor", "127.0.0.1:1", "--out", write("a file", "") / "sweeps", expect=1)
    assert [(check["check"], check["status"], bool(check["remedy"])) for check in answer.json["checks"]] == [
        (name, "failed", True) for name in ("disk", "mlflow", "ray")
    ]
    assert "hunter2" not in answer.text


def test_brief_trials_that_travel_together_each_run_once_around_a_slow_one_a_failure_and_a_death(on_ray):
    write(
        "many.py",
        """
        import os, time

        def train(params, trial):
            print(trial.seed, file=open("calls.txt", "a"))
            time.sleep(trial.seed == 30)
            assert trial.seed != 60
            if trial.seed == 90 and not os.path.exists("died"):
                os.mkdir("died")
                os.kill(int(os.environ["SWEEPER_WORKER"]), 9)
                time.sleep(60)
            return {"score": trial.seed}
        """,
    )
    answer = on_ray("objective=many.py:train", "seeds=200", "resources.cpus=1", expect=1)
    assert sweeper.load(answer.dir).trials.score.dropna().tolist() == [*range(60), *range(61, 200)]
    assert calls().count("90") == 2
    assert len(calls()) in (201, 202)  # the result before the death may die with the worker


def test_results_that_die_with_the_mailbox_are_made_again_and_go_to_no_other_trial(on_ray):
    write(
        "many.py",
        """
        import os, psutil

        def train(params, trial):
            if trial.seed in (40, 80, 120) and not os.path.exists(f"died{trial.seed}"):
                os.mkdir(f"died{trial.seed}")
                for process in psutil.Process(int(os.environ["SWEEPER_WORKER"])).parent().children():
                    if process.name().startswith("ray::Mailbox"):
                        process.kill()
                        open("killed", "w").close()
            return {"score": trial.seed}
        """,
    )
    answer = on_ray("objective=many.py:train", "seeds=200", "resources.cpus=1")
    assert Path("killed").exists()
    assert sweeper.load(answer.dir).trials.score.tolist() == list(range(200))


def test_a_node_that_ray_finds_low_on_memory_fails_its_trials_by_that_name(start, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "15000")  # by when the trial runs
    write("slow.py", "import time\ndef train(p, t):\n    time.sleep(600)\n")
    answer = start("launch", "objective=slow.py:train", "seeds=1", "trial.retries=0").answer(expect=1)
    assert "its node ran low on memory" in answer.text
    assert "Traceback" not in answer.text
    assert "memory" in next((answer.dir / "logs").iterdir()).read_text().split("\n\n", 1)[1]


def test_a_library_that_a_function_imports_is_loaded_once_unless_the_environment_is_touched(on_ray):
    for name, line, expected in (("plain", "pass", 1), ("careful", "os.environ['X'] = '1'", 0)):
        body = f"    {line}\n    loaded = 'scipy.signal' in sys.modules\n    import scipy.signal\n"
        write(f"{name}.py", f"import os, sys\ndef train(p, t):\n{body}    return {{'score': loaded}}\n")
        assert on_ray(f"objective={name}.py:train", "seeds=1").json["cells"][0]["metrics"]["score"]["mean"] == expected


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
