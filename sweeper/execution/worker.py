"""The Tune actor that runs trials. It runs none of the user's code itself, but follows a trial process."""

import os
import shutil
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import ray
from ray import tune

from sweeper.execution.file_server import download
from sweeper.execution.isolation import IsolatedRunner, Message
from sweeper.execution.settings import TrialSettings
from sweeper.records import TrialSpec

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
    file_server: Any
    """This is None on a private Ray, which has only the driver's node."""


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
        self._runner: IsolatedRunner | None = None
        self._folder = Path(tempfile.gettempdir()) / f"sweeper-files-{uuid.uuid4().hex}"
        self._inputs: dict[Path, Path] = {}
        """These are the local copies of input files, which later trials use too."""
        self._trial_files: list[Path] = []
        """These are the local copies of the last trial's weights and checkpoint."""
        self._last_busy = time.monotonic()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Accept the next trial. If the driver has cancelled the last one, end that first."""
        if self._runner and self._runner.busy:
            self._runner.close()
        return True

    def step(self) -> dict[str, Any]:
        """Start the trial if this is its first step, and return the messages that it has sent since the last."""
        assignment = self.config["assignment"].take()
        if assignment:
            self._start(assignment)
        return {"messages": Opaque(self._next_messages()), "node_id": self._node_id}

    def cleanup(self) -> None:
        """End the trial processes, and remove the files that were copied here."""
        if self._runner:
            self._runner.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, assignment: Assignment) -> None:
        """Start a trial, first copying its code and files if the driver is on another node."""
        spec = assignment.spec
        is_remote = assignment.driver.node_id != self._node_id
        if self._runner is None:
            settings = assignment.settings
            if is_remote:
                settings = replace(settings, source=settings.source.mirrored(self._folder / "code"))
            else:
                with suppress(OSError):
                    os.chdir(assignment.driver.folder)
            self._runner = IsolatedRunner(settings)
        if is_remote:
            self._download_files(spec, assignment.driver.file_server)
        self._runner.start(spec, assignment.timeout)

    def _download_files(self, spec: TrialSpec, server: Any) -> None:
        """Point a spec at local copies of its input files, weights and checkpoint."""
        for path in self._trial_files:
            path.unlink(missing_ok=True)
        for path in spec.files.values():
            if path not in self._inputs:
                self._inputs[path] = download(server, path, self._folder)
        spec.files = {name: self._inputs[path] for name, path in spec.files.items()}
        if spec.weights:
            spec.weights = download(server, spec.weights, self._folder)
        if spec.checkpoint:
            spec.checkpoint = download(server, spec.checkpoint, self._folder)
        self._trial_files = [path for path in (spec.weights, spec.checkpoint) if path]

    def _next_messages(self) -> list[Message]:
        """Wait for the trial's messages. With no trial, wait a moment that grows with the time spent idle."""
        if self._runner is None or not self._runner.busy:
            idle_seconds = time.monotonic() - self._last_busy
            time.sleep(min(STEP_SECONDS, SHORTEST_IDLE_STEP + idle_seconds / 4))
            return []
        messages = self._runner.poll(STEP_SECONDS)
        self._last_busy = time.monotonic()
        if messages and messages[-1][0] == "input":  # nobody is at a worker's keyboard
            messages.pop()
            self._runner.answer("")
        return messages
