"""The example files in scripts/cluster/, as far as they can be checked without their clusters."""

import importlib.util
import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest

from sweeper import catalog
from sweeper.planning import plan_sweep
from tests.conftest import REPOSITORY, write

EXAMPLES = REPOSITORY / "scripts" / "cluster"

# These replace Slurm's and Ray's commands. They note how they were called, and start nothing.
STAND_INS = {
    "scontrol": "printf 'localhost\\nsecond\\n'",
    "ray": "",
    "srun": 'echo "$*" >>srun.txt',
    "python": 'echo "$*"',
}
SLURM_JOB = {
    "SLURM_JOB_NODELIST": "x",
    "SLURM_JOB_ID": "7",
    "SLURM_CPUS_PER_TASK": "16",
    "SLURM_GPUS_ON_NODE": "4",
    "SLURM_MEM_PER_NODE": "1000",
}


def test_the_cluster_launcher_file_fits_rays_schema():
    ray_folder = Path(importlib.util.find_spec("ray").origin).parent
    validator = jsonschema.Draft7Validator(json.loads((ray_folder / "autoscaler" / "ray-schema.json").read_text()))
    content = catalog.read_yaml(EXAMPLES / "ray-cluster.yaml")
    assert list(validator.iter_errors(content)) == []
    assert not validator.is_valid(content | {"max_worker": 1})


def test_the_rayjob_names_a_sweep_that_plans_and_the_pinned_ray(public_data):
    spec = catalog.read_yaml(EXAMPLES / "rayjob.yaml")["spec"]
    overrides = spec["entrypoint"].removeprefix("python -m sweeper.launch").split()
    assert plan_sweep(overrides).manifest.planned == 210
    pinned = (REPOSITORY / "constraints.txt").read_text().split()
    assert f"ray=={spec['rayClusterSpec']['rayVersion']}" in pinned


@pytest.mark.integration
def test_the_slurm_script_starts_a_head_and_a_worker_and_launches(toy, here):
    for name, body in STAND_INS.items():
        write(name, f"#!/bin/sh\n{body}\n").chmod(0o755)
    variables = os.environ | SLURM_JOB | {"PATH": f"{here}:{os.environ['PATH']}"}

    command = ["bash", EXAMPLES / "slurm.sbatch", toy]
    launched = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout

    overrides = launched.removeprefix("-m sweeper.launch").split()
    assert plan_sweep(overrides).spec.ray.address == "127.0.0.1:20007"
    head, worker = sorted(Path("srun.txt").read_text().splitlines())
    assert "--head" in head
    assert "--cpus-per-task=16 --mem=1000M --nodelist=second ray start --address 127.0.0.1:20007" in worker
    assert "--num-cpus 16 --num-gpus 4 --memory 786432000" in worker
