"""Workspaces at an address: on moto's S3 server on loopback, and on a file system that has folders."""

import shutil
import uuid
from pathlib import Path

import fsspec
import pytest

import sweeper
from tests.conftest import calls, write
from tests.processes import free_port, wait_for


@pytest.fixture(scope="module")
def s3():
    """Yield the file system of an S3 server that has one empty bucket."""
    from moto.server import ThreadedMotoServer

    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            patch.setenv(f"AWS_{name}", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        files = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
        files.mkdir("bucket")
        yield files
    server.stop()


@pytest.fixture
def machine(here, monkeypatch):
    """Return a function that switches to a named machine, which is to say to its cache."""
    return lambda name: monkeypatch.setenv("SWEEPER_CACHE", str(here / name))


@pytest.fixture(params=["s3", "file"])
def address(request, here):
    if request.param == "file":
        return f"file://{here}/far away"
    request.getfixturevalue("s3")
    return f"s3://bucket/{uuid.uuid4().hex}/sweeps"


def test_machines_take_turns_and_nothing_runs_twice(toy, launch, cli, machine, address):
    words = (toy, f"out={address}", "lr=tag(log,interval(1e-5,1))", "search.budget=4")
    machine("first")
    first = launch(*words)
    machine("second")
    assert launch(*words, "--dry-run").json["trials"]["to_run"] == 0
    assert launch(*words).json["cells"] == first.json["cells"]
    fresh = launch(*words, "--fresh")
    machine("first")
    before = len(calls())
    assert launch(*words).counts[0] == 0
    assert len(calls()) == before
    assert sweeper.load(first.dir).trials.seconds.tolist() == sweeper.load(fresh.dir).trials.seconds.tolist()
    machine("third")
    assert cli("status", "--out", address).json["status"] == "finished"
    assert cli("status", address).json["sweeps"][0]["trials"]["done"] == sum(first.counts)
    assert len(sweeper.load(f"{address}/{first.dir.name}").cells) == 2
    assert not Path("s3:").exists()


HELD = """
import os, time

def train(params, trial):
    resumed = trial.restore()
    trial.save("half way")
    while params["x"] == 2 and os.path.exists("hold"):
        time.sleep(0.05)
    trial.attach("resumed", resumed)
    return {"score": params["x"]}
"""


def test_a_sweep_whose_machine_is_gone_resumes_on_another(s3, start, launch, machine):
    write("held.py", HELD)
    write("hold", "")
    words = ("objective=held.py:train", "x=0,1,2", "seeds=1", "out=s3://bucket/lost", "runner=inline")
    machine("first")
    command = start("launch", *words, "mlflow.enabled=false")

    def copied(pattern):
        return len(s3.glob(f"bucket/lost/ledger/0/{pattern}"))

    wait_for(lambda: copied("trials/*/*.json") == 2 and copied("checkpoints/*") == 1)
    command.process.kill()
    command.process.wait()
    shutil.rmtree("first")
    Path("hold").unlink()
    machine("second")
    answer = launch(*words)
    assert answer.counts == (1, 2)
    assert [sweeper.load(answer.dir).attachment(row, "resumed") for row in range(3)] == [None, None, "half way"]
    assert not s3.glob("bucket/lost/ledger/0/checkpoints/*")


def test_a_store_that_cannot_be_used_is_refused_before_any_work(s3, toy, launch, cli, machine):
    machine("first")
    for out in ("s3://misspelt/sweeps", "nosuch://bucket"):
        assert out in launch(toy, f"out={out}", expect=2).json["error"]
    assert not Path("calls.txt").exists()
    assert not s3.exists("misspelt")
    assert "no sweep in s3://bucket/empty" in cli("report", "--out", "s3://bucket/empty", expect=2).text


def test_a_store_that_fails_later_only_falls_behind(launch, machine, here):
    write(
        "o.py",
        "import os\ndef train(p, t):\n    os.system('mv far gone; touch far')\n    return {'score': 1}\n",
    )
    words = ("objective=o.py:train", "seeds=1", f"out=file://{here}/far/sweeps")
    machine("first")
    assert "the next launch here copies them" in launch(*words).text
    Path("far").unlink()
    launch(*words)
    machine("second")
    assert launch(*words).counts == (0, 1)
