"""The package as it is installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import jsonschema
import pytest
import ray

from sweeper import catalog
from sweeper.cluster import autoscaler, kuberay
from sweeper.planning import plan_sweep
from tests.conftest import REPOSITORY

CLUSTER = REPOSITORY / "scripts" / "cluster"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs(source, toy, tiny, here):
    for name in ("sweeper", "search_spaces", "pyproject.toml", "README.md", "LICENSE"):
        (here / "source").mkdir(exist_ok=True)
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, here / "source" / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
        wanted = next(Path("dist").glob("*.whl"))
    else:
        git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run(*git, *words)
        wanted = f"git+{(here / 'source').as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", wanted)
    shutil.rmtree("source")

    def sweeper(*words):
        # Without site.py, the link to the checkout in this environment is not followed.
        paths = os.pathsep.join([str(here / "site"), sysconfig.get_path("purelib")])
        return json.loads(
            run(sys.executable, "-S", "site/bin/sweeper", *words, "--json", env=os.environ | {"PYTHONPATH": paths})
        )

    assert len(sweeper("launch", "ablation=heads", "--dry-run")["cells"]) == 18
    quick = ("runner=inline", "mlflow.enabled=false", "seeds=1")
    words = (toy,) if source == "wheel" else ("model=tfidf", f"data={tiny / 'topics.csv'}", "eval.batches=2")
    assert Path(sweeper("launch", *words, *quick)["dir"], "report.html").exists()
    (cell,) = sweeper("launch", "command=echo score={x} seed {seed}", "x=3", *quick)["cells"]
    assert cell["metrics"]["score"]["mean"] == 3


def test_the_cluster_launcher_file_fits_rays_schema():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    content = catalog.read_yaml(CLUSTER / "ray-cluster.yaml")
    assert not list(jsonschema.Draft7Validator(schema).iter_errors(content))
    assert list(jsonschema.Draft7Validator(schema).iter_errors(content | {"max_worker": 1}))


def test_the_rayjob_names_a_sweep_that_plans_and_the_pinned_ray(public_data):
    spec = catalog.read_yaml(CLUSTER / "rayjob.yaml")["spec"]
    assert plan_sweep(spec["entrypoint"].split()[3:]).manifest.planned == 210
    assert f"ray=={spec['rayClusterSpec']['rayVersion']}" in (REPOSITORY / "constraints.txt").read_text().split()


def test_the_autoscalers_node_kinds_are_read_from_both_files():
    spec = catalog.read_yaml(CLUSTER / "rayjob.yaml")["spec"]["rayClusterSpec"]
    resource = {"metadata": {"name": "heads", "namespace": "default"}, "spec": spec}
    assert kuberay.node_types(resource) == [{"CPU": 16, "GPU": 4, "memory": 64 * 2**30}]
    assert not kuberay.node_types({"spec": spec | {"enableInTreeAutoscaling": False}})
    assert autoscaler.launcher_node_types(catalog.read_yaml(CLUSTER / "ray-cluster.yaml")) == [{"CPU": 48, "GPU": 4}]


def test_the_slurm_script_starts_a_head_and_a_worker_and_launches(here):
    """Slurm's commands and Ray's are stand-ins that note how they were called."""
    stand_ins = {
        "scontrol": "printf 'localhost\\nsecond\\n'",
        "ray": "",
        "srun": 'echo "$*" >>srun.txt',
        "python": 'echo "$*"',
    }
    for name, body in stand_ins.items():
        (here / name).write_text(f"#!/bin/sh\n{body}\n")
        (here / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "x", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "16", "SLURM_GPUS_ON_NODE": "4"}
    slurm["SLURM_MEM_PER_NODE"] = "1000"
    launched = run(
        "bash",
        CLUSTER / "slurm.sbatch",
        "model=tfidf",
        env=os.environ | slurm | {"PATH": f"{here}:{os.environ['PATH']}"},
    )
    assert plan_sweep(launched.split()[2:]).spec.ray.address == "127.0.0.1:20007"
    head, worker = sorted(Path("srun.txt").read_text().splitlines())
    assert "--head" in head
    assert "--cpus-per-task=16 --mem=1000M --nodelist=second ray start --address 127.0.0.1:20007" in worker
    assert "--num-cpus 16 --num-gpus 4 --memory 786432000" in worker
