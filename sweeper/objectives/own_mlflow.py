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
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from sweeper import codec, storage
from sweeper.records import LOGGED, Point
from sweeper.trial import Trial

URI = "MLFLOW_TRACKING_URI"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
MOST_BYTES = 200e6  # of a trial's artifacts
_EXPERIMENT = {"experiment_id": "0", "name": "sweeper", "lifecycle_stage": "active"}
_SINGLE = {"runs/log-metric": "metrics", "runs/log-parameter": "params", "runs/set-tag": "tags"}


class Receiver:
    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir()) / f"sweeper-logged-{uuid.uuid4().hex}"
        self.server = ""
        self._token, self._lock = secrets.token_hex(16), threading.Lock()
        self._known: dict[str, dict[str, Any]] = {}
        self._begin()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self) -> None:
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content = receiver._serve(self.command, self.path, sent, dict(self.headers))
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_: Any) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(3600,), name="own-mlflow", daemon=True).start()
        self.uri = f"http://127.0.0.1:{server.server_port}/{self._token}"
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)

    def _begin(self) -> None:
        self._logged: dict[str, Any] = {"points": [], "params": {}, "tags": {}}
        self._shown = 0

    def _serve(self, method: str, address: str, sent: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        if not address.startswith(f"/{self._token}/"):
            return 403, b"{}"
        address = address.removeprefix(f"/{self._token}")
        path, _, query = address.partition("?")
        body = json.loads(sent) if sent.startswith(b"{") and "artifacts" not in path else dict(parse_qsl(query))
        with self._lock:
            answer = self._answer(path.partition("/mlflow/")[2], body)
        if answer is not None:
            return 200, json.dumps(answer).encode()
        if self.server.startswith("http"):  # such as loading a model that another run logged
            import requests

            headers.pop("Host", None)
            found = requests.request(method, self.server + address, data=sent, headers=headers, timeout=600)
            return found.status_code, found.content
        message = "In a trial, MLflow only logs to that trial's run. To use a store, call mlflow.set_tracking_uri."
        return 404, json.dumps({"error_code": "ENDPOINT_NOT_FOUND", "message": message}).encode()

    def _answer(self, call: str, body: dict[str, Any]) -> dict[str, Any] | None:
        """None for what is not about the trial's own runs."""
        if call.startswith("experiments/") and call != "experiments/search":
            return {"experiment": _EXPERIMENT, "experiment_id": "0"}
        if call in ("runs/create", "logged-models"):
            return self._create(call, body)
        model = call.split("/")[1] if call.startswith("logged-models/") else None
        known = self._known.get(model or body.get("run_id") or body.get("run_uuid") or "")
        if known is None:
            return None
        known["info"] |= {key: body[key] for key in ("status", "end_time") if key in body}
        if not model:
            self._log(known, {_SINGLE[call]: [body]} if call in _SINGLE else body)
        shown = {key: known[key] for key in ("info", "data")}
        return {"model": shown} if model else {"run": shown, "run_info": known["info"]}

    def _create(self, call: str, body: dict[str, Any]) -> dict[str, Any]:
        key, tags = uuid.uuid4().hex, {tag["key"]: tag.get("value", "") for tag in body.get("tags", ())}
        name = body.get("run_name") or body.get("name") or tags.get("mlflow.runName") or key[:6]
        prefix = f"{name}/" * (call == "logged-models" or "mlflow.parentRunId" in tags)
        info = {"experiment_id": "0", "artifact_uri": (self.folder / prefix.replace("..", "_").lstrip("/")).as_uri()}
        if call == "logged-models":
            info |= {"model_id": (key := f"m-{key}"), "name": name, "status": "LOGGED_MODEL_PENDING"}
        else:
            info |= {"run_id": key, "run_uuid": key, "run_name": name, "status": "RUNNING", "lifecycle_stage": "active"}
        known = self._known[key] = {"info": info, "data": {}, "prefix": prefix}
        self._log(known, {"tags": body.get("tags", ())})
        return {"model" if call == "logged-models" else "run": {"info": info, "data": known["data"]}}

    def _log(self, run: dict[str, Any], batch: dict[str, Any]) -> None:
        for kind in ("metrics", "params", "tags"):
            for item in batch.get(kind, ()):
                name = run["prefix"] + item["key"]
                kept = {part: item[part] for part in ("key", "value", "step", "timestamp") if part in item}
                run["data"][kind] = [*(old for old in run["data"].get(kind, ()) if old["key"] != item["key"]), kept]
                if kind == "metrics":
                    when = int(item.get("timestamp", 0)) / 1000 or time.time()
                    self._logged["points"].append(Point(int(item.get("step", 0)), {name: float(item["value"])}, when))
                elif not item["key"].startswith("mlflow."):
                    self._logged[kind][name] = item.get("value", "")

    def variables(self) -> dict[str, str]:
        """What sends a process's calls here."""
        bypass = f"{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))},127.0.0.1".lstrip(",")
        if (given := os.environ.get(URI, "")) != self.uri:
            self.server = given.rstrip("/")
        registry = {"MLFLOW_REGISTRY_URI": os.environ.get("MLFLOW_REGISTRY_URI", self.server)} if self.server else {}
        return {**QUIET, URI: self.uri, "no_proxy": bypass, **registry}

    def hand_to(self, trial: Trial, with_points: bool) -> None:
        """The same as `take`, for an objective that has a receiver of its own."""
        self._logged["points"] *= with_points
        attached, dropped = self.take()
        for name, content in attached.items():
            if name == f"{LOGGED}.pack":
                trial.attach(LOGGED, codec.unpack(content))
            else:
                storage.write(file := self.folder / "handed", content, durable=False)
                trial.attach(name, file)
                file.unlink()
        for message in dropped:
            trial.warn(message)

    def new_points(self) -> list[Point]:
        with self._lock:
            points, self._shown = self._logged["points"][self._shown :], len(self._logged["points"])
        return list(points)

    def take(self) -> tuple[dict[str, bytes], list[str]]:
        """What was logged since the last call, as attachments; and warnings of artifacts too large to keep."""
        with self._lock:
            logged = self._logged
            self._begin()
        attached, dropped, room = {f"{LOGGED}.pack": codec.pack(logged)} if any(logged.values()) else {}, [], MOST_BYTES
        if self.folder.exists():
            for file in sorted(storage.members(self.folder), key=lambda file: file.stat().st_size):
                name = file.relative_to(self.folder).as_posix()
                if (room := room - file.stat().st_size) >= 0:
                    attached[f"{LOGGED}/{name}"] = file.read_bytes()
                else:
                    dropped.append(f"The artifact {name} is not kept: a trial keeps {MOST_BYTES / 1e6:.0f} MB of them.")
            shutil.rmtree(self.folder, ignore_errors=True)
        return attached, dropped[:3]


receiver = functools.cache(Receiver)
"""One a process, since a module may keep the address that it saw when it was imported."""

_chosen: dict[str, str] = {}


@contextmanager
def redirected(code: str, tracked: bool, importing: bool = False) -> Iterator[None]:
    """Around the user's code. A store that it names when imported holds for its trials, but not for the sweep."""
    before = {name: os.environ.get(name) for name in (URI, "MLFLOW_REGISTRY_URI", "no_proxy")}
    os.environ.update(receiver().variables() if tracked else QUIET)
    given = os.environ.get(URI)
    if code in _chosen:
        os.environ[URI] = _chosen[code]
    try:
        yield
    finally:
        if importing and (own := os.environ.get(URI)) and own != given:
            _chosen[code] = own
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
