"""Find the node types that a cluster's autoscaler may start. Only the head node can tell."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from sweeper.cluster import kuberay

LAUNCHER_CONFIG = "~/ray_bootstrap_config.yaml"  # where Ray's cluster launcher puts its file on the head node


def node_types() -> list[Mapping[str, float]]:
    """Return the Ray resources of each node type that can be added.

    Return an empty list where they cannot be read. The user can then set `ray.wait=true`.
    """
    launcher_config = Path(LAUNCHER_CONFIG).expanduser()
    try:
        if kuberay.is_in_pod():
            return kuberay.node_types(kuberay.fetch_ray_cluster())
        return launcher_node_types(yaml.safe_load(launcher_config.read_bytes()) or {})
    except (OSError, ValueError, KeyError, yaml.YAMLError):  # there is no such file, or Kubernetes refuses
        return []


def launcher_node_types(config: Mapping[str, Any]) -> list[Mapping[str, float]]:
    """Return the Ray resources of each node type of which a cluster launcher's configuration allows workers."""
    found = []
    for name, node_type in config.get("available_node_types", {}).items():
        is_head = name == config.get("head_node_type")
        default_max_workers = 0 if is_head else config.get("max_workers", 1)
        if node_type.get("max_workers", default_max_workers):
            found.append(node_type.get("resources") or {})
    return found
