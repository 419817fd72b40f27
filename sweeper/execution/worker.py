"""The Tune actor that runs trials. It runs none of the user's code itself, but follows a trial process."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import ray
from ray import tune

from sweeper.execution import file_server, spool
from sweeper.execution.isolation import IsolatedRunner, Message
from sweeper.execution.settings import TrialSettings
from sweeper.records import TrialResult, TrialSpec

WORKER_VARIABLE = "SWEEPER_WORKER"  # tells a trial the process id of its Ray worker
STEP_SECONDS = 1.0  # the longest that the driver waits for a running trial's points
SHORTEST_IDLE_STEP = 0.02

T = TypeVar("T")


class Opaque(Generic[T]):
    """A value in a Tune config or result. Tune would otherwise flatten it, copy it, log it and keep it to the end."""

    def __init__(self, value: T) -> None:
        self._value: T | None = value

    def __deepcopy__(self, memo: Any) -> "Opaque[T]":
        return self

    def __repr__(self) -> str:
        return "opaque"

    def take(self) -> T | None:
        """Return the value and let go of it. Later calls return None."""
        value = self._value
        self._value = None
        return value


@dataclass(frozen=True)
class Driver:
    """Where the driver is, and how to get its files."""

    node_id: str
    folder: Path
    folder_inode: int
    spool: Path
    file_server: Any
    """This is None on a private Ray, which has only the driver's node."""

    @property
    def shares_spool(self) -> bool:
        """Whether this node can write to the driver's spool, and so shares the storage of the workspace."""
        return os.access(self.spool, os.W_OK)

    @property
    def shares_folder(self) -> bool:
        """Whether this node has the driver's working folder itself, rather than none or another of that name."""
        with suppress(OSError):
            return self.shares_spool and self.folder.stat().st_ino == self.folder_inode
        return False


@dataclass(frozen=True)
class Assignment:
    """One trial, with all that a worker needs in order to run it."""

    spec: TrialSpec
    timeout: float | None
    settings: TrialSettings
    driver: Driver


