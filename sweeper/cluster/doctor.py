"""Check whether a sweep would run on this machine, or on a cluster."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sweeper import storage
from sweeper.cluster import connection, health_checks, inventory
from sweeper.cluster.health_checks import Finding
from sweeper.cluster.jobs import Jobs
from sweeper.errors import Refusal, cause, redact
from sweeper.execution import resources
from sweeper.execution.process import versions
from sweeper.execution.resources import Node
from sweeper.store.remote import RemoteWorkspace
from sweeper.tracking import backend
from sweeper.tracking.client import check_connection
from sweeper.tracking.process import MlflowError

GPU_FRACTION = 0.125  # small, so that the checks find room beside a running sweep
NO_ANSWER_REMEDY = "It may be busy, unable to start, or lack sweeper's dependencies. See `ray status`, or raise --wait."


@dataclass(frozen=True)
class _Target:
    """A node to run the health checks on."""

    name: str
    node: Node
    options: dict[str, Any]
    """These options make Ray run a task on that node."""


def examine(address: str | None, out: str, seconds: float) -> Iterator[Finding]:
    """Check the workspace `out`, MLflow, Ray and a node of every type, and yield each finding as it is made.

    `address` is a head's host:port, a dashboard's URL, or None for this machine. Nodes have `seconds` to start and to
    answer.
    """
    if address and "://" in address:
        yield from _examine_from_head(address, out, seconds)
        return
    address = connection.address_of(address)
    yield from _check_workspace(out)
    yield check_mlflow(out)
    try:
        with connection.connected(address, resources.this_machine()):
            yield from _check_cluster(seconds)
    except Refusal as refusal:
        yield _failed("ray", refusal)


def _examine_from_head(dashboard_url: str, out: str, seconds: float) -> list[Finding]:
    """Run `sweeper doctor` as a Ray job on a cluster's head, and return its findings."""
    command = ["python", "-m", "sweeper", "doctor", "--json", "--address=auto", f"--out={out}", f"--wait={seconds}"]
    log = Jobs(dashboard_url).run("doctor", command)
    for line in log.splitlines():
        if line.startswith('{"status"') and "checks" in (answer := json.loads(line)):
            return [Finding(**check) for check in answer["checks"]]
    raise Refusal(f"The head node could not run the checks:\n{redact(log[-1500:])}")


def _failed(check: str, refusal: Refusal) -> Finding:
    """Turn a refusal of the form "What happened (cause). Remedy." into a failed check."""
    detail, _, remedy = str(refusal).rpartition("). ")
    return Finding(check, "failed", f"{detail})", remedy)


def _check_workspace(out: str) -> Iterator[Finding]:
    """Check that the workspace has room and, if it is at an address, that the address can be written to."""
    folder = storage.local_workspace(out).resolve()
    if not storage.is_address(out):
        yield health_checks.check_disk(folder, "out=")
        return
    yield health_checks.check_disk(folder, "SWEEPER_CACHE")
    try:
        RemoteWorkspace(out).try_out()
    except Refusal as refusal:
        yield _failed("workspace", refusal)
    else:
        yield Finding("workspace", "ok", f"{redact(out)} can be written to")


def check_mlflow(out: str) -> Finding:
    """Check that MLflow's database or server answers, without creating a database."""
    workspace = storage.local_workspace(out).resolve()
    uri = backend.tracking_uri(workspace)
    if uri == backend.local_uri(workspace) and not (workspace / "mlflow.db").exists():
        return Finding("mlflow", "ok", f"runs will go to {workspace / 'mlflow.db'}")
    try:
        check_connection(workspace)
    except MlflowError as error:
        remedy = (
            "Check MLFLOW_TRACKING_URI, and MLFLOW_TRACKING_USERNAME and _PASSWORD, or _TOKEN. Sweeps run without "
            "MLflow, and a later launch fills it in."
        )
        return Finding("mlflow", "failed", f"{redact(uri)} cannot be read ({cause(error)})", remedy)
    return Finding("mlflow", "ok", f"{redact(uri)} answers")


def _check_cluster(seconds: float) -> Iterator[Finding]:
    """Count the nodes of the connected Ray, check one of every type, and compare the versions on all."""
    version_differences: list[str] = []
    nodes = inventory.NodeInventory(version_differences.append)
    present = nodes.present()
    addable = nodes.addable()
    summary = f"{len(present)} node(s) with {sum(node.gpus for node in present):g} GPU(s)"
    if addable:
        summary += f"; the autoscaler can add {len(addable)} kind(s)"
    yield Finding("ray", "ok", summary)

    running = _running_targets()
    yield from _run_health_checks(running + _new_targets(addable, running), seconds)

    nodes.wait()  # for the nodes that the checks made the autoscaler start
    for difference in version_differences:
        yield Finding("versions", "failed", difference, "Use one image or environment on every node.")
    if not version_differences:
        yield Finding("versions", "ok", ", ".join(f"{name} {version}" for name, version in versions().items()))


def _running_targets() -> list[_Target]:
    """Return one running node of each type."""
    by_type: dict[str, _Target] = {}
    for ray_node in inventory.alive_nodes():
        node = inventory.node_with(ray_node["Resources"])
        node_type = _describe(node)
        options = inventory.options_to_run_on(ray_node) | {"num_gpus": min(node.gpus, GPU_FRACTION)}
        by_type.setdefault(node_type, _Target(f"{inventory.name_of(ray_node)}: {node_type}", node, options))
    return list(by_type.values())


def _new_targets(addable: list[Node], running: list[_Target]) -> list[_Target]:
    """Return the node types that are not running. A task that asks for a whole such node has the autoscaler add it."""
    running_sizes = {(target.node.cpus, target.node.gpus) for target in running}
    by_type: dict[str, _Target] = {}
    for node in addable:
        if (node.cpus, node.gpus) in running_sizes:
            continue
        options: dict[str, Any] = {"num_cpus": node.cpus, "num_gpus": node.gpus}
        if node.gpu_type:
            options["resources"] = {f"{inventory.GPU_TYPE_PREFIX}{node.gpu_type}": 0.001}
        by_type[_describe(node)] = _Target(f"a new node: {_describe(node)}", node, options)
    return list(by_type.values())


def _describe(node: Node) -> str:
    """Return a node's type in words, such as "16 CPUs, 4 × A100"."""
    if not node.gpus:
        return f"{node.cpus:g} CPUs"
    return f"{node.cpus:g} CPUs, {node.gpus:g} × {node.gpu_type or 'GPU'}"


def _run_health_checks(targets: list[_Target], seconds: float) -> Iterator[Finding]:
    """Run the health checks on all targets at once, and yield their findings, one target after another."""
    import ray

    task: Any = ray.remote(max_calls=1, max_retries=0)(health_checks.check_node)
    pending = [task.options(**target.options).remote(target.node) for target in targets]
    deadline = time.monotonic() + seconds
    for target, answer in zip(targets, pending):
        try:
            findings = ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            findings = [Finding("trial", "failed", f"it did not answer within {seconds:g} seconds", NO_ANSWER_REMEDY)]
        except ray.exceptions.RayError as error:
            raised_on_node = getattr(error, "cause", None)
            findings = [Finding("trial", "failed", cause(raised_on_node or error), NO_ANSWER_REMEDY)]
        for finding in findings:
            yield replace(finding, node=target.name)
