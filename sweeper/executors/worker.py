"""The two actors: a worker, which runs trials, and the mailbox through which it reaches the driver."""

import os
import shutil
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.executors.cluster import REAL_HOME
from sweeper.executors.process import limited_threads
from sweeper.executors.running import Job, Result, execute
from sweeper.objectives.source import Source
from sweeper.results import Outcome
from sweeper.trial import Objective

CHUNK = 32 << 20
POINTS_A_SECOND = 50


class Mailbox:
    """Lives on the driver's node. It holds messages until the driver collects them, and hands out files."""

    def __init__(self) -> None:
        self.messages: list[tuple[int, str, Any]] = []

    def post(self, messages: list[tuple[int, str, Any]]) -> None:
        self.messages += messages

    def collect(self) -> list[tuple[int, str, Any]]:
        messages, self.messages = self.messages, []
        return messages

    def listing(self, path: Path) -> list[Path]:
        return storage.members(path) if path.is_dir() else [path]

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)


@dataclass(frozen=True)
class Driver:
    """What every worker must know of the launch."""

    node: str
    folder: Path
    mailbox: Any
    source: Source


class Parcel:
    """Carries a job or a result through Tune, which would otherwise flatten, copy, log and keep it."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: Any) -> "Parcel":
        return self

    def __repr__(self) -> str:
        return "parcel"

    def take(self) -> Any:
        content, self.content = self.content, None
        return content


class Remote:
    """The channel of a trial on a Ray worker. Files cross only where the worker is on another node."""

    def __init__(self, driver: Driver) -> None:
        self.mailbox = driver.mailbox
        self.beside_driver = ray.get_runtime_context().get_node_id() == driver.node
        self.folder = Path(tempfile.gettempdir()) / f"sweeper-files-{uuid.uuid4().hex}"
        self.copied: set[Path] = set()
        self.waiting: list[tuple[int, str, Any]] = []
        self.allowance, self.checked = float(POINTS_A_SECOND), time.monotonic()

    def local(self, path: Path, lasting: bool = True) -> Path:
        if self.beside_driver:
            return path
        if path not in self.copied:
            for member in ray.get(self.mailbox.listing.remote(path)):
                with storage.replacing(self.mirror(member), durable=False) as file:
                    while chunk := ray.get(self.mailbox.read.remote(member, file.tell())):
                        file.write(chunk)
            if lasting:
                self.copied.add(path)
        return self.mirror(path)

    def mirror(self, path: Path) -> Path:
        return self.folder / path.relative_to(path.anchor)

    def send(self, job: int, kind: str, payload: Any) -> None:
        self.waiting.append((job, kind, payload))
        now = time.monotonic()
        self.allowance, self.checked = (
            min(POINTS_A_SECOND, self.allowance + POINTS_A_SECOND * (now - self.checked)),
            now,
        )
        if kind != "point" or self.allowance >= 1:  # a tight loop's points travel in batches
            self.allowance -= kind == "point"
            posted, self.waiting = self.mailbox.post.remote(self.waiting), []
            if kind != "point":  # the driver must have it before it hears that the trial ended, or died
                ray.get(posted)


class Worker(tune.Trainable):
    """One Tune trial is one job, run in one step. The actor stays, with whatever the objective has cached."""

    def setup(self, config: dict[str, Any]) -> None:
        if home := os.environ.pop(REAL_HOME, None):
            os.environ["HOME"] = home
        self.driver: Driver = config["parcel"].content[0]
        self.channel = Remote(self.driver)
        self.objective: Objective | None = None
        self.stack = ExitStack()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _load(self, job: Job) -> Objective:
        self.stack.enter_context(limited_threads(job.threads))
        source = self.driver.source
        if self.channel.beside_driver:
            with suppress(OSError):
                os.chdir(self.driver.folder)
        else:
            files = {self.channel.local(file): self.channel.mirror(root) for file, root in source.files.items()}
            source = replace(source, files=files)
        return source.load()

    def step(self) -> dict[str, Any]:
        job: Job = self.config["parcel"].take()[1]  # Tune sends the config back with the result
        try:
            self.objective = self.objective or self._load(job)
        except Refusal as refusal:
            result = Result(Outcome("failed", error=f"On a worker, {refusal}", started=time.time()))
        else:
            self.channel.send(job.id, "started", ray.get_runtime_context().current_actor)
            result = execute(self.objective, job, self.channel)
            self.channel.waiting.clear()
        return {"done": True, "parcel": Parcel(result)}

    def cleanup(self) -> None:
        shutil.rmtree(self.channel.folder, ignore_errors=True)
