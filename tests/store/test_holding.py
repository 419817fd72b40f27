"""Holding a sweep's folder on file systems whose locks cannot be trusted."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from filelock import FileLock

from sweeper import locks
from sweeper.errors import Refusal
from sweeper.store import holding
from sweeper.store.formats import write_versioned
from sweeper.store.workspace import Workspace

# This launch is on the machine node1, whose file system has no locks. It dies holding both of the workspace's.
DIES_WITHOUT_LOCKS = """
import errno, fcntl, os, pathlib, socket
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
socket.gethostname = lambda: "node1"
from sweeper import locks
from sweeper.store.workspace import Workspace
locks.LEASE_SECONDS = 0.5
workspace = Workspace(pathlib.Path("sweeps"))
with workspace.held(pathlib.Path("sweeps/one")), workspace.lock:
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    monkeypatch.setattr(holding, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(holding, "SILENT_SECONDS", 0.5)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(locks, "_has_locks", {})


@pytest.mark.integration
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_requeued_launch_takes_over_from_a_dead_one_on_another_machine(here, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    subprocess.run([sys.executable, "-c", DIES_WITHOUT_LOCKS], check=True)
    monkeypatch.setattr(fcntl, "flock", flock)
    workspace = Workspace(here / "sweeps")
    with workspace.held(here / "sweeps/one"):
        assert workspace.running() == {here / "sweeps/one"}
    assert not workspace.running()


def test_a_lock_that_the_server_keeps_for_a_crashed_machine_is_broken(here):
    folder = here / "sweeps/one"
    write_versioned(folder / holding.HOLDER, {"pid": 1, "host": "node1", "beats": True})
    with FileLock(folder / holding.LOCK), Workspace(here / "sweeps").held(folder):
        assert socket.gethostname() in (folder / holding.HOLDER).read_text()


@pytest.mark.parametrize("locks_are_shared", [True, False])
def test_a_live_launch_on_another_machine_keeps_its_sweep(here, monkeypatch, locks_are_shared):
    monkeypatch.setattr(holding, "SILENT_SECONDS", 60)
    folder = here / "sweeps/one"
    with ExitStack() as first:
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(socket, "gethostname", lambda: "node1")
            first.enter_context(Workspace(here / "sweeps").held(folder))
        if not locks_are_shared:
            (folder / holding.LOCK).unlink()
        with pytest.raises(Refusal, match="on node1"), Workspace(here / "sweeps").held(folder):
            pass
        assert Workspace(here / "sweeps").running() == {folder}
