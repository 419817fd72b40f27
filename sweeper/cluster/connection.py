"""Starting a private Ray on loopback, or joining a cluster."""

import importlib
import logging
import os
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sweeper import catalog
from sweeper.cluster import orphan_reaper
from sweeper.errors import Refusal, cause, redact
from sweeper.execution import ray_private
from sweeper.execution.process import environment, uncollected

if TYPE_CHECKING:  # every worker imports this module
    from sweeper.execution.resources import Node

PACKAGE = Path(__file__).parent.parent
REAL_HOME = "SWEEPER_REAL_HOME"
LONGEST_TEMP = 35  # socket paths under it end at 107 bytes

# Ray reads most of these when it is imported.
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
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def address_of(given: str | None) -> str | None:
    """The cluster to join, if any. A Ray that the calling program started counts as one."""
    address = given or os.environ.get("RAY_ADDRESS") or None
    if address and "://" in address:
        raise Refusal(
            f"The Ray address {redact(address)} is not a head node's host:port. To reach a cluster from outside, use "
            "`sweeper submit --address URL`; to run here, set ray.address=local."
        )
    if address in (None, "local"):
        return "auto" if "ray" in sys.modules and sys.modules["ray"].is_initialized() else None
    return address


def copy_package(folder: Path) -> Path:
    """This very sweeper, with its search spaces, for machines that lack it or have another."""
    target = Path(shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", ".*")))
    shutil.copytree(catalog.BUILT_IN, target / "search_spaces", dirs_exist_ok=True)
    return target


@contextmanager
def connected(address: str | None, machine: "Node") -> Iterator[Path]:
    """Yields a scratch folder. Ray is left as it was found."""
    base = tempfile.gettempdir()
    scratch = Path(tempfile.mkdtemp(prefix="sweeper", dir=base if len(base) + 20 <= LONGEST_TEMP else "/tmp"))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(environment(QUIET | ({} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})))
        with uncollected():
            import ray

            logger = logging.getLogger("ray")
            stack.callback(logger.setLevel, logger.level)
            if address is None:
                # Ray's start is mostly waiting.
                importing = threading.Thread(target=importlib.import_module, args=["ray.tune"], daemon=True)
                _start(stack, scratch, machine, importing.start)
                importing.join()
            elif not ray.is_initialized():
                _join(stack, scratch, address)
            import ray.tune

        for name in ("ray", "ray.tune", "ray.air", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        yield scratch


def restore_home() -> None:
    """In a worker of a private Ray, which was started with another."""
    if home := os.environ.pop(REAL_HOME, None):
        os.environ["HOME"] = home


def _disconnect() -> None:
    """Ray ends the whole process if another thread's garbage collection frees one of its references meanwhile."""
    import ray

    with uncollected():
        ray.shutdown()


def _forget_token() -> None:
    with suppress(ImportError, AttributeError):
        ray_private.forget_token()


def _start(stack: ExitStack, scratch: Path, machine: "Node", meanwhile: Callable[[], None]) -> None:
    import ray

    ray_private.stay_on_loopback()
    watcher = subprocess.Popen(
        [sys.executable, "-P", orphan_reaper.__file__, str(scratch)],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True,
    )  # fmt: skip
    stack.callback(watcher.communicate)
    # Without this file in its home folder, Ray's head probes cloud metadata addresses, with statistics off too.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    stack.callback(_forget_token)
    stack.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_AUTH_TOKEN_PATH": None}))
    _forget_token()
    stack.callback(_disconnect)
    checkout = None if PACKAGE.parent.name.endswith("-packages") else str(PACKAGE.parent)
    private = {
        "HOME": str(scratch),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), checkout])),
        "RAY_ADDRESS": None,
    }
    try:
        with environment(private), ray_private.lean():
            meanwhile()
            ray.init(
                address="local",
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                **ray_private.private_options(scratch),
            )
    except Exception as error:  # Ray raises plain Exception, among others
        raise Refusal(
            f"Ray did not start ({cause(error)}). The machine may be too busy, or short of memory or of room in "
            f"{scratch.parent}. Launch again, or use runner=inline."
        ) from None


def _join(stack: ExitStack, scratch: Path, address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        stack.callback(_disconnect)
        shipped = "py_modules" in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
        modules = {} if shipped else {"py_modules": [str(copy_package(scratch))]}
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL, runtime_env=modules)
    except Exception as error:
        raise Refusal(
            f"Cannot join the Ray cluster at {address} ({cause(error)}). Launch on one of its nodes, with its "
            "host:port and token, or use `sweeper submit`."
        ) from None
