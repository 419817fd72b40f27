"""A launch as the head of a Ray cluster whose other nodes are Slurm jobs."""

import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweeper import storage
from sweeper.cluster import addresses, connection, inventory
from sweeper.cluster.slurm import commands, worker
from sweeper.cluster.slurm.jobs import WorkerJobs
from sweeper.cluster.slurm.queue import SlurmQueue
from sweeper.cluster.slurm.sizing import JobSize, size_jobs
from sweeper.errors import Refusal
from sweeper.execution.losses import Fate, NoWorkers
from sweeper.execution.resources import Node
from sweeper.plan.cells import Plan

NAME_FILE = "job-name"


class SlurmNodes:
    """The nodes that worker jobs are, and those that more jobs would be."""

    def __init__(self, jobs: WorkerJobs, size: JobSize, most: int, note: Callable[[str], None]) -> None:
        self._jobs = jobs
        self._most = most
        self._note = note
        self._inventory = inventory.NodeInventory(note)
        self._typical = size.node
        self._worker_count = 0
        self._job_of_node: dict[str, str] = {}

    @property
    def typical(self) -> Node:
        """The resources of a worker: as expected, until one has joined."""
        return self._typical

    def present(self) -> list[Node]:
        """Return the workers that have joined."""
        workers = [node for node in self._inventory.present() if node.cpus]
        self._worker_count = len(workers)
        if workers:
            self._typical = replace(workers[-1], gpu_type=None)
        return workers

    def addable(self) -> list[Node]:
        """Return a node for each further job that may be submitted."""
        return [self._typical] * (self._most - self._worker_count)

    def want(self, count: int, busy_nodes: Collection[str]) -> None:
        """Say how many workers the trials need, and which nodes run one. Raises `NoWorkers` if none can be had."""
        joined = {}
        for ray_node in inventory.alive_nodes():
            for name in ray_node["Resources"]:
                if name.startswith(worker.JOB_PREFIX):
                    joined[ray_node["NodeID"]] = name.removeprefix(worker.JOB_PREFIX)
        self._job_of_node |= joined
        self._jobs.want(count, set(joined.values()), {joined[node] for node in busy_nodes if node in joined})
        while self._jobs.notes:
            self._note(self._jobs.notes.popleft())
        if self._jobs.failure:
            raise NoWorkers(self._jobs.failure)

    def fate(self, node_id: str | None, failed_at: float) -> Fate | None:
        """Return what had become of a node's job when one of its trials failed, or None until that is known."""
        return self._jobs.fate(self._job_of_node.get(node_id or "", ""), failed_at)


@contextmanager
def slurm_nodes(plan: Plan, note: Callable[[str], None]) -> Iterator[tuple[SlurmNodes, Path]]:
    """Start Ray's head here, and yield the nodes that jobs add to it, with a scratch folder. No job outlasts this."""
    size = size_jobs(plan)
    address = addresses.towards_any(size.partition.addresses)
    if address is None:
        raise Refusal(f"This machine has no route to the nodes of {size.partition.name}. Launch in a small job there.")
    folder = plan.folder / "slurm"
    most = plan.spec.slurm.workers
    with ExitStack() as stack:
        stack.enter_context(commands.as_if_on_login_node())
        name = _new_job_name(folder)
        head, scratch = stack.enter_context(connection.as_head(address))
        queue = SlurmQueue(name, folder, size.options, partial(worker.serve, head, size.node, size.least_gb))
        jobs = WorkerJobs(queue, most)
        nodes = SlurmNodes(jobs, size, most, note)
        stack.enter_context(queue.cancelled_afterwards())
        stack.enter_context(jobs.updating())
        note(f"Asking Slurm for up to {most} job(s) named {name}, each with {' '.join(commands.flags(size.options))}.")
        yield nodes, scratch


def _new_job_name(folder: Path) -> str:
    """Return a name for this launch's jobs, after cancelling any that the sweep's last launch has left."""
    with suppress(OSError, commands.SlurmError):
        if earlier := (folder / NAME_FILE).read_text(errors="replace").strip():
            commands.call("scancel", *commands.own_jobs(earlier))
    shutil.rmtree(folder, ignore_errors=True)
    name = f"sweeper-{secrets.token_hex(4)}"
    storage.write(folder / NAME_FILE, name)
    return name
