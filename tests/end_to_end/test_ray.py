import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import sweeper
from tests.conftest import calls, write
from tests.end_to_end.conftest import alive, wait_for
from tests.fewshot.conftest import tiny_params
from tests.tracking.test_mlflow import runs

SEARCH = ("lr=tag(log,interval(1e-5,1))", "search.trials=12", "resources.cpus=1")
# While the file `hold` names their role, final trials block, and search trials from the eleventh on.
HELD = """
import os, time, toy

def train(params, trial):
    trial.report(0, {"alive": 1})
    late = trial.role == "final" or len(open("calls.txt").readlines()) > 9
    while late and os.path.exists("hold") and trial.role == open("hold").read():
        open("holding", "w").close()
        time.sleep(0.1)
    return toy.train(params, trial)
"""


def history(answer):
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


def test_a_pruned_search_is_the_same_inline_and_on_ray(launch, start, tiny):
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
        assert history(start("launch", *words, f"resources.parallel={parallel}", f"out=ray{parallel}").answer()).equals(
            history(inline)
        )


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
    family = command.process.children(recursive=True)
    os.killpg(command.process.pid, number) if number == signal.SIGINT else command.process.send_signal(number)
    answer = command.answer(expect=130, seconds=30)
    assert "To resume:\n  python -m sweeper.launch ablation=toy.yaml objective=held.py:train" in answer.text
    wait_for(lambda: not alive(family), 10)
    assert {run.info.status for run in runs()[1]} == {"KILLED"}
    assert cli("status").json["status"] == "interrupted"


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
    family = command.process.children(recursive=True)
    command.process.kill()
    wait_for(lambda: not alive(family), 30)
    Path("hold").unlink()
    resumed = launch(*words, "mlflow.enabled=true")
    assert history(resumed).equals(history(calm))
    assert resumed.counts[1] >= 10
    assert len(calls()) == len(set(calls())) == 28
    assert Counter((run.data.tags["sweeper.level"], run.info.status) for run in runs()[1]) == {
        ("sweep", "FINISHED"): 1, ("cell", "FINISHED"): 2, ("trial", "FINISHED"): 28,
    }  # fmt: skip


def test_each_fault_costs_only_its_own_trial(start):
    write(
        "faults.py",
        """
        import os, re, signal

        def train(params, trial):
            kind, first = params["kind"], trial.restore() or 0
            with open("calls.txt", "a") as calls:
                print(kind, first, os.environ["HOME"], os.environ["OMP_NUM_THREADS"], file=calls)
            for step in range(first, 4):
                trial.report(step, {"score": step})
                trial.save(step + 1)
                if step == 1 and kind == "dies_once":
                    os.kill(os.getpid(), signal.SIGKILL)
            if kind == "dies":
                os._exit(1)
            if kind == "hangs":
                re.match("(a*)*b", "a" * 99)  # holds the interpreter lock
            if kind == "greedy":
                bytearray(10**15)
            return {"score": first}
        """,
    )
    words = (
        "objective=faults.py:train",
        "kind=dies_once,dies,hangs,greedy,fine",
        "seeds=1",
        "trial.timeout=3",
        "trial.retries=1",
    )
    answer = start("launch", *words, "resources.cpus=1").answer(expect=1)
    trials = sweeper.load(answer.dir).trials.set_index("kind")
    assert trials.state.tolist() == ["complete", "failed", "failed", "failed", "complete"]
    assert trials.loc["dies_once", ["score", "steps_reported"]].tolist() == [2, 4]
    assert "It was tried 2 times" in trials.error["dies"]
    assert "trial.timeout=3" in trials.error["hangs"]
    assert "Out of memory" in trials.error["greedy"]
    assert {tuple(call.split()[2:]) for call in calls()} == {(str(Path.home()), "1")}
    assert len(calls()) == 7
    assert start("launch", *words, "--dry-run").answer().json["trials"]["to_run"] == 3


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


def test_run_twice_from_a_script_on_ray():
    write("helper.py", "def double(x):\n    return 2 * x\n")
    write(
        "script.py",
        """
        import json, os, sweeper
        from helper import double

        def train(params, trial):
            return {"score": double(params["x"])}

        before = dict(os.environ)
        found = [sweeper.run(train, grid={"x": xs}, seeds=1, mlflow={"enabled": False}) for xs in ([1], [1, 2])]
        changed = [name for name in ("HOME", "RAY_AUTH_TOKEN") if os.environ.get(name) != before.get(name)]
        print(json.dumps([found[1].cells.score.tolist(), found[1].counts["ran"], changed]))
        """,
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=240)
    assert json.loads(done.stdout or "null") == [[2, 4], 1, []], done.stderr


def test_brief_trials_do_not_keep_a_lost_worker_from_being_replaced(start):
    write(
        "brief.py",
        """
import glob, os, time

def train(params, trial):
    open(f"worker-{os.getpid()}", "w").close()
    if len(glob.glob("worker-*")) == 2 and not os.path.exists("died"):
        os.mkdir("died")
        os._exit(1)
    time.sleep(0.2 * (len(glob.glob("worker-*")) < 3))
    return {"score": 1}
""",
    )
    words = ["objective=brief.py:train", "seeds=200", "resources.cpus=1", "resources.parallel=2"]
    assert start("launch", *words, "mlflow.enabled=false").answer().counts == (200, 0)
    assert len(list(Path().glob("worker-*"))) == 3
