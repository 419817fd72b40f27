"""What a worker job asks the queue for. That follows from a trial's request and from the partition's nodes."""

import math
import os
import re
from dataclasses import dataclass

from sweeper.cluster.slurm import commands
from sweeper.cluster.slurm.commands import Options, SlurmError
from sweeper.config.spec import seconds_in
from sweeper.errors import Refusal, nearest
from sweeper.execution import resources
from sweeper.execution.gpus import GB_PER_MIB
from sweeper.execution.resources import ROUNDING, Node, ResourceRequest
from sweeper.plan.cells import Plan

USUAL_MINUTES = 24 * 60
CORES_PER_GPU = 4
MOST_GB_PER_GPU = 32.0
RAY_GB = 1.0  # Ray's own processes in a job

_OURS = ("job-name", "output", "error", "array", "nodes", "ntasks", "ntasks-per-node", "export", "wait", "clusters")
_HAVE_KEYS = ("partition", "time")
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")


@dataclass(frozen=True)
class Partition:
    """The part of a cluster that worker jobs go to. It may be several of Slurm's partitions."""

    name: str
    nodes: list[Node]
    addresses: list[str]
    most_minutes: float


@dataclass(frozen=True)
class JobSize:
    """What each worker job is."""

    options: Options
    node: Node
    """Trials are expected to find these resources in it."""
    least_gb: float
    """A job offers trials at least this much memory, so that one always fits."""
    partition: Partition


def size_jobs(plan: Plan) -> JobSize:
    """Return the size of a plan's worker jobs, and refuse one that Slurm would not run."""
    settings = plan.spec.slurm
    name = settings.partition or os.environ.get("SBATCH_PARTITION")
    with commands.as_if_on_login_node():
        try:
            listing = commands.call("sinfo", "--all", "--Node", "--noheader", "--format=%P|%o|%c|%m|%G|%l")
        except SlurmError as error:
            raise Refusal(f"cluster=slurm, but Slurm cannot be reached ({error}). Launch on a login node.") from None
        size = size_for(plan, read_partition(listing, name))
        try:
            commands.call("sbatch", "--test-only", *commands.flags(size.options), "--wrap=true")
        except SlurmError as error:
            raise Refusal(
                f"Slurm refuses a worker job with {' '.join(commands.flags(size.options))} ({error}). Set what it "
                "needs in slurm.options, as in slurm.options.account=NAME."
            ) from None
    return size


def read_partition(listing: str, name: str | None) -> Partition:
    """Return the named partitions, or else the default one, from `sinfo`'s lines for each node."""
    rows = [line.split("|") for line in listing.splitlines() if line.count("|") == 5]
    known = {row[0].removesuffix("*") for row in rows}
    name = name or next((row[0].removesuffix("*") for row in rows if row[0].endswith("*")), None)
    if name is None:
        raise Refusal(f"This cluster has no default partition, so set slurm.partition. {nearest('', known)}")
    for part in name.split(","):
        if part not in known:
            raise Refusal(f"slurm.partition={name}: there is no partition {part}. {nearest(part, known)}")
    nodes, addresses, limits = [], [], []
    for partition, address, cpus, mebibytes, generic, limit in rows:
        if partition.removesuffix("*") in name.split(","):
            memory_gb = int(mebibytes.rstrip("+")) * GB_PER_MIB
            is_declared = memory_gb > RAY_GB  # where the site declares no memory, Slurm lists 1 MB
            nodes.append(Node(int(cpus.rstrip("+")), _gpus_in(generic), memory_gb if is_declared else math.inf))
            addresses.append(address)
            limits.append(minutes_in(limit) or math.inf)
    return Partition(name, nodes, addresses, min(limits))


def size_for(plan: Plan, partition: Partition) -> JobSize:
    """Return a job for one trial, or for one GPU with the trials that share it. `slurm.options` has the last word."""
    given = _given_options(plan.spec.slurm.options)
    request = resources.request_for(plan, partition.nodes, local=False)
    if reason := resources.shortfall(request, partition.nodes):
        raise Refusal(f"In the partition {partition.name}, {reason}. Ask for less, or choose another slurm.partition.")
    options: dict[str, object] = {"partition": partition.name, "time": _minutes(plan.spec.slurm.time, partition)}

    gpus = _given_gpus(given)
    if gpus is None:
        gpus = math.ceil(request.gpus)
        if gpus:
            options["gres"] = f"gpu:{gpus}"
            if "gres" in given:  # it names something other than GPUs
                given["gres"] = f"{given['gres']},gpu:{gpus}"
    hosts = [node for node in partition.nodes if request.slots(node) and node.gpus >= gpus] or partition.nodes

    cpus = _cores(request, gpus, hosts)
    if "cpus-per-task" in given:
        cpus = _whole_number("cpus-per-task", given["cpus-per-task"])
    elif not given.keys() & {"cpus-per-gpu", "exclusive"}:
        options["cpus-per-task"] = cpus

    memory_gb = _memory_gb(request, cpus, gpus, hosts)
    if math.isfinite(memory_gb) and not given.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}:
        options["mem"] = "0" if "exclusive" in given else f"{round(memory_gb / GB_PER_MIB)}M"
    node = Node(cpus, gpus, max(memory_gb - RAY_GB, request.memory_gb))
    if reason := resources.shortfall(request, [node]):
        raise Refusal(f"With these slurm.options a trial does not fit into a worker job: {reason}.")
    return JobSize(options | given, node, request.memory_gb, partition)


