"""scripts/gpu_check.py on the CPU, where it also holds every learner equal to its plain loop."""

import json
import subprocess
import sys

from sweeper import catalog
from sweeper.fewshot import learners
from tests.conftest import REPOSITORY

BLOCKED = ["ray", "optuna", "mlflow", "hydra", "omegaconf", "pydantic", "pydantic_core", "annotated_types", "numba"]
START = f"""
import runpy, socket, sys
sys.modules.update(dict.fromkeys({BLOCKED}))
socket.socket.connect = None
sys.path.insert(0, {str(REPOSITORY / "scripts")!r})
%s
runpy.run_path({str(REPOSITORY / "scripts" / "gpu_check.py")!r}, run_name="__main__")
"""


def check(*words, before=""):
    command = [sys.executable, "-c", START % before, "--device", "cpu", "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True, env={"OMP_NUM_THREADS": "1"})
    assert done.stdout, done.stderr[-3000:]
    return done.returncode, json.loads(done.stdout)["cases"]


def test_it_covers_every_model_and_learner_without_the_sweeps_libraries():
    code, cases = check()
    assert (code, [name for name, case in cases.items() if not case["ok"]]) == (0, [])
    assert {*catalog.entries("model"), *learners.built_in()} <= {part for name in cases for part in name.split("/")}
    assert cases["distilbert/one_class/maml"]["seconds"].keys() == {"train", "plain train", "eval", "plain eval"}
    # Adam's steps at test time blow up the rounding in gradients near zero, so scores have only the script's bound.
    assert max(gap for case in cases.values() for name, gap in case["gaps"].items() if "scores" not in name) < 1e-3


def test_it_notices_a_wrong_gradient():
    first_order = "from sweeper.fewshot.learners.maml import Maml; Maml.second_order = False"
    code, cases = check("bica/one_class/maml", "bica/one_class/naive", before=first_order)
    assert (code, [case["ok"] for case in cases.values()]) == (1, [False, True])
    assert [case["gaps"]["repeated"] for case in cases.values()] == [0, 0]
