"""One real MLflow server on loopback for all tests here, with a proxy in front of it that can inject faults.

It is set up as a team's would be: it wants a password, and stores runs in PostgreSQL where that is installed.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from tests.processes import free_port, wait_for
from tests.tracking.runs import ADMIN, USER, log_in

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def start_process(stack, command, stop_signal=signal.SIGKILL, **options):
    """Start a process that is stopped, with its children, when the stack closes."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    stack.callback(process.wait)
    stack.callback(os.killpg, process.pid, stop_signal)
    return process


def start_database(stack, folder):
    """Return the URI of a new database in the folder."""
    if POSTGRES is None:
        return f"sqlite:///{folder}/runs.db"
    user = None
    if os.getuid() == 0:  # PostgreSQL refuses to run as root
        user = "nobody"
        shutil.chown(folder, user)
    port = free_port()
    subprocess.run([POSTGRES / "initdb", "-N", "-U", "mlflow", "db"], cwd=folder, check=True, user=user)
    command = [POSTGRES / "postgres", "-F", "-D", "db", "-h", "127.0.0.1", "-p", str(port), "-k", folder]
    start_process(stack, command, signal.SIGQUIT, cwd=folder, user=user)
    return f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


def is_healthy(process, url):
    assert process.poll() is None, "the MLflow server has ended"
    try:
        return requests.get(f"{url}/health", timeout=60).ok
    except requests.ConnectionError:
        return False


@pytest.fixture(scope="session")
def mlflow_server():
    """Yield the URL of a server with the accounts ADMIN and USER."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        database = start_database(stack, folder)
        (folder / "auth.ini").write_text(
            "[mlflow]\n"
            "default_permission = NO_PERMISSIONS\n"
            "auth_cache_ttl_seconds = 600\n"  # or else each request hashes the password
            f"database_uri = sqlite:///{folder}/users.db\n"
            f"admin_username = {ADMIN[0]}\n"
            f"admin_password = {ADMIN[1]}\n"
        )
        port = free_port()
        command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--backend-store-uri", database]
        variables = {
            "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "test",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        process = start_process(stack, command, cwd=folder, env=os.environ | variables)
        url = f"http://127.0.0.1:{port}"
        wait_for(lambda: is_healthy(process, url), seconds=300)
        account = {"username": USER[0], "password": USER[1]}
        requests.post(f"{url}/api/2.0/mlflow/users/create", json=account, auth=ADMIN, timeout=60).raise_for_status()
        yield url


class Proxy(ThreadingHTTPServer):
    """Pass requests on to the real server.

    A test may replace `before` and `after`, which are given the request's name, such as `runs/create`, before and
    after the server has carried it out. They may wait, or return a status with which to answer instead.
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream = upstream
        self.experiment = f"test-{uuid.uuid4().hex}"
        self.before = lambda call: None
        self.after = lambda call: None


class ProxyHandler(BaseHTTPRequestHandler):
    def forward(self):
        call = self.path.partition("?")[0].partition("/mlflow/")[2]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.before(call):
            return self.answer(status)
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        url = self.server.upstream + self.path
        response = requests.request(self.command, url, data=body, headers=headers, timeout=60)
        if status := self.server.after(call):
            return self.answer(status)
        return self.answer(response.status_code, response.content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def answer(self, status, content=b"{}"):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(mlflow_server, monkeypatch):
    """Send launches to the server through a proxy, as USER. Its `experiment` is a name that no other test uses."""
    with Proxy(mlflow_server) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        log_in(monkeypatch, *USER)
        yield server
        server.shutdown()


@pytest.fixture
def tracked(launch, monkeypatch):
    """Launch with MLflow enabled, and give up at once on one that cannot be reached."""
    monkeypatch.setattr("sweeper.tracking.tracker.GIVE_UP_SECONDS_IF_NEVER_REACHED", 0.0)
    return lambda *words, **options: launch(*words, "mlflow.enabled=true", **options)
