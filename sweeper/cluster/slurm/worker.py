"""What runs inside a worker job: a Ray node with the job's resources, for as long as the head is there."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from sweeper.cluster import addresses, connection
from sweeper.cluster.slurm import commands
from sweeper.cluster.slurm.sizing import RAY_GB
from sweeper.execution import children, gpus, resources
from sweeper.execution.resources import Node

JOB_PREFIX = "slurm_job:"  # of the resource by which a Ray node names its job
CHECK_SECONDS = 5.0
HEAD_SILENT_SECONDS = 30.0
PARTING_SECONDS = 20.0  # for trials to put their files away; Slurm usually kills a job 30 seconds after its signal
OBJECT_STORE_BYTES = 200 << 20
_ONE_TASK_VARIABLES = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_PROCID", "SLURM_LOCALID")


def serve(head: str, expected: Node, least_gb: float) -> None:
    """Run a Ray node that joins the head at `host:port`, until the head is gone or Slurm ends the job."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # submitit would ignore it
    children.adopt_orphans()
    if not _answers(head):
        _cancel_waiting_jobs()
        sys.exit(f"Nothing answers at {head}. The launch has ended, or this node may not connect to its machine.")
    with connection.scratch_folder() as scratch:
        try:
            command = _ray_start(head, granted(expected, least_gb), scratch)
            node = subprocess.Popen(command, env=_variables(scratch), stdin=subprocess.DEVNULL)
            _wait_while_head_answers(node, head)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            children.end_descendants(PARTING_SECONDS)


def granted(expected: Node, least_gb: float) -> Node:
    """Return the resources that Slurm has given this job. Ray by itself would count the whole machine's."""
    cpus = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or expected.cpus)
    gpu_count = 0
    if expected.gpus:
        listed = [name for name in os.environ.get(gpus.VISIBLE, "").split(",") if name]
        gpu_count = len(listed) or int(os.environ.get("SLURM_GPUS_ON_NODE") or expected.gpus)
    mebibytes = (
        int(os.environ.get("SLURM_MEM_PER_NODE", 0))
        or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cpus
        or int(os.environ.get("SLURM_MEM_PER_GPU", 0)) * gpu_count
    )
    memory_gb = mebibytes * gpus.GB_PER_MIB - RAY_GB if mebibytes else resources.this_machine().memory_gb
    return Node(cpus, gpu_count, max(memory_gb, least_gb, RAY_GB))


def _ray_start(head: str, node: Node, scratch: Path) -> list[str]:
    """Return the command that starts the node. Its ports and its folder are its own, since jobs share machines."""
    return [
        *(sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"),
        f"--address={head}",
        f"--node-ip-address={addresses.towards(head.rpartition(':')[0])}",
        f"--num-cpus={node.cpus}",
        f"--num-gpus={node.gpus}",
        f"--memory={math.ceil(node.memory_gb * 1e3) * 10**6}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
        f"--resources={json.dumps({JOB_PREFIX + os.environ['SLURM_JOB_ID']: 1})}",
        f"--temp-dir={scratch}/ray",
        "--min-worker-port=0",
        "--max-worker-port=0",
        "--dashboard-agent-listen-port=0",
        "--include-log-monitor=false",
    ]


def _variables(scratch: Path) -> dict[str, str]:
    """Return the node's variables. Lightning and others would take some of Slurm's for orders to a distributed run."""
    variables = {name: value for name, value in os.environ.items() if name not in _ONE_TASK_VARIABLES}
    return variables | {
        "RAY_TMPDIR": str(scratch),
        "RAY_enable_worker_prestart": "false",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # Slurm has signalled the trials too, so none can finish
    }


def _wait_while_head_answers(node: "subprocess.Popen[bytes]", head: str) -> None:
    """Wait until the head has been silent for a while, or the node has ended."""
    last_answer = time.monotonic()
    while node.poll() is None and time.monotonic() - last_answer < HEAD_SILENT_SECONDS:
        with suppress(subprocess.TimeoutExpired):
            node.wait(CHECK_SECONDS)
        if _answers(head):
            last_answer = time.monotonic()
    if _answers(head):
        sys.exit(f"Ray ended with status {node.poll()}.")
    print(f"The launch at {head} has ended.")
    _cancel_waiting_jobs()


def _answers(head: str) -> bool:
    """Return whether something listens at the head's address."""
    host, _, port = head.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2 * CHECK_SECONDS).close()
    except OSError:
        return False
    return True


def _cancel_waiting_jobs() -> None:
    """Cancel the launch's jobs that have not started, in case its machine was lost before it could."""
    with suppress(commands.SlurmError):
        commands.call("scancel", "--state=PENDING", *commands.own_jobs(os.environ["SLURM_JOB_NAME"]))
