"""Every use of an interface that Ray does not publish. A test of the same name says which has moved."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

UNSTARTED = ("start_api_server", "start_monitor", "start_log_monitor")
FORGOTTEN_AT = 20  # finished trials
LOW_MEMORY = "running low on memory"  # in the error of a worker that Ray's memory monitor ended


def stay_on_loopback() -> None:
    """For a caller that imported Ray before the variable for this was set."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def private_options(scratch: Path) -> dict[str, Any]:
    """For `ray.init`. Tune's actors cannot use the workers that Ray would start in advance."""
    config = {"enable_metrics_collection": False, "prestart_worker_first_driver": False}
    return {"_temp_dir": str(scratch), "_system_config": config}


@contextmanager
def lean() -> Iterator[None]:
    """A private Ray needs no dashboard server, autoscaler or log forwarding, and each takes a second to start."""
    from unittest import mock

    from ray._private import node, utils

    with ExitStack() as stack:
        for name in UNSTARTED:
            stack.enter_context(mock.patch.object(node.Node, name, create=True))
        stack.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", lambda: "unused", create=True))
        yield


def untagged() -> AbstractContextManager[Any]:
    """To count callbacks for its usage statistics, Tune imports every tracker that it knows, MLflow included."""
    from unittest import mock

    return mock.patch("ray.air._internal.usage.tag_callbacks", create=True)


def known_trainable(trainable: type) -> AbstractContextManager[Any]:
    """Tune would fetch the class from the cluster's head, several times for each trial."""
    from unittest import mock

    return mock.patch("ray.tune.experiment.trial.Trial.get_trainable_cls", lambda trial: trainable, create=True)


def memory_kills_as_deaths() -> AbstractContextManager[Any]:
    """Tune goes on when an actor dies, but itself fails on the error that says Ray ended one for memory."""
    from unittest import mock

    from ray.exceptions import RayActorError

    name = "ray._private.serialization.OutOfMemoryError"
    return mock.patch(name, lambda message: RayActorError(error_msg=message), create=True)


def forget_token() -> None:
    importlib.import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


def published_node_kinds() -> list[Mapping[str, float]]:
    """Hosted autoscalers publish theirs. Ray's own do not."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [dict(group.resources) for group in (config.node_group_configs if config else ()) if group.max_count]


def kuberay_cluster(name: str, namespace: str) -> Mapping[str, Any]:
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    return KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}")


def kuberay_config(resource: Mapping[str, Any]) -> Mapping[str, Any]:
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    return _derive_autoscaling_config_from_ray_cr(dict(resource))


def keep_idle_actors(tune_controller: Any, request: Any, more: int) -> None:
    """Tune would end them while a study waits, and each costs seconds to start again."""
    tune_controller._tune_controller._actor_cache.increase_max(request, more)


def has_actor(tune_controller: Any, trial: Any) -> bool:
    """Whether Ray has found room for its actor, which may still be starting."""
    controller = tune_controller._tune_controller
    return bool(controller._actor_manager.is_actor_started(controller._trial_to_actor.get(trial)))


def withdraw(tune_controller: Any, trial: Any) -> None:
    """Tune stops a pending trial, but goes on counting it as one that needs an actor."""
    controller = tune_controller._tune_controller
    if trial in controller._staged_trials:
        controller._unstage_trial_with_resources(trial)
    controller.stop_trial(trial)


def forget_finished_trials(tune_controller: Any) -> None:
    """Tune walks all of them at every step, and keeps them to the end."""
    controller = tune_controller._tune_controller
    if len(controller._stopped_trials) > FORGOTTEN_AT:
        gone = controller._stopped_trials - {controller._trials[0]}
        controller._trials[:] = [trial for trial in controller._trials if trial not in gone]
        controller._stopped_trials -= gone
        controller._trials_to_cache -= gone
