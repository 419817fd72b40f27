"""Each test names a private interface of Ray's that `ray_private.py` relies on."""

import inspect

import pytest
import ray
from ray._private import ray_constants
from ray.tune.execution import tune_controller
from ray.tune.utils.object_cache import _ObjectCache

from sweeper.execution import ray_private


def test_the_switch_for_loopback():
    assert hasattr(ray_constants, "ENABLE_RAY_CLUSTER")


def test_the_options_of_ray_init(tmp_path):
    assert all(f'"{name}"' in inspect.getsource(ray.init) for name in ray_private.private_options(tmp_path))


def test_what_a_private_ray_leaves_unstarted():
    from ray._private import node, services

    assert all(f"self.{name}(" in inspect.getsource(node) for name in ray_private.UNSTARTED)
    assert "get_dashboard_dependency_error() is not None" in inspect.getsource(services.start_raylet)


def test_the_counting_of_callbacks():
    assert "air_usage.tag_callbacks(" in inspect.getsource(ray.tune.run)


def test_how_a_trial_finds_its_class():
    assert "trial.get_trainable_cls()" in inspect.getsource(tune_controller)


def test_where_the_memory_monitors_error_is_made():
    from ray._private import serialization

    assert "return OutOfMemoryError(error_info.error_message)" in inspect.getsource(serialization)


def test_the_token_cache():
    assert callable(ray._raylet.AuthenticationTokenLoader.instance().reset_cache)


def test_the_autoscalers_configuration():
    from ray._private.state import state
    from ray.core.generated.autoscaler_pb2 import NodeGroupConfig

    assert callable(state.get_cluster_config)
    assert {"resources", "max_count"} <= set(NodeGroupConfig.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(
    "name",
    [
        "_tune_controller",
        "_trials",
        "_actor_cache",
        "_stopped_trials",
        "_trials_to_cache",
        "_staged_trials",
        "_actor_manager",
        "_trial_to_actor",
    ],
)
def test_the_tune_controllers_attributes(name):
    source = inspect.getsource(tune_controller)
    assert f"self.{name} =" in source or f"self.{name}:" in source


def test_unstaging_a_trial():
    assert callable(tune_controller.TuneController._unstage_trial_with_resources)


def test_kuberays_client():
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    assert list(inspect.signature(KubernetesHttpApiClient("default").get).parameters) == ["path"]


def test_the_actor_cache():
    assert list(inspect.signature(_ObjectCache.increase_max).parameters) == ["self", "key", "by"]
