"""A child process in which MLflow's client runs.

MLflow reads its timeouts from environment variables, and keeps connections and paths for as long as its process
lives. In a process of its own, none of that reaches the user's code, which may use MLflow too.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, TypeVar

from sweeper.errors import Refusal, cause
from sweeper.objectives.imports import PACKAGE
from sweeper.objectives.own_mlflow import QUIET

# By default the client retries for minutes. The tracker does the retrying, and knows when to give up.
FAIL_FAST = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
TRANSIENT_STATUSES = (408, 409, 429)

Held = TypeVar("Held")
Returned = TypeVar("Returned")


@dataclass
class MlflowError(Exception):
    """A call in the MLflow process failed."""

    message: str
    """This is one line without credentials."""
    permanent: bool
    """This is true if the same call would fail again."""

    def __str__(self) -> str:
        return self.message


def is_permanent(error: Exception) -> bool:
    """Return whether a request that raised this error would fail however often it was repeated."""
    if isinstance(error, Refusal | ImportError | PermissionError):  # the last two come from artifact stores
        return True
    if getattr(error, "error_code", None) == "RESOURCE_ALREADY_EXISTS":  # another launch has just created it
        return False
    status = _http_status(error)
    return 400 <= status < 500 and status not in TRANSIENT_STATUSES


def _http_status(error: Exception) -> int:
    """Return the status that an error of `requests` or of MLflow carries, and 500 for any other error."""
    response = getattr(error, "response", None)
    if status := getattr(response, "status_code", None):
        return int(status)
    if hasattr(error, "get_http_status_code"):
        return int(error.get_http_status_code())
    return 500


class MlflowProcess(Generic[Held]):
    """Hold one object in a child process, and call functions on it there.

    Functions and what they return are pickled, so pass module-level functions, methods or partials of them.
    """

    def __init__(self, create: Callable[[], Held]) -> None:
        """Start the process. It calls `create` before each call, until that has succeeded once."""
        self._create = create
        self._connection, child_end = Pipe()
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_end.fileno())],
                env=_environment(),
                pass_fds=[child_end.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # after Ctrl-C, it still has to end the open runs
            )
        self._is_created = False

    def call(self, function: Callable[[Held], Returned]) -> Returned:
        """Return what `function` returns for the held object. Raises `MlflowError` if it raises."""
        if not self._is_created:
            self._request("create", self._create)
            self._is_created = True
        returned: Returned = self._request("call", function)
        return returned

    def _request(self, action: str, function: Callable[..., Any]) -> Any:
        """Send one request to `_serve`, and wait for its reply."""
        try:
            self._connection.send((action, function))
            returned, failure = self._connection.recv()
        except (EOFError, OSError):
            raise MlflowError("the process that writes to it has ended", permanent=True) from None
        if failure is not None:
            raise MlflowError(*failure)
        return returned

    def close(self) -> None:
        """End the process. Call this only while no call is in progress."""
        self._process.kill()
        self._process.communicate()
        self._connection.close()


def _environment() -> dict[str, str]:
    """Return the child's variables. Retry settings that the user has made take precedence over ours."""
    variables = FAIL_FAST | dict(os.environ) | QUIET
    import_paths = [variables.get("PYTHONPATH"), str(PACKAGE.parent)]  # sweeper may be run from a checkout
    variables["PYTHONPATH"] = os.pathsep.join(path for path in import_paths if path)
    return variables


def _serve(connection: Connection) -> None:
    """Answer each request with what its function returned, or with how it failed."""
    held = None
    while True:
        action, function = connection.recv()
        try:
            returned = None
            if action == "create":
                held = function()
            else:
                returned = function(held)
        except Exception as error:  # MLflow passes on whatever its database or server raised
            connection.send((None, (cause(error), is_permanent(error))))
        else:
            connection.send((returned, None))


def _exit_with_parent() -> None:
    """End this process and its children once the parent has ended, which closes our standard input."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError):
        _serve(Connection(int(sys.argv[1])))
