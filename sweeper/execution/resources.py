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
from sweeper.execution import gpu_demand, gpus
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
    """This is the free memory of its fullest GPU."""
    gpus_are_exclusive: bool = False
    """If true, only one process at a time may use a GPU."""
    is_here: bool = False
    """This is true for the machine that this process runs on."""
    gpu_ids: tuple[str, ...] = ()
    """If given, Ray and the trials must be shown only these of its GPUs."""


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
    visible = gpus.visible()
    chosen = gpus.available(visible)
    gpu_ids: tuple[str, ...] = ()
    if chosen != visible or any(gpu.id.startswith("MIG") for gpu in chosen):
        gpu_ids = tuple(gpu.id for gpu in chosen)
    return Node(
        cpus=cpus,
        gpus=len(chosen),
        memory_gb=USABLE_MEMORY * memory / 1e9,
        gpu_type=gpus.APPLE if chosen and chosen[0].name == gpus.APPLE else None,
        gpu_gb=gpus.least_free_gb(chosen),
        gpus_are_exclusive=any(gpu.is_exclusive for gpu in chosen),
        is_here=True,
        gpu_ids=gpu_ids,
    )


def describe(request: ResourceRequest) -> str:
    """Describe a trial's part of this machine, as in "2 cores (AMD EPYC 7B13) each"."""
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    cores = "1 core" if request.threads == 1 else f"{request.threads} cores"
    text = f"{cores} ({processor})"
    if request.gpus:
        models = " or ".join(dict.fromkeys(gpu.name for gpu in gpus.visible()))
        text += f" and at most {request.gpus:g} {models}"
    return f"{text} each"


def request_for(plan: Plan, nodes: Sequence[Node], local: bool) -> ResourceRequest:
    """Return what each of a plan's trials asks for, before `Packing` divides the GPUs.

    Unless the spec says, that is one GPU where there is one that the objective may and can use.
    """
    gpu_count = plan.spec.resources.gpus
    if gpu_count is None:
        gpu_count = 1.0 if _wants_gpus(plan, nodes) and not why_gpus_go_unused(plan, nodes) else 0.0
    if gpu_count > 1 and gpu_count != int(gpu_count):
        raise Refusal(f"resources.gpus={gpu_count:g}: above 1, use a whole number.")
    return request_with(gpu_count, plan, nodes, local)


def request_with(gpu_count: float, plan: Plan, nodes: Sequence[Node], local: bool) -> ResourceRequest:
    """Return the request of a plan's trials that take so many GPUs.

    Unless the spec says, that is one core. On a `local` machine it is more cores if they would otherwise idle. The
    choice ignores the ledger and `resources.parallel`, because the number of threads can alter a result's last digits.
    """
    asked = plan.spec.resources
    memory_gb = asked.memory_gb
    if memory_gb is None:  # an estimate limits how many run at once, but never refuses a sweep
        estimated = max(cell.base.checked.memory_gb for cell in plan.cells)
        largest = max((node.memory_gb for node in nodes if node.cpus and node.gpus >= gpu_count), default=0)
        memory_gb = min(estimated, largest)
    cpus = asked.cpus or 1.0
    if local and asked.cpus is None:
        at_once = min(ResourceRequest(1, gpu_count, memory_gb).slots(nodes[0]), plan.manifest.planned)
        cpus = nodes[0].cpus // max(1, at_once)
    return ResourceRequest(cpus, gpu_count, memory_gb)


def why_gpus_go_unused(plan: Plan, nodes: Sequence[Node]) -> str | None:
    """Return a note for the user if a plan's trials would take this machine's GPUs, but cannot use them."""
    if plan.spec.resources.gpus is not None or not _wants_gpus(plan, [node for node in nodes if node.is_here]):
        return None
    if reason := gpu_demand.why_unusable_here(plan):
        return f"Trials run on the CPU, although there is a GPU: {reason}."
    return None


def _wants_gpus(plan: Plan, nodes: Sequence[Node]) -> bool:
    """Return whether some trial may use a GPU of these nodes. Apple's lacks operations, and has to be asked for."""
    has_gpus = any(node.gpus and node.gpu_type != gpus.APPLE for node in nodes)
    return has_gpus and any(gpu_demand.cells_that_may_use_gpus(plan))


def shortfall(request: ResourceRequest, nodes: Sequence[Node]) -> str | None:
    """Return why no node can run a trial, or None if one can."""
    if any(request.slots(node) for node in nodes):
        return None
    holder = "this machine has" if len(nodes) == 1 and nodes[0].is_here else "no node has more than"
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
