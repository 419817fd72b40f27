"""The package as it is installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY

pytestmark = pytest.mark.integration

QUICK = ("runner=inline", "mlflow.enabled=false", "seeds=1")


def run(*command, **options):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def copy_source(target):
    """Copy what a release is built from into a git repository of its own."""
    for folder in ("sweeper", "search_spaces"):
        shutil.copytree(REPOSITORY / folder, target / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, target / file)
    git = ["git", "-C", target, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "-m", "test")


def install(requirement, site):
    """Install sweeper alone into the folder `site`."""
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--disable-pip-version-check"]
    run(sys.executable, "-m", "pip", "install", *options, "--target", site, requirement)


def installed_files(site):
    """Return the content of each file of the installed package and of its command, by relative path."""
    files = [site / "bin" / "sweeper", *(path for path in (site / "sweeper").rglob("*") if path.is_file())]
    return {file.relative_to(site): file.read_bytes() for file in files if "__pycache__" not in file.parts}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Install sweeper from a wheel and from git, delete the source, and return the folder that holds both copies."""
    folder = tmp_path_factory.mktemp("install")
    source = folder / "source"
    copy_source(source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder / "dist", source)
    install(next(folder.glob("dist/*.whl")), folder / "from_wheel")
    install(f"git+{source.as_uri()}", folder / "from_git")
    shutil.rmtree(source)
    return folder


@pytest.fixture
def launch_installed(sites):
    """Return a function that runs the installed `sweeper launch`, and returns its JSON."""
    site = sites / "from_wheel"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    # -S leaves out site.py, which would follow this environment's link to the checkout.
    command = [sys.executable, "-S", site / "bin" / "sweeper", "launch", "--json"]
    return lambda *words: json.loads(run(*command, *words, env=variables))


def test_a_wheel_and_git_install_the_same_files(sites):
    assert installed_files(sites / "from_git") == installed_files(sites / "from_wheel")


def test_the_built_in_ablations_are_found(launch_installed, cli):
    in_checkout = cli("launch", "ablation=heads", "--dry-run").json["cells"]
    assert len(in_checkout) > 1
    assert launch_installed("ablation=heads", "--dry-run")["cells"] == in_checkout


def test_a_function_runs(launch_installed, toy):
    assert Path(launch_installed(toy, "depth=1", *QUICK)["dir"], "report.html").exists()


def test_the_built_in_trainer_runs(launch_installed, tiny):
    answer = launch_installed("model=tfidf", f"data={tiny / 'topics.csv'}", "eval.batches=2", *QUICK)
    assert Path(answer["dir"], "report.html").exists()


def test_a_command_runs(launch_installed):
    (cell,) = launch_installed("command=echo score={x} seed {seed}", "x=3", *QUICK)["cells"]
    assert cell["metrics"]["score"]["mean"] == 3
