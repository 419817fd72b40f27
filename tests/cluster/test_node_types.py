"""The node types that an autoscaler may add, read from the cluster launcher's file or from KubeRay's RayCluster."""

import shutil
from types import SimpleNamespace

import pytest
import requests

from sweeper import catalog
from sweeper.cluster import autoscaler, kuberay
from tests.conftest import REPOSITORY, write

EXAMPLES = REPOSITORY / "scripts" / "cluster"
EXAMPLE_POD = {"CPU": 16, "GPU": 4, "memory": 64 * 2**30}


@pytest.fixture
def ray_cluster():
    """Return the RayCluster that KubeRay makes from the example RayJob."""
    return {"spec": catalog.read_yaml(EXAMPLES / "rayjob.yaml")["spec"]["rayClusterSpec"]}


@pytest.fixture
def kubernetes(here, monkeypatch):
    """Make this process look like a KubeRay pod. Return a function that sets what the mocked API answers."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT_HTTPS", "1")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "heads")
    monkeypatch.setenv("RAY_CLUSTER_NAMESPACE", "research")
    monkeypatch.setattr(kuberay, "SERVICE_ACCOUNT", write("account/token", "made-up").parent)
    return lambda get: monkeypatch.setattr(requests, "get", get)


def test_the_launchers_file_is_read_from_the_home_folder(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.delenv("RAY_CLUSTER_NAME", raising=False)
    assert autoscaler.node_types() == []
    shutil.copy(EXAMPLES / "ray-cluster.yaml", "ray_bootstrap_config.yaml")
    assert autoscaler.node_types() == [{"CPU": 48, "GPU": 4}]


def test_a_pod_asks_kubernetes_for_its_own_cluster(kubernetes, ray_cluster, here):
    def get(url, headers, verify, timeout):
        assert url == "https://127.0.0.1:1/apis/ray.io/v1/namespaces/research/rayclusters/heads"
        assert headers == {"Authorization": "Bearer made-up"}
        assert verify == str(here / "account" / "ca.crt")
        return SimpleNamespace(raise_for_status=lambda: None, json=lambda: ray_cluster)

    kubernetes(get)
    assert autoscaler.node_types() == [EXAMPLE_POD]


def test_a_pod_that_kubernetes_refuses_knows_of_no_node_types(kubernetes):
    def get(url, **options):
        raise requests.HTTPError("403 Forbidden")

    kubernetes(get)
    assert autoscaler.node_types() == []


def test_without_autoscaling_no_node_can_be_added(ray_cluster):
    ray_cluster["spec"]["enableInTreeAutoscaling"] = False
    assert kuberay.node_types(ray_cluster) == []


def test_a_group_without_replicas_adds_no_node(ray_cluster):
    ray_cluster["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 0
    assert kuberay.node_types(ray_cluster) == []


@pytest.mark.parametrize(
    ("group_fields", "expected"),
    [
        ({"rayStartParams": {"num-cpus": "8", "num-gpus": "2"}}, {"CPU": 8, "GPU": 2}),
        ({"rayStartParams": {"resources": '"{\\"accelerator_type:A10G\\": 1}"'}}, {"accelerator_type:A10G": 1}),
        ({"rayStartParams": {"num-cpus": "8"}, "resources": {"CPU": "1500m"}}, {"CPU": 2}),
        ({"resources": {"memory": "1.5G"}}, {"memory": 1_500_000_000}),
    ],
)
def test_a_groups_own_settings_override_its_containers_limits(ray_cluster, group_fields, expected):
    ray_cluster["spec"]["workerGroupSpecs"][0].update(group_fields)
    assert kuberay.node_types(ray_cluster) == [EXAMPLE_POD | expected]
