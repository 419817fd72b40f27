"""What a node has, what a trial asks for, and how many trials therefore run at once."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeper.errors import Refusal
from sweeper.execution import nvidia
from sweeper.plan.cells import Plan

USABLE_MEMORY = 0.85  # of a machine's; the rest is left to the system, Ray and the driver
ROUNDING = 1e-9


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory_gb: float
    """This is infinite for a node that is yet to be added, if its kind does not declare its memory."""
    gpu_type: str | None = None
    """This is Ray's name for its type of GPU, such as "T4"."""
    gpu_gb: float | None = None
    """This is the memory of its smallest GPU."""


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one trial asks for."""

    cpus: float
    gpus: float
    memory_gb: float
    gpu_type: str | None = None
    """If set, the trial must get this type of GPU."""

    @property
    def threads(self) -> int:
        """The number of threads that the trial may use."""
        return max(1, int(self.cpus))

    def slots(self, node: Node) -> int:
        """Return how many such trials fit on a node at once."""
        if self.gpu_type not in (None, node.gpu_type):
            return 0
        limits = [node.cpus / self.cpus]
        if self.gpus >= 1:
            limits.append(node.gpus / self.gpus)
        elif self.gpus > 0:  # a fraction comes from one GPU, so 0.4 packs two trials on each
            limits.append(node.gpus * int(1 / self.gpus + ROUNDING))
        if self.memory_gb:
            limits.append(node.memory_gb / self.memory_gb)
        return int(min(limits) + ROUNDING)


def _container_limit(name: str) -> list[int]:
    """Return the numbers in one of the control group's limit files, or none if there is no such limit."""
    try:
        words = Path("/sys/fs/cgroup", name).read_text().split()
    except OSError:
        return []
    return [] if "max" in words else [int(word) for word in words]


def this_machine() -> Node:
    """Return the resources that this process may use, within its container's limits."""
    cpus = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cpus = len(os.sched_getaffinity(0))
    if limit := _container_limit("cpu.max"):
        quota, period = limit
        cpus = max(1, min(cpus, quota // period))
    memory = min([psutil.virtual_memory().total, *_container_limit("memory.max")])
    gpus = nvidia.count()
    return Node(cpus, gpus, USABLE_MEMORY * memory / 1e9, gpu_gb=nvidia.smallest_gb() if gpus else None)


def describe(request: ResourceRequest) -> str:
    """Describe a trial's part of this machine, as in "2 cores (AMD EPYC 7B13) each"."""
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    cores = "1 core" if request.threads == 1 else f"{request.threads} cores"
    text = f"{cores} ({processor})"
    if request.gpus:
        models = " or ".join(dict.fromkeys(nvidia.names()))
        text += f" and at most {request.gpus:g} {models}"
    return f"{text} each"


def request_for(plan: Plan, nodes: Sequence[Node], local: bool) -> ResourceRequest:
    """Return what each of a plan's trials asks for, before `Packing` divides the GPUs.

    Unless the spec says, that is one GPU where there are any, and one core. On a `local` machine it is more cores if
    they would otherwise idle. The choice ignores the ledger and `resources.parallel`, because the number of threads can
    alter a result's last digits.
    """
    asked = plan.spec.resources
    gpus = asked.gpus
    if gpus is None:
        gpus = 1.0 if any(node.gpus for node in nodes) else 0.0
    if gpus > 1 and gpus != int(gpus):
        raise Refusal(f"resources.gpus={gpus:g}: above 1, use a whole number.")
    memory_gb = asked.memory_gb
    if memory_gb is None:  # an estimate limits how many run at once, but never refuses a sweep
        estimated = max(cell.base.checked.memory_gb for cell in plan.cells)
        largest = max((node.memory_gb for node in nodes if node.cpus and node.gpus >= gpus), default=0)
        memory_gb = min(estimated, largest)
    cpus = asked.cpus or 1.0
    if local and asked.cpus is None:
        at_once = min(ResourceRequest(1, gpus, memory_gb).slots(nodes[0]), plan.manifest.planned)
        cpus = nodes[0].cpus // max(1, at_once)
    return ResourceRequest(cpus, gpus, memory_gb)


def shortfall(request: ResourceRequest, nodes: Sequence[Node]) -> str | None:
    """Return why no node can run a trial, or None if one can."""
    if any(request.slots(node) for node in nodes):
        return None
    holder = "this machine has" if len(nodes) == 1 else "no node has more than"
    for name in ("gpus", "cpus", "memory_gb"):
        wanted = getattr(request, name)
        most = max((getattr(node, name) for node in nodes), default=0)
        if wanted > most:
            return f"resources.{name}={wanted:g}, but {holder} {most:.3g}"
    return f"No node has {request.cpus:g} CPUs, {request.gpus:g} GPUs and {request.memory_gb:.3g} GB together"


def check(request: ResourceRequest, nodes: Sequence[Node], on_cluster: bool = False) -> None:
    """Refuse a request that no node can meet."""
    reason = shortfall(request, nodes)
    if reason is None:
        return
    message = f"{reason}. Ask for less, or use a cluster that has it."
    if on_cluster:
        message += " If the cluster adds nodes by itself, ray.wait=true waits for them."
    raise Refusal(message)
