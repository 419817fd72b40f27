"""The kinds of node that a cluster's autoscaler may start. Only the head node can tell."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from sweeper.execution import ray_private


def addable(gcs_address: str) -> list[Mapping[str, float]]:
    """Each kind's resources. Where they cannot be read, `ray.wait=true` stands in."""
    with suppress(Exception):  # Kubernetes, for one, may refuse
        return kinds_in(_launched(gcs_address) or _kuberay()) or ray_private.published_node_kinds()
    return []


def kinds_in(config: Mapping[str, Any]) -> list[Mapping[str, float]]:
    return [
        kind.get("resources") or {}
        for name, kind in config.get("available_node_types", {}).items()
        if kind.get("max_workers", 0 if name == config.get("head_node_type") else config.get("max_workers", 1))
    ]


def _launched(gcs_address: str) -> Any:
    """The file that the cluster launcher's autoscaler was started with."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if options.get("--gcs-address") == gcs_address and (path := options.get("--autoscaling-config")):
            return yaml.safe_load(Path(process.cwd(), os.path.expanduser(path)).read_bytes())  # noqa: PTH111
    return None


def _kuberay() -> Mapping[str, Any]:
    """KubeRay's autoscaler runs in another container of the head's pod, which has the same rights."""
    name, namespace = os.environ.get("RAY_CLUSTER_NAME"), os.environ.get("RAY_CLUSTER_NAMESPACE")
    if not (name and namespace and os.environ.get("KUBERNETES_SERVICE_HOST")):
        return {}
    return of_ray_cluster(ray_private.kuberay_cluster(name, namespace))


def of_ray_cluster(resource: Mapping[str, Any]) -> Mapping[str, Any]:
    return ray_private.kuberay_config(resource) if resource["spec"].get("enableInTreeAutoscaling") else {}
