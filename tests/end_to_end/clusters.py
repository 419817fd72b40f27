"""Real Ray clusters, each in a network namespace of its own."""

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

from sweeper.cluster.connection import QUIET
from tests.conftest import write
from tests.processes import wait_for

# Lists two cards of the size that the node's environment gives.
NVIDIA_SMI = """#!/bin/sh
for n in 0 1; do case $1 in -L) echo "GPU $n: Card (UUID: GPU-$n)";; *) echo "${CARD_MIB:-16000}";; esac; done
"""


class Cluster:
    def __init__(self, temp):
        self.temp, self.project = temp, temp / "project"
        self.project.mkdir()
        write(temp / "bin/nvidia-smi", NVIDIA_SMI).chmod(0o755)
        write(temp / "home/ray_bootstrap_config.yaml", "{}")
        self.env = {name: value for name, value in QUIET.items() if "USAGE" in name or "UV" in name} | {
            "HOME": str(temp / "home"),
            "PATH": f"{temp}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_period_ms": "500",
            "HF_HUB_OFFLINE": "1",
        }
        self.processes = []

    def start_head(self, *command, **options):
        up = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        head = self.spawn("head", "unshare", "--net", *up, *command, **options)
        self.inside = ["nsenter", f"--net=/proc/{head.pid}/ns/net"]
        return head

    def spawn(self, name, *command, ready="--block", **env):
        log = self.temp / f"{name}.log"
        with log.open("w") as file:
            process = psutil.Popen(list(map(str, command)), env=os.environ | self.env | env, stdout=file, stderr=file)
        self.processes.append(process)
        wait_for(lambda: ready in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def remove(self, process):
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


@contextmanager
def private_cluster():
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode:
        pytest.skip("needs iproute2 and the right to make namespaces")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        made = Cluster(Path(temp))
        try:
            yield made
        finally:
            for process in made.processes:
                made.remove(process)
