"""The actor that runs trials."""

import os
import shutil
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from sweeper import storage
from sweeper.cluster.connection import restore_home
from sweeper.execution import cards
from sweeper.execution.isolation import Apart, Setting
from sweeper.execution.mailbox import Message
from sweeper.execution.process import uncollected
from sweeper.records import Slot, TrialResult, TrialSpec

with uncollected():  # a launch's first trial waits for this
    from ray import tune

WORKER = "SWEEPER_WORKER"  # the id of the Ray worker that a trial's process belongs to, though it is no child of it
POINTS_A_SECOND = 50
TURN_SECONDS = 0.5  # after which a worker begins no further trial of those that came together


@dataclass(frozen=True)
class Driver:
    """What every worker must know of the launch."""

    node: str
    folder: Path
    mailbox: Any
    setting: Setting


class Parcel:
    """Carries a spec or a result through Tune, which would otherwise flatten, copy, log and keep it."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: Any) -> "Parcel":
        return self

    def __repr__(self) -> str:
        return "parcel"

    def take(self) -> Any:
        content, self.content = self.content, None
        return content


class Worker(tune.Trainable):
    """A Tune trial is one step of an actor that stays. The actor runs none of the user's code itself."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return config["request"].content if "request" in config else None

    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        driver, share = config["driver"].content, config["share"].content
        self.mailbox, setting = driver.mailbox, replace(driver.setting, threads=share.threads)
        os.environ.update({} if share.gpus else cards.HIDDEN)  # Ray leaves them in view
        self.beside_driver = ray.get_runtime_context().get_node_id() == driver.node
        self.folder = Path(tempfile.gettempdir()) / f"sweeper-files-{uuid.uuid4().hex}"
        self.copied: set[Path] = set()
        self.waiting: list[Message] = []
        self.posted = 0.0
        """When the mailbox got the last message that the driver must have before a result."""
        self.allowance, self.checked = float(POINTS_A_SECOND), time.monotonic()
        if self.beside_driver:
            with suppress(OSError):
                os.chdir(driver.folder)
        else:
            setting = replace(setting, source=setting.source.mirrored(self.folder / "code"))
        os.environ[WORKER] = str(os.getpid())
        self.apart = Apart(setting, _without_ray)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _local(self, path: Path) -> Path:
        """Files cross only where the worker is on another node."""
        if self.beside_driver:
            return path
        if path not in self.copied:
            for member in ray.get(self.mailbox.listing.remote(path)):
                with storage.replacing(storage.below(self.folder, member), durable=False) as file:
                    while chunk := ray.get(self.mailbox.read.remote(member, file.tell())):
                        file.write(chunk)
            self.copied.add(path)
        return storage.below(self.folder, path)

    def _send(self, slot: Slot, kind: str, payload: Any) -> None:
        self.waiting.append((slot, kind, payload))
        now = time.monotonic()
        self.allowance = min(POINTS_A_SECOND, self.allowance + POINTS_A_SECOND * (now - self.checked))
        self.checked = now
        if kind != "point" or self.allowance >= 1:  # a tight loop's points travel in batches
            self.allowance -= kind == "point"
            posted, self.waiting = self.mailbox.post.remote(self.waiting), []
            if kind != "point":  # the driver must have it before it hears that the trial ended, or died
                self.posted = ray.get(posted)

    def step(self) -> dict[str, Any]:
        """The last result goes back through Tune. The driver takes back the trials that did not begin in time."""
        specs, timeout = self.config["parcel"].take()  # Tune sends the config back with the result
        deadline = time.monotonic() + TURN_SECONDS
        for spec in specs:
            result = self._run(spec, timeout)
            if spec is specs[-1] or result.state == "failed" or time.monotonic() > deadline:
                break
            self.waiting.append((spec.slot, "result", result))  # it goes with the word that the next has started
        return {"done": True, "parcel": Parcel((result, spec.slot, self.posted))}

    def _run(self, spec: TrialSpec, timeout: float | None) -> TrialResult:
        once = [path for path in (spec.weights, spec.checkpoint) if path and not self.beside_driver]
        spec.files = {name: self._local(path) for name, path in spec.files.items()}
        spec.weights, spec.checkpoint = (path and self._local(path) for path in (spec.weights, spec.checkpoint))
        result = self.apart.run(spec, lambda kind, payload: self._send(spec.slot, kind, payload), timeout)
        if ended := [message for message in self.waiting if message[1] == "result"]:
            self.posted = ray.get(self.mailbox.post.remote(ended))
        self.waiting.clear()
        for path in once:
            self.copied.remove(path)
            storage.below(self.folder, path).unlink(missing_ok=True)
        return result

    def cleanup(self) -> None:
        self.apart.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _without_ray() -> None:
    """A forked process lacks the threads that Ray's calls wait for."""

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("A trial runs in a process of its own, which cannot call Ray.")

    for name in ("get", "put", "wait", "get_actor"):
        setattr(ray, name, refuse)
