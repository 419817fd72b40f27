"""Read the worker groups of a KubeRay cluster from its RayCluster resource, through the Kubernetes API."""

import json
import math
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
API_SECONDS = 20

_START_PARAMETERS = {"num-cpus": "CPU", "num-gpus": "GPU", "memory": "memory"}
_QUANTITY_SUFFIXES = {
    "": 1,
    "m": 0.001,
    "k": 10**3,
    "M": 10**6,
    "G": 10**9,
    "T": 10**12,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ti": 2**40,
}


def is_in_pod() -> bool:
    """Tell whether this process runs in a pod that KubeRay started."""
    return all(map(os.environ.get, ("KUBERNETES_SERVICE_HOST", "RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE")))


def fetch_ray_cluster() -> Any:
    """Return the RayCluster that this pod belongs to. A head pod that runs the autoscaler has the right to read it."""
    import requests

    host = os.environ["KUBERNETES_SERVICE_HOST"]
    if ":" in host:  # an IPv6 address
        host = f"[{host}]"
    port = os.environ.get("KUBERNETES_SERVICE_PORT_HTTPS", "443")
    path = f"namespaces/{os.environ['RAY_CLUSTER_NAMESPACE']}/rayclusters/{os.environ['RAY_CLUSTER_NAME']}"
    response = requests.get(
        f"https://{host}:{port}/apis/ray.io/v1/{path}",
        headers={"Authorization": f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}"},
        verify=str(SERVICE_ACCOUNT / "ca.crt"),
        timeout=API_SECONDS,
    )
    response.raise_for_status()
    return response.json()


def node_types(ray_cluster: Mapping[str, Any]) -> list[Mapping[str, float]]:
    """Return the Ray resources of a pod of each worker group that the autoscaler may grow."""
    spec = ray_cluster["spec"]
    if not spec.get("enableInTreeAutoscaling"):
        return []
    groups = [group for group in spec.get("workerGroupSpecs", []) if group.get("maxReplicas") != 0]
    return [_resources_of(group) for group in groups]


def _resources_of(group: Mapping[str, Any]) -> dict[str, float]:
    """Return the Ray resources of one pod of a worker group. As in KubeRay, a later source overrides an earlier one."""
    ray_container = group["template"]["spec"]["containers"][0].get("resources", {})
    quantities = {
        **_from_container(ray_container.get("requests", {})),
        **_from_container(ray_container.get("limits", {})),
        **_from_start_parameters(group.get("rayStartParams", {})),
        **group.get("resources", {}),
    }
    return {name: _amount(quantity) for name, quantity in quantities.items()}


def _from_container(quantities: Mapping[str, Any]) -> dict[str, Any]:
    """Return a container's requests or limits under Ray's names."""
    found = {}
    for name, quantity in quantities.items():
        if name == "cpu":
            found["CPU"] = quantity
        elif name == "memory":
            found["memory"] = quantity
        elif name.endswith("gpu") and _amount(quantity):  # such as nvidia.com/gpu
            found["GPU"] = quantity
    return found


def _from_start_parameters(parameters: Mapping[str, str]) -> dict[str, Any]:
    """Return the resources that a group passes to `ray start`."""
    found = {name: parameters[option] for option, name in _START_PARAMETERS.items() if option in parameters}
    if "resources" in parameters:  # JSON that is quoted for a shell: '"{\"Custom\": 1}"'
        found |= json.loads(parameters["resources"].strip("'\"").replace("\\", ""))
    return found


def _amount(quantity: str | float) -> int:
    """Return a Kubernetes quantity, such as `64Gi` or `500m`, rounded up to a whole number."""
    match = re.fullmatch(r"(\d*\.?\d+(?:[eE]\d+)?)([A-Za-z]*)", str(quantity))
    if match is None or match[2] not in _QUANTITY_SUFFIXES:
        raise ValueError(f"{quantity} is not a Kubernetes quantity.")
    return math.ceil(Decimal(match[1]) * Decimal(str(_QUANTITY_SUFFIXES[match[2]])))
