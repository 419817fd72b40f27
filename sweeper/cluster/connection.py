"""Connect this process to Ray: to an existing cluster, or to a local Ray that is started for one launch."""

import logging
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from sweeper import catalog
from sweeper.cluster import local
from sweeper.config.spec import Spec
from sweeper.errors import Refusal, cause, redact
from sweeper.execution.process import environment, gc_paused
from sweeper.execution.resources import Node

PACKAGE = Path(__file__).parent.parent
LONGEST_TEMP_FOLDER = 15  # Ray puts its sockets some 90 characters below it, and a socket's path ends at 107 bytes
CONNECT_SECONDS = 10

# These keep Ray from reporting, uploading, logging and handling signals by itself. It reads most when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a worker takes its next step as the receipt for its last
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def address_of(given: str | None) -> str | None:
    """Return the address of the cluster to join, or None if a local Ray is to be started.

    A Ray that the calling program has started counts as a cluster, with the address "auto".
    """
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise Refusal(
            f"The Ray address {redact(address)} is not a head node's host:port. To reach a cluster from outside, use "
            "`sweeper submit --address URL`; to run here, set ray.address=local."
        )
    if address != "local":
        return address
    return "auto" if _is_connected() else None


def runs_elsewhere(spec: Spec) -> bool:
    """Return whether a sweep's trials run on a cluster's nodes, rather than on this machine alone."""
    if spec.runner != "ray":
        return False
    if spec.cluster and (spec.ray.address or _is_connected()):
        raise Refusal(
            f"cluster={spec.cluster} starts a Ray of its own, so it goes with neither ray.address nor ray.init()."
        )
    return bool(spec.cluster or address_of(spec.ray.address))


def ray_import_settings() -> AbstractContextManager[None]:
    """Return a context in which a user's code can import Ray, and still leave it fit for a local launch.

    The settings do not keep this process from joining a cluster.
    """
    return environment(QUIET | local.LOOPBACK_ONLY)


@contextmanager
def connected(address: str | None, machine: Node) -> Iterator[Path]:
    """Connect to the cluster at `address`, or start a local Ray on `machine`, and yield a scratch folder.

    Afterwards Ray is as it was found: a connection that the calling program made stays open.
    """
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(environment(QUIET))
        if address is None:
            stack.enter_context(local.safeguards(scratch))
            stack.enter_context(_shut_down_afterwards())
            with _own_debugger_kept():
                local.start(scratch, machine)
        elif not _is_connected():
            _require_listener(address)
            stack.enter_context(_shut_down_afterwards())
            with _own_debugger_kept():
                _join(address, scratch)
        stack.enter_context(_ray_logs_hidden())
        yield scratch


@contextmanager
def as_head(address: str) -> Iterator[tuple[str, Path]]:
    """Start a Ray that runs no trials itself, for nodes to join at one of this machine's addresses.

    This yields its `host:port` and a scratch folder. Meanwhile this process's variables are those that a node needs,
    the token among them.
    """
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(environment(QUIET))
        stack.enter_context(local.head_safeguards(scratch))
        stack.enter_context(_shut_down_afterwards())
        with _own_debugger_kept():
            head = local.start(scratch, Node(0, 0, 0), address)
        stack.enter_context(_ray_logs_hidden())
        yield head, scratch


def copy_package(folder: Path) -> Path:
    """Copy this very sweeper, with its search spaces, into `folder`, for machines that lack it or have another."""
    target = folder / PACKAGE.name
    shutil.copytree(PACKAGE, target, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copytree(catalog.BUILT_IN, target / "search_spaces", dirs_exist_ok=True)
    return target


def _own_debugger_kept() -> AbstractContextManager[None]:
    """Return a context that undoes how `ray.init` points `breakpoint()` at Ray's remote debugger."""
    return environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")})


def _is_connected() -> bool:
    """Tell whether this process is connected to Ray, without importing Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder whose path is short enough for Ray's sockets."""
    parent = tempfile.gettempdir()
    if len(parent) > LONGEST_TEMP_FOLDER:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="sweeper", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def _shut_down_afterwards() -> Iterator[None]:
    """Disconnect from Ray on leaving, and undo the log level that `ray.init` sets."""
    import ray

    logger = logging.getLogger("ray")
    level = logger.level
    try:
        yield
    finally:
        # Ray ends the whole process if another thread's garbage collection frees one of its references meanwhile.
        with gc_paused():
            ray.shutdown()
        logger.setLevel(level)


@contextmanager
def _ray_logs_hidden() -> Iterator[None]:
    """Hide the log messages of Ray and its libraries, since sweeper reports each failure in its own words."""
    import ray.tune  # noqa: F401  (importing it sets the levels of its loggers)

    with ExitStack() as stack:
        for name in ("ray", "ray.tune", "ray.air", "ray.train"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _require_listener(address: str) -> None:
    """Refuse at once an address where nothing listens. Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=CONNECT_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise _cannot_join(address, error) from None


def _join(address: str, scratch: Path) -> None:
    """Connect to a running cluster, and send this copy of sweeper to its workers."""
    import ray

    runtime_env = {}
    # Ray refuses `py_modules` from a driver whose Ray job already names some.
    if "py_modules" not in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""):
        runtime_env["py_modules"] = [str(copy_package(scratch))]
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL, runtime_env=runtime_env)
    except Exception as error:  # Ray raises plain Exception, among others
        raise _cannot_join(address, error) from None


def _cannot_join(address: str, error: Exception) -> Refusal:
    """Return the refusal for a cluster that could not be joined."""
    return Refusal(
        f"Cannot join the Ray cluster at {address} ({cause(error)}). Launch on one of its nodes, with its "
        "host:port and token, or use `sweeper submit`."
    )
