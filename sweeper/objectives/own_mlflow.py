"""An objective's own MLflow calls. They reach a small stand-in server on loopback, and travel with the trial's result.

So they land in that trial's run from any node, and only the driver writes. Code that names a tracking store of its
own is left to it.
"""

import atexit
import functools
import json
import os
import secrets
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from sweeper import codec, credentials, storage
from sweeper.objectives.logged_runs import Logged, LoggedRuns
from sweeper.records import LOGGED, Point
from sweeper.trial import Trial

URI = "MLFLOW_TRACKING_URI"
REGISTRY_URI = "MLFLOW_REGISTRY_URI"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
MOST_BYTES = 200e6  # of a trial's artifacts
MOST_WARNINGS = 3
_VALUES_ATTACHMENT = f"{LOGGED}.pack"
_ONLY_LOGGING = "In a trial, MLflow only logs to that trial's run. To use a store, call mlflow.set_tracking_uri."


class _Handler(BaseHTTPRequestHandler):
    """Passes every HTTP request to a receiver."""

    def __init__(self, receiver: "Receiver", *args: Any) -> None:
        self._receiver = receiver
        super().__init__(*args)

    def _respond(self) -> None:
        """Read the request, and write the receiver's response."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = self._receiver.respond(self.command, self.path, body, dict(self.headers))
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _respond

    def log_message(self, *_: Any) -> None:
        """Print nothing."""


class Receiver:
    """The stand-in server. It collects what one trial at a time logs."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.gettempdir()) / f"sweeper-logged-{uuid.uuid4().hex}"
        self._runs = LoggedRuns(self._folder)
        self._points_seen = 0
        self._real_server = ""
        self._token = secrets.token_hex(16)  # keeps the machine's other users out
        self._lock = threading.Lock()
        server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, self))
        threading.Thread(target=server.serve_forever, args=(3600,), name="own-mlflow", daemon=True).start()
        self.uri = f"http://127.0.0.1:{server.server_port}/{self._token}"
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that send a process's MLflow calls here."""
        configured = os.environ.get(URI, "")
        if configured != self.uri:
            self._real_server = configured.rstrip("/")
        no_proxy = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        found = {**QUIET, URI: self.uri, "no_proxy": f"{no_proxy},127.0.0.1".lstrip(",")}
        if self._real_server:
            found[REGISTRY_URI] = os.environ.get(REGISTRY_URI, self._real_server)
        return found

    def respond(self, method: str, address: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        """Return the status and the content that answer an HTTP request of MLflow's client."""
        if not address.startswith(f"/{self._token}/"):
            return 403, b"{}"
        address = address.removeprefix(f"/{self._token}")
        path, _, query = address.partition("?")
        is_json = body.startswith(b"{") and "artifacts" not in path
        arguments = json.loads(body) if is_json else dict(parse_qsl(query))
        with self._lock:
            answer = self._runs.answer(path.partition("/mlflow/")[2], arguments)
        if answer is not None:
            return 200, json.dumps(answer).encode()
        if not self._real_server.startswith("http"):
            return 404, json.dumps({"error_code": "ENDPOINT_NOT_FOUND", "message": _ONLY_LOGGING}).encode()
        # Any other call, such as loading a model that another run logged, goes to the server that the user has set.
        import requests

        headers.pop("Host", None)
        response = requests.request(method, self._real_server + address, data=body, headers=headers, timeout=600)
        return response.status_code, response.content

    def new_points(self) -> list[Point]:
        """Return the points that have been logged since the last call."""
        with self._lock:
            points = self._runs.logged.points[self._points_seen :]
            self._points_seen += len(points)
        return points

    def take(self, with_points: bool = True) -> tuple[dict[str, bytes], list[str]]:
        """Return what was logged since the last call as attachments, and warnings of artifacts that are left out."""
        with self._lock:
            logged = self._runs.logged
            self._runs.logged = Logged()
            self._points_seen = 0
        if not with_points:
            logged.points = []
        for values in (logged.params, logged.tags):
            for name, text in values.items():
                values[name] = credentials.MASK if credentials.is_credential(name, text) else credentials.hidden(text)
        attachments, warnings = self._take_artifacts()
        if logged != Logged():
            attachments[_VALUES_ATTACHMENT] = codec.pack(vars(logged))
        return attachments, warnings

    def hand_to(self, trial: Trial, with_points: bool) -> None:
        """Attach to a trial what `take` returns. This is for an objective that runs a receiver of its own."""
        attachments, warnings = self.take(with_points)
        for name, content in attachments.items():
            if name == _VALUES_ATTACHMENT:
                trial.attach(LOGGED, codec.unpack(content))
            else:
                file = self._folder / "handed"
                storage.write(file, content, durable=False)
                trial.attach(name, file)
                file.unlink()
        for warning in warnings:
            trial.warn(warning)

    def _take_artifacts(self) -> tuple[dict[str, bytes], list[str]]:
        """Remove the logged artifacts. Return the smallest, up to `MOST_BYTES` in all, and warnings of the others."""
        if not self._folder.exists():
            return {}, []
        credentials.erase_from(storage.members(self._folder))
        attachments = {}
        warnings = []
        total_bytes = 0
        for file in sorted(storage.members(self._folder), key=lambda file: file.stat().st_size):
            name = file.relative_to(self._folder).as_posix()
            total_bytes += file.stat().st_size
            if total_bytes <= MOST_BYTES:
                attachments[f"{LOGGED}/{name}"] = file.read_bytes()
            else:
                warnings.append(f"The artifact {name} is not kept: a trial keeps {MOST_BYTES / 1e6:.0f} MB of them.")
        shutil.rmtree(self._folder, ignore_errors=True)
        return attachments, warnings[:MOST_WARNINGS]


@functools.cache
def receiver() -> Receiver:
    """Return this process's receiver. There is one, since a module may keep the address that it saw on import."""
    return Receiver()


def variables(tracked: bool) -> dict[str, str]:
    """Return the environment variables for the user's code. If `tracked`, they send its MLflow calls to `receiver`."""
    return receiver().variables() if tracked else QUIET


@contextmanager
def during_import(tracked: bool) -> Iterator[None]:
    """Set `variables` while the driver imports the user's code. A store that the code names is not the sweep's."""
    earlier = {name: os.environ.get(name) for name in (URI, REGISTRY_URI, "no_proxy")}
    os.environ.update(variables(tracked))
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