def minutes_in(text: str) -> int | None:
    """Return the minutes in a time such as `2h`, or in Slurm's `90`, `1:30:00` or `2-12`, or else None."""
    seconds = seconds_in(text)
    if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text):
        seconds = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1)))
    elif re.fullmatch(r"\d+(:\d+){0,2}", text):
        parts = text.split(":")
        units = (3600, 60, 1) if len(parts) == 3 else (60, 1)
        seconds = sum(int(part) * unit for part, unit in zip(parts, units))
    return math.ceil(seconds / 60) if seconds else None


def _minutes(asked: object, partition: Partition) -> int:
    """Return a job's time limit. A job over its partition's limit would wait for ever, so that is refused."""
    if asked is None:
        return int(min(USUAL_MINUTES, partition.most_minutes))
    minutes = minutes_in(str(asked))
    if minutes is None:
        raise Refusal(f"slurm.time={asked}: give a time such as 4h, 90m or 04:00:00.")
    if minutes > partition.most_minutes:
        raise Refusal(f"slurm.time={asked}, but the partition {partition.name} allows {partition.most_minutes:g}m.")
    return minutes


def _given_options(options: Options) -> dict[str, object]:
    """Return the user's options under `sbatch`'s names, and refuse those that would break a worker job."""
    given = {}
    for key, value in options.items():
        name = key.lstrip("-").replace("_", "-")
        if name in _HAVE_KEYS:
            raise Refusal(f"slurm.options.{key}: set slurm.{name} instead.")
        if name in _OURS or len(name) == 1:
            raise Refusal(f"slurm.options.{key} cannot be set. Use sbatch's long names, other than {', '.join(_OURS)}.")
        if value is not None and value is not False:
            given[name] = ",".join(map(str, value)) if isinstance(value, list) else value
    return given


def _given_gpus(given: Options) -> int | None:
    """Return how many GPUs the user's options ask for, or None if they name none."""
    for name in _GPU_OPTIONS:
        if name in given:
            return _whole_number(name, str(given[name]).rpartition(":")[2])
    return _gpus_in(str(given.get("gres", ""))) or None


def _whole_number(name: str, value: object) -> int:
    """Return the number that an option gives."""
    if not str(value).isdecimal():
        raise Refusal(f"slurm.options.{name} must end in a whole number, not in {value}.")
    return int(str(value))


def _gpus_in(generic_resources: str) -> int:
    """Count the GPUs in text such as `gpu`, `gpu:2` or `gpu:a100:4(S:0-1),shard:8`."""
    count = 0
    for resource in re.sub(r"\(.*?\)", "", generic_resources).split(","):
        name, *details = resource.split(":")
        if name == "gpu":
            count += int(details[-1]) if details and details[-1].isdecimal() else 1
    return count


def _cores(request: ResourceRequest, gpus: int, hosts: list[Node]) -> int:
    """Return a job's cores: a trial's, or for GPUs a few each, but no more than a node has for each of its GPUs."""
    least = math.ceil(request.cpus)
    if not (gpus and request.gpus):
        return least
    wanted = max(CORES_PER_GPU * gpus, math.ceil(request.cpus * int(gpus / request.gpus + ROUNDING)))
    fair = min(int(node.cpus * gpus / max(gpus, node.gpus)) for node in hosts)
    return max(least, min(wanted, fair))


def _memory_gb(request: ResourceRequest, cpus: int, gpus: int, hosts: list[Node]) -> float:
    """Return a job's memory: its part of a node's, or what a trial needs if that is more. It may be infinite."""
    most_gb = max(node.memory_gb for node in hosts)
    if math.isinf(most_gb):
        return most_gb
    if gpus:
        fair_gb = min(MOST_GB_PER_GPU * gpus, *(node.memory_gb * gpus / max(gpus, node.gpus) for node in hosts))
    else:
        fair_gb = min(node.memory_gb * cpus / node.cpus for node in hosts)
    needed_gb = request.memory_gb + RAY_GB if request.memory_gb else 0
    return math.floor(min(most_gb, max(fair_gb, needed_gb)) / GB_PER_MIB + ROUNDING) * GB_PER_MIB
