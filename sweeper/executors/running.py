"""One trial as it is sent to a worker, and as it is run there."""

import copy
import math
import numbers
import os
import re
import sys
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from sweeper import codec
from sweeper.executors.process import LOG_CHARACTERS, Tee, reseed, versions
from sweeper.objectives.source import fresh_bytecode
from sweeper.results import Outcome, Point
from sweeper.schedule.pruning import Pruner
from sweeper.trial import Metrics, Objective, Params, Role, Stop, Trial

OUT_OF_MEMORY = "Lower resources.parallel, raise resources.memory_gb or resources.gpus, or use smaller batches."


@dataclass
class Job:
    id: int
    params: dict[str, Any]
    fit_params: dict[str, Any]
    files: dict[str, Path]
    """As the driver sees them."""
    seed: int
    role: Role
    pruner: Pruner | None = None
    weights: Path | None = None
    """What an earlier trial's `fit` returned."""
    checkpoint: Path | None = None
    keep_weights: bool = False
    threads: int = 1
    gpus: float = 0.0


@dataclass
class Result:
    outcome: Outcome
    attachments: dict[str, bytes] = field(default_factory=dict)


class Channel(Protocol):
    """A worker's way to the driver."""

    def local(self, path: Path, lasting: bool = True) -> Path:
        """A copy of one of the driver's files or folders."""

    def send(self, job: int, kind: str, payload: Any) -> None:
        """`point`, `warning`, `checkpoint` or `weights`."""


class TimedOut(BaseException):
    pass


def timed_out(seconds: float) -> Result:
    error = f"Ran past trial.timeout={seconds:g} seconds. Raise the limit, or train for less."
    return Result(Outcome("failed", error=error, started=time.time() - seconds, seconds=seconds))


def numbers_of(metrics: Any, origin: str) -> dict[str, float]:
    if not isinstance(metrics, Mapping) or not metrics:
        raise TypeError(f'{origin} must be a dict of scores, such as {{"score": 0.9}}, not {metrics!r:.80}')
    found = {}
    for name, value in metrics.items():
        plain = value.item() if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1 else value
        if not isinstance(plain, numbers.Real):
            raise TypeError(
                f"{origin}: {name} must be a number, not {value!r:.80}. Keep anything else with trial.attach"
            )
        found[str(name)] = float(plain)
    return found


class Running(Trial):
    def __init__(self, job: Job, channel: Channel) -> None:
        self.seed, self.role, self.threads, self.gpus = job.seed, job.role, job.threads, job.gpus
        self.job, self.channel = job, channel
        self.curve: list[Point] = []
        self.attachments: dict[str, bytes] = {}
        self.stage = "fit"
        self.pruned = False

    def report(self, step: int, metrics: Metrics) -> None:
        if not isinstance(step, numbers.Real) or step < 0 or step != int(step):
            raise TypeError(f"trial.report(step, metrics): step must be a whole number from 0, not {step!r:.80}")
        self._add(Point(int(step), numbers_of(metrics, "What trial.report is given"), time.time()))

    def _add(self, point: Point) -> None:
        if not self.pruned:
            self.curve.append(point)
            self.channel.send(self.job.id, "point", point)
            self.pruned = bool(self.job.pruner and self.job.pruner.prunes(point))
        if self.pruned:
            raise Stop

    def attach(self, name: str, value: Any) -> None:
        if not re.fullmatch(r"\w[\w .()+-]{0,99}", name):
            raise ValueError(f"trial.attach: {name!r} must be a plain file name, without folders")
        if isinstance(value, os.PathLike):
            self.attachments[name] = Path(value).read_bytes()
        else:
            self.attachments[f"{name}.pack"] = codec.pack(value)

    def warn(self, message: str) -> None:
        self.channel.send(self.job.id, "warning", str(message))

    def _bundle(self, state: Any) -> bytes:
        """What a trial has reported and attached so far belongs with its state."""
        return codec.pack({"state": state, "curve": self.curve, "attachments": self.attachments, "stage": self.stage})

    def _adopt(self, bundle: Mapping[str, Any]) -> Any:
        self.attachments = bundle["attachments"] | self.attachments
        for point in bundle["curve"][len(self.curve) :]:
            self._add(Point(*point))
        return bundle["state"]

    def _read(self, path: Path) -> Any:
        local = self.channel.local(path, lasting=False)
        content = local.read_bytes()
        if local != path:
            local.unlink()
        return codec.unpack(content)

    def save(self, state: Any) -> None:
        self.channel.send(self.job.id, "checkpoint", self._bundle(state))

    def restore(self) -> Any:
        bundle = self._read(self.job.checkpoint) if self.job.checkpoint else None
        return self._adopt(bundle) if bundle and bundle["stage"] == self.stage else None

    def params(self, values: Mapping[str, Any]) -> Params:
        files = {name: path for name, path in self.job.files.items() if name in values or name not in self.job.params}
        return Params(
            {**copy.deepcopy(dict(values)), **{name: str(self.channel.local(path)) for name, path in files.items()}}
        )

    def fitted(self, objective: Objective) -> Any:
        """What `fit` returns, always through storage's form, so that a shared fit is the same as one's own."""
        assert objective.fit is not None
        if self.job.weights:
            return self._adopt(self._read(self.job.weights))
        reseed(self.seed, self.threads)
        bundle = self._bundle(objective.fit(self.params(self.job.fit_params), self))
        if self.job.keep_weights:
            self.channel.send(self.job.id, "weights", bundle)
        return codec.unpack(bundle)["state"]

    def run(self, objective: Objective) -> Any:
        if objective.train is not None:
            reseed(self.seed, self.threads)
            return objective.train(self.params(self.job.params), self)
        assert objective.evaluate is not None
        state = self.fitted(objective)
        self.stage = "evaluate"
        reseed(self.seed, self.threads)
        return objective.evaluate(self.params(self.job.params), state, self)


def execute(objective: Objective, job: Job, channel: Channel) -> Result:
    trial = Running(job, channel)
    about = {**versions(), "threads": job.threads, "gpus": job.gpus}
    outcome = Outcome("complete", curve=trial.curve, started=time.time(), environment=about)
    streams, Tee.log = (sys.stdout, sys.stderr), ""
    sys.stdout = sys.stderr = Tee(sys.stderr)
    try:
        with fresh_bytecode():
            outcome.metrics = numbers_of(trial.run(objective), "What the objective returns")
    except Stop:
        pass
    except (Exception, SystemExit) as error:
        outcome.state, outcome.error = "failed", f"{type(error).__name__}: {error}".strip().removesuffix(":")[:2000]
        if isinstance(error, MemoryError) or re.search(r"out of memory|can't allocate memory", str(error), re.I):
            outcome.error = f"Out of memory. {OUT_OF_MEMORY} ({outcome.error.splitlines()[0][:200]})"
        Tee.log += traceback.format_exc()
    finally:
        sys.stdout, sys.stderr = streams
    if trial.pruned:
        outcome.state, outcome.error, outcome.metrics = "pruned", "", {}
    outcome.log, outcome.seconds = Tee.log[-LOG_CHARACTERS:], time.time() - outcome.started
    return Result(outcome, trial.attachments if outcome.state == "complete" else {})
