"""Keep track of a cluster's nodes: what Ray lists for each, and what each reports when it is first seen."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.cluster import autoscaler
from sweeper.execution import gpus
from sweeper.execution.gpus import Gpu
from sweeper.execution.process import versions
from sweeper.execution.resources import Node

GPU_TYPE_PREFIX = "accelerator_type:"  # Ray declares a node's type of GPU as a resource with this prefix
HEAD_RESOURCE = "node:__internal_head__"  # only the head node has it
REPORT_WAIT_SECONDS = 60.0

RayNode = Mapping[str, Any]
"""An entry of `ray.nodes()`."""


@dataclass(frozen=True)
class NodeReport:
    """What only a node itself can tell."""

    gpus: list[Gpu]
    versions: Mapping[str, str]
    """These are the versions of Python and of the libraries that affect results."""
    autoscaler_node_types: list[Mapping[str, float]]
    """The head node lists the resources of each node type that the autoscaler can add."""


class NodeInventory:
    """The nodes that a cluster has, and those that it can add. Every new node is asked for its report once."""

    def __init__(self, note: Callable[[str], None], check: Callable[[], None] = lambda: None) -> None:
        """Wait for the present nodes' reports. `note` is told of nodes with other versions; `check` is as in `wait`."""
        self.note = note
        self._reports: dict[str, NodeReport] = {}
        self._seen: set[str] = set()
        self._pending: dict[str, Any] = {}
        self.wait(check)

    def wait(self, check: Callable[[], None] = lambda: None) -> None:
        """Wait until the present nodes have reported, since trials are sized by them. `check` may raise to stop."""
        deadline = time.monotonic() + REPORT_WAIT_SECONDS
        self._update(alive_nodes())
        while self._pending and time.monotonic() < deadline:
            check()
            time.sleep(0.1)
            self._update(alive_nodes())

    def present(self) -> list[Node]:
        """Return the nodes that are alive now, without waiting for those that have yet to report."""
        ray_nodes = alive_nodes()
        self._update(ray_nodes)
        nodes = []
        for ray_node in ray_nodes:
            report = self._reports.get(ray_node["NodeID"])
            nodes.append(node_with(ray_node["Resources"], report.gpus if report else []))
        return nodes

    def addable(self) -> list[Node]:
        """Return one node of each type that the autoscaler can add."""
        return [node_with(resources) for report in self._reports.values() for resources in report.autoscaler_node_types]

    def _update(self, ray_nodes: list[RayNode]) -> None:
        """Ask new nodes for their reports, and take in those that have arrived."""
        for ray_node in ray_nodes:
            if ray_node["NodeID"] not in self._seen:
                self._ask(ray_node)
            elif ray_node["NodeID"] in self._pending:
                self._receive(ray_node)

    def _ask(self, ray_node: RayNode) -> None:
        """Request a node's report. That of the driver's own node is made at once."""
        import ray

        node_id = ray_node["NodeID"]
        resources = ray_node["Resources"]
        self._seen.add(node_id)
        if node_id == ray.get_runtime_context().get_node_id():
            self._reports[node_id] = _report_on_this_node(resources)
        else:
            task = ray.remote(_report_on_this_node).options(**options_to_run_on(ray_node))
            self._pending[node_id] = task.remote(resources)

    def _receive(self, ray_node: RayNode) -> None:
        """Take in a node's report if it has arrived, and tell the user if the node has other versions."""
        import ray

        node_id = ray_node["NodeID"]
        ready, _ = ray.wait([self._pending[node_id]], timeout=0)
        if not ready:
            return
        try:
            report = ray.get(self._pending.pop(node_id))
        except ray.exceptions.RayError:  # a trial on that node will say what is wrong
            return
        self._reports[node_id] = report
        differences = version_differences(report.versions)
        runs_trials = bool(ray_node["Resources"].get("CPU"))
        if differences and runs_trials:
            self.note(f"The node {name_of(ray_node)} has {differences}. Its results may differ from other nodes'.")


def _report_on_this_node(resources: Mapping[str, float]) -> NodeReport:
    """Return the report of the node that this runs on, given the resources that Ray lists for it."""
    return NodeReport(
        gpus=gpus.visible() if resources.get("GPU") else [],
        versions=versions(),
        autoscaler_node_types=autoscaler.node_types() if HEAD_RESOURCE in resources else [],
    )


def node_with(resources: Mapping[str, float], listed: Sequence[Gpu] = ()) -> Node:
    """Return the node that has these Ray resources, and whose driver has listed these GPUs."""
    gpu_types = [name.removeprefix(GPU_TYPE_PREFIX) for name in resources if name.startswith(GPU_TYPE_PREFIX)]
    gpu_type = gpu_types[0] if gpu_types else None
    memory_gb = resources.get("memory", math.inf) / 1e9
    gpu_gb = gpus.least_free_gb(listed)
    are_exclusive = any(gpu.is_exclusive for gpu in listed)
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory_gb, gpu_type, gpu_gb, are_exclusive)


def version_differences(theirs: Mapping[str, str]) -> str:
    """Describe how another node's versions differ from this process's, or return "" if they do not.

    sweeper itself is left out, since it is sent along. So is a build's suffix, such as `+cpu`.
    """
    differences = []
    for name, ours in versions().items():
        if name == "sweeper":
            continue
        if name not in theirs:
            differences.append(f"no {name} (the driver has {ours})")
        elif theirs[name].partition("+")[0] != ours.partition("+")[0]:
            differences.append(f"{name} {theirs[name]} (the driver has {ours})")
    return ", ".join(differences)


def alive_nodes() -> list[RayNode]:
    """Return Ray's entries for the nodes that are alive."""
    import ray

    return [ray_node for ray_node in ray.nodes() if ray_node["Alive"]]


def name_of(ray_node: RayNode) -> str:
    """Return a node's host name and address, for messages."""
    return f"{ray_node['NodeManagerHostname']} ({ray_node['NodeManagerAddress']})"


def options_to_run_on(ray_node: RayNode) -> dict[str, Any]:
    """Return Ray's options for a task that runs on this node, however busy its cores are."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(ray_node["NodeID"], soft=False)}
