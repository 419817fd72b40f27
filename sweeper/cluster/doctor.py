"""Whether a sweep would run on this machine, or on a cluster."""

from collections.abc import Iterator
from dataclasses import replace

from sweeper import storage
from sweeper.cluster import connection, health_checks, inventory, visits
from sweeper.cluster.health_checks import Finding
from sweeper.errors import Refusal, cause, redact
from sweeper.execution import resources
from sweeper.execution.process import versions
from sweeper.store.remote import Remote
from sweeper.tracking import backend


def examine(address: str | None, out: str, seconds: float) -> Iterator[Finding]:
    """`seconds` is how long nodes may take to start and to answer."""
    address = connection.address_of(address)
    yield from _workspace(out)
    yield _mlflow(out)
    try:
        with connection.connected(address, resources.this_machine()):
            yield from _nodes(seconds)
    except Refusal as refusal:
        detail, _, remedy = str(refusal).rpartition("). ")
        yield Finding("ray", "failed", f"{detail})", remedy)


def _workspace(out: str) -> Iterator[Finding]:
    yield health_checks.disk(
        storage.local_workspace(out).resolve(), "SWEEPER_CACHE" if storage.is_address(out) else "out="
    )
    if storage.is_address(out):
        try:
            Remote(out).try_out()
        except Refusal as refusal:
            detail, _, remedy = str(refusal).rpartition("). ")
            yield Finding("workspace", "failed", f"{detail})", remedy)
        else:
            yield Finding("workspace", "ok", f"{redact(out)} can be written to")


def _mlflow(out: str) -> Finding:
    workspace = storage.local_workspace(out).resolve()
    uri = backend.prepare(workspace)
    if uri == backend.local_uri(workspace) and not (workspace / "mlflow.db").exists():
        return Finding("mlflow", "ok", f"runs will go to {workspace / 'mlflow.db'}")
    try:
        client = backend.connect(workspace, uri)
        client.get_experiment_by_name(backend.experiment_name("sweeper-doctor", uri))
        backend.release(client)
    except Exception as error:  # MLflow passes on whatever its database or server raised
        remedy = (
            "Check MLFLOW_TRACKING_URI, and MLFLOW_TRACKING_USERNAME and _PASSWORD, or _TOKEN. Sweeps run without "
            "MLflow, and a later launch fills it in."
        )
        return Finding("mlflow", "failed", f"{redact(uri)} cannot be read ({cause(error)})", remedy)
    return Finding("mlflow", "ok", f"{redact(uri)} answers")


def _nodes(seconds: float) -> Iterator[Finding]:
    differences: list[str] = []
    nodes = inventory.Census(differences.append)
    present, addable = nodes.present(), nodes.addable()
    growing = f"; the autoscaler can add {len(addable)} kind(s)" * bool(addable)
    yield Finding("ray", "ok", f"{len(present)} node(s) with {sum(node.gpus for node in present):g} GPU(s){growing}")
    for name, found in visits.on_each_kind(health_checks.of_node, addable, seconds):
        if isinstance(found, str):
            remedy = (
                "It may be busy, unable to start, or lack sweeper's dependencies. See `ray status`, or raise --wait."
            )
            found = [Finding("trial", "failed", found, remedy)]
        yield from (replace(finding, node=name) for finding in found)
    nodes.wait()
    for difference in differences:
        yield Finding("versions", "failed", difference, "Use one image or environment on every node.")
    if not differences:
        yield Finding("versions", "ok", ", ".join(f"{name} {version}" for name, version in versions().items()))
