"""Real clusters for tests. Each lives in a network namespace of its own, which has only a loopback interface."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.conftest import write
from tests.processes import wait_for

RAY_IS_READY = "--block"  # `ray start --block` prints this last
RAY_START = ("ray", "start", "--block", "--object-store-memory=100000000", "--include-log-monitor=false")
HOLD_NAMESPACE = "ip link set lo up && echo holding && exec sleep infinity"

# This stand-in lists two GPUs, of the size that the node's environment gives.
NVIDIA_SMI = """#!/bin/sh
for n in 0 1; do
  case $1 in
    -L) echo "GPU $n: Card (UUID: GPU-$n)" ;;
    *) echo "${GPU_MIB:-16000}" ;;
  esac
done
"""


class Cluster:
    """A network namespace, and the daemons that run in it.

    Attributes:
        folder: A temporary folder with a short path, for the daemons' files and logs.
        home: The home folder of everything that runs in the cluster.
        env: The variables of everything that runs in the cluster.
        inside: The words to put before a command so that it runs in the namespace.
    """

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        write(self.home / "ray_bootstrap_config.yaml", "{}")  # without it, a head probes cloud metadata addresses
        write(folder / "bin/nvidia-smi", NVIDIA_SMI).chmod(0o755)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),  # for Matplotlib's fonts
            "HF_HUB_OFFLINE": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_worker_niceness": "0",  # or a test that runs beside this one would starve the workers
            # No test needs these, and they would take most of the time.
            "RAY_enable_metrics_collection": "false",
            "RAY_enable_worker_prestart": "false",
            "RAY_prestart_worker_first_driver": "false",
        }
        self.inside = []
        self._daemons = []
        holder = self.start("namespace", "unshare", "--net", "sh", "-c", HOLD_NAMESPACE, ready="holding")
        self.inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]

    def start(self, name, *command, ready=RAY_IS_READY, **variables):
        """Start a daemon in the namespace, wait until its log holds the text `ready`, and return its process."""
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            daemon = psutil.Popen(
                self._words(command),
                cwd="/",
                env=os.environ | self.env | variables,
                stdout=file,
                stderr=file,
                start_new_session=True,  # Linux shares the cores by session, and a starved node fails to start
            )
        self._daemons.append(daemon)
        wait_for(lambda: ready in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        return daemon

    def run(self, *command):
        """Run a command in the namespace to its end, and return the completed process."""
        return subprocess.run(
            self._words(command), env=os.environ | self.env, capture_output=True, text=True, timeout=240
        )

    def close(self):
        """Kill every daemon."""
        for daemon in self._daemons:
            kill_with_descendants(daemon)

    def _words(self, command):
        """Return the words that run `command` in the namespace."""
        return [*self.inside, *(str(word) for word in command)]


def kill_with_descendants(process):
    """Kill a process that a test started, and everything below it, as if its machine had lost power."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@contextmanager
def private_cluster():
    """Yield a cluster with no daemon yet. Skip the test where namespaces cannot be made."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode != 0:
        pytest.skip("needs iproute2 and the right to make namespaces")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            cluster.close()


def wait_while_running(command, condition, seconds=120):
    """Wait until `condition()` holds. Fail with the output of `command` if that ends first."""
    wait_for(lambda: condition() or command.process.poll() is not None, seconds)
    assert condition(), command.err.read_text()


def count_checkpoints(workspace):
    """Return how many trials' checkpoints have reached the driver."""
    return len(list(Path(workspace, "ledger/0/checkpoints").glob("[!.]*")))