class Worker(tune.Trainable):
    """Runs the trial in `config["assignment"]`, and returns its messages step by step.

    After the trial's result, further steps only wait. The driver stops the Tune trial when it has another for the
    actor, because Tune would end an actor that has no trial, and a new one takes seconds to start.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """Request one bundle, so that all of a trial's GPUs are on one node."""
        if "resources" not in config:
            return None
        return tune.PlacementGroupFactory([config["resources"]])

    def setup(self, config: dict[str, Any]) -> None:
        """Prepare the actor, once for all its trials."""
        os.environ[WORKER_VARIABLE] = str(os.getpid())
        self._node_id = ray.get_runtime_context().get_node_id()
        self._gpu_ids = ",".join(map(str, ray.get_gpu_ids()))
        self._runner: IsolatedRunner | None = None
        self._runner_is_for: object = None
        self._last_gb = 0.0
        self._last_measured = 0.0
        self._folder = spool.temporary_spool()
        self._upload_to: Any = None
        """This is the file server, if trials cannot write to the driver's spool themselves."""
        self._inputs: dict[Path, Path] = {}
        """These are the input files as this node has them. Later trials use them too."""
        self._trial_files: list[Path] = []
        """These are the local copies of the last trial's weights and checkpoint."""
        self._drivers_trial_folder: Path | None = None
        """The running trial's own folder is sent back to this place."""
        self._last_busy = time.monotonic()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Accept the next trial. If the driver has cancelled the last one, end that first."""
        if self._runner and self._runner.busy:
            self._runner.close()
        return True

    def step(self) -> dict[str, Any]:
        """Start the trial if this is its first step, and return the messages that it has sent since the last.

        Tune asks for a step only when the driver has dealt with the last, so a trial that waits for that may go on.
        """
        assignment = self.config["assignment"].take()
        if assignment:
            self._start(assignment)
        messages = self._next_messages()
        return {
            "messages": Opaque(messages),
            "node_id": self._node_id,
            "gpu_ids": self._gpu_ids,
            "gb": self._memory_gb(),
        }

    def cleanup(self) -> None:
        """End the trial processes, and remove the files that were copied here."""
        if self._runner:
            self._runner.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, assignment: Assignment) -> None:
        """Start a trial, first copying what this node cannot see of its code and files."""
        spec = assignment.spec
        driver = assignment.driver
        kind = (assignment.settings.threads, assignment.settings.gpu_ids)
        if self._runner is None or kind != self._runner_is_for:
            if self._runner:
                self._runner.close()
            self._runner = self._make_runner(assignment.settings, driver)
            self._runner_is_for = kind
        self._last_gb = 0.0
        self._last_measured = time.monotonic()
        if driver.node_id != self._node_id:
            spec.files = {name: self._input(path, driver.file_server) for name, path in spec.files.items()}
        if self._upload_to:
            self._download_state(spec, driver.file_server)
        self._runner.start(spec, assignment.timeout)

    def _make_runner(self, settings: TrialSettings, driver: Driver) -> IsolatedRunner:
        """Return a runner that works in the driver's folder and spool, or else in this node's own."""
        is_local = driver.node_id == self._node_id
        if is_local or driver.shares_folder:
            with suppress(OSError):
                os.chdir(driver.folder)
        else:
            settings = replace(settings, source=settings.source.mirrored(self._folder / "code"))
        runner = IsolatedRunner(settings)
        if driver.shares_spool or driver.file_server is None:
            runner.spool = driver.spool
        else:
            runner.spool = self._folder / "spool"
            self._upload_to = driver.file_server
        return runner

    def _input(self, path: Path, server: Any) -> Path:
        """Return where this node has an input file of the driver's, copying it if the storage is not shared."""
        if path not in self._inputs:
            is_shared = file_server.is_shared(server, path)
            self._inputs[path] = path if is_shared else file_server.download(server, path, self._folder)
        return self._inputs[path]

    def _download_state(self, spec: TrialSpec, server: Any) -> None:
        """Point a spec at local copies of its weights, its checkpoint and its own folder."""
        for path in self._trial_files:
            path.unlink(missing_ok=True)
        if spec.weights:
            spec.weights = file_server.download(server, spec.weights, self._folder)
        if spec.checkpoint:
            spec.checkpoint = file_server.download(server, spec.checkpoint, self._folder)
        self._trial_files = [path for path in (spec.weights, spec.checkpoint) if path]
        self._drivers_trial_folder = spec.folder
        if spec.folder:
            file_server.download_folder(server, spec.folder, self._folder / "trial")
            spec.folder = self._folder / "trial"

    def _uploaded(self, kind: str, payload: Any) -> Message:
        """Move the files that a message names to the driver's spool, and return the message with their paths there."""
        if kind in spool.STORED_KINDS:
            try:
                return kind, file_server.upload(self._upload_to, payload)
            except OSError as error:
                return "warning", spool.cannot_keep(error)
        if kind == "result":
            try:
                for name, content in payload.attached.items():
                    if isinstance(content, Path):
                        payload.attached[name] = file_server.upload(self._upload_to, content)
                if self._drivers_trial_folder:
                    file_server.upload_folder(self._upload_to, self._folder / "trial", self._drivers_trial_folder)
            except OSError as error:
                return kind, TrialResult("failed", error=f"Its files cannot be kept: {error.strerror}.")
        return kind, payload

    def _memory_gb(self) -> float:
        """Return the memory of the running trial. It is measured once a step's time, so brief trials do not pay."""
        if self._runner and time.monotonic() - self._last_measured >= STEP_SECONDS:
            self._last_measured = time.monotonic()
            self._last_gb = self._runner.memory_gb()
        return self._last_gb

    def _next_messages(self) -> list[Message]:
        """Wait for the trial's messages. With no trial, wait a moment that grows with the time spent idle."""
        if self._runner is None or not self._runner.busy:
            idle_seconds = time.monotonic() - self._last_busy
            time.sleep(min(STEP_SECONDS, SHORTEST_IDLE_STEP + idle_seconds / 4))
            return []
        messages = self._runner.poll(STEP_SECONDS)
        self._last_busy = time.monotonic()
        if self._upload_to:
            return [self._uploaded(kind, payload) for kind, payload in messages]
        return messages
