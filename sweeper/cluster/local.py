"""Start a Ray on this machine that reports to no one, asks for a token and ends with its driver.

It stays on loopback, unless it is the head for a queue's jobs.
"""

import functools
import ipaddress
import logging
import os
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeper.cluster import orphan_reaper
from sweeper.errors import Refusal, cause
from sweeper.execution import gpus
from sweeper.execution.process import child_variables, environment
from sweeper.execution.resources import Node

# Despite its name, this keeps Ray on 127.0.0.1 on Linux too. Ray reads it once, when it is imported.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
HEAD_OBJECT_STORE_BYTES = 500 << 20


@contextmanager
def safeguards(scratch: Path) -> Iterator[None]:
    """Set up what must hold for as long as a local Ray runs: loopback, the token, and the reaper of its orphans."""
    with environment(LOOPBACK_ONLY | _token_variables()):
        _require_loopback()
        with orphan_reaper.watching(scratch):
            yield


@contextmanager
def head_safeguards(scratch: Path) -> Iterator[None]:
    """Set up what must hold for as long as a head runs that other nodes join. They inherit these variables."""
    with environment(_token_variables()):
        token = os.environ.get("RAY_AUTH_TOKEN") or Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text().strip()
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ADDRESS": None,
        "RAY_enable_metrics_collection": "false",
        "RAY_prestart_worker_first_driver": "false",
        "RAY_memory_monitor_refresh_ms": "0",  # on a shared machine it would end our workers for others' memory
        "PYTHONPATH": child_variables().get("PYTHONPATH"),
    }
    with environment(variables), orphan_reaper.watching(scratch):
        yield


def start(scratch: Path, machine: Node, address: str | None = None) -> str:
    """Start Ray with the cores and GPUs of `machine`, keeping its files in `scratch`, and return its `host:port`.

    Call this within `safeguards`, or with the `address` to listen on within `head_safeguards`.
    """
    import ray

    # Ray's head probes cloud metadata addresses, even with usage statistics off, unless its home folder holds this
    # file. So Ray's daemons get `scratch` as their home, and the runtime environment gives workers the real one.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    for_workers = {"HOME": str(Path.home())}
    for_daemons = {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),  # Python would look for `pip install --user` under the new home
        "PYTHONPATH": child_variables().get("PYTHONPATH"),
        "RAY_TMPDIR": str(scratch),
        "RAY_ADDRESS": None,
        "RAY_enable_metrics_collection": "false",
        "RAY_prestart_worker_first_driver": "false",  # trials cannot use workers that lack the runtime environment
    }
    if machine.gpu_ids:
        for_daemons |= gpus.showing_only(machine.gpu_ids)
    try:
        with environment(for_daemons):
            ray.init(
                address="local",
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                runtime_env={"env_vars": for_workers},
                object_store_memory=HEAD_OBJECT_STORE_BYTES if address else None,
                _node_ip_address=address,
            )
    except Exception as error:  # Ray raises plain Exception, among others
        raise Refusal(
            f"Ray did not start ({cause(error)}). The machine may be too busy, or short of memory or of room in "
            f"{scratch.parent}. Launch again, or use runner=inline."
        ) from None
    return str(ray.get_runtime_context().gcs_address)


def _require_loopback() -> None:
    """Refuse to go on if Ray would listen on the network, as it does when imported before `LOOPBACK_ONLY` is set."""
    import ray

    if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        raise Refusal(
            "Ray would listen on the network (it was imported before sweeper could keep it on loopback). Set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before ray is imported, call ray.init() yourself, or use "
            "runner=inline."
        )


def _token_variables() -> dict[str, str]:
    """Return the variables that give a local Ray its authentication token.

    Ray reads the token once in a process. So the user's own is preferred, with which this process can still join
    their cluster later.
    """
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {}
    usual_file = Path.home() / ".ray" / "auth_token"
    if usual_file.is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(usual_file)}
    return {"RAY_AUTH_TOKEN": _token_of_this_process()}


@functools.cache
def _token_of_this_process() -> str:
    """Return a random token, the same one at every call."""
    return secrets.token_hex(32)
