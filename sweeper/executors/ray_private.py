"""Every use of an interface that Ray does not publish. A test of the same name says which has moved."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORGOTTEN_AT = 20  # finished trials


def stay_on_loopback() -> None:
    """For a caller that imported Ray before the variable for this was set."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def private_options(scratch: Path) -> dict[str, Any]:
    """For `ray.init`."""
    return {"_temp_dir": str(scratch), "_system_config": {"enable_metrics_collection": False}}


def forget_token() -> None:
    importlib.import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


def addable_resources() -> list[Mapping[str, float]]:
    """Of each kind of node that the cluster's autoscaler may start."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [dict(group.resources) for group in (config.node_group_configs if config else ()) if group.max_count]


def keep_idle_actors(tune_controller: Any, more: int) -> bool:
    """Tune would end them while a study waits, and each costs seconds to start again. False before the first trial."""
    controller = tune_controller._tune_controller
    if controller._trials:
        controller._actor_cache.increase_max(controller._trials[0].placement_group_factory, more)
    return bool(controller._trials)


def forget_finished_trials(tune_controller: Any) -> None:
    """Tune walks all of them at every step, and keeps them to the end."""
    controller = tune_controller._tune_controller
    if len(controller._stopped_trials) > FORGOTTEN_AT:
        gone = controller._stopped_trials - {controller._trials[0]}
        controller._trials[:] = [trial for trial in controller._trials if trial not in gone]
        controller._stopped_trials -= gone
        controller._trials_to_cache -= gone
