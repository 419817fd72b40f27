"""One call of the objective, in whichever process."""

import copy
import math
import numbers
import os
import re
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import codec
from sweeper.execution import cards
from sweeper.execution.process import reseed, versions
from sweeper.objectives import own_mlflow
from sweeper.records import UNFORESEEN, Point, TrialResult, TrialSpec
from sweeper.trial import Metrics, Objective, Params, Stop, Trial

OUT_OF_MEMORY = "Out of memory"  # how such errors begin
LESS_MEMORY = "Lower resources.parallel, raise resources.memory_gb or resources.gpus, or use smaller batches."

Send = Callable[[str, Any], None]
"""To the driver: `started`, `point`, `logged`, `warning`, `checkpoint` or `weights`, and what goes with it."""


class TimedOut(BaseException):
    pass


def timed_out(seconds: float) -> TrialResult:
    error = f"Ran past trial.timeout={seconds:g} seconds. Raise the limit, or train for less."
    return TrialResult("failed", error=error, started=time.time() - seconds, seconds=seconds)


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


def _read(path: Path | None) -> Any:
    """Another launch in the workspace may have cleared it away since."""
    with suppress(FileNotFoundError):
        return path and codec.unpack(path.read_bytes())


class Running(Trial):
    def __init__(self, spec: TrialSpec, send: Send = lambda *_: None) -> None:
        self.seed, self.role, self.threads, self.gpus = spec.seed, spec.role, spec.threads, spec.gpus
        self.spec, self.send = spec, send
        self.curve: list[Point] = []
        self.attachments: dict[str, bytes] = {}
        self.stage = "fit"
        self.pruned = self.resumed = self.evaluates_paused = False
        self.pruner = copy.copy(spec.pruner)
        self.steps: set[int] = set()
        """At which it has reported the metric."""

    def report(self, step: int, metrics: Metrics) -> None:
        if not isinstance(step, numbers.Real) or step < 0 or step != int(step):
            raise TypeError(f"trial.report(step, metrics): step must be a whole number from 0, not {step!r:.80}")
        point = Point(int(step), numbers_of(metrics, "What trial.report is given"), time.time())
        if self.resumed:  # a checkpoint that is saved before its step's report lacks that report
            last, self.resumed = max((known.step for known in self.curve), default=-1), False
            for missed in (known for known in self.spec.earlier if last < known.step < step):
                self._add(missed)
        self._add(point)

    def _add(self, point: Point) -> None:
        if not self.pruned:
            self.curve.append(point)
            self.send("point", point)
            self.steps.update([point.step] * (self.spec.metric in point.metrics))
            self.pruned = self._pauses(len(self.steps)) or bool(self.pruner and self.pruner.prunes(point))
        elif self.evaluates_paused:
            return
        if self.pruned:
            raise Stop(paused=bool(self.spec.pause_at))

    def _pauses(self, reports: int) -> bool:
        return reports >= (self.spec.pause_at or math.inf)

    def attach(self, name: str, value: Any) -> None:
        if not all(re.fullmatch(r"[^.\0\\][^\0\\]{0,199}", part) for part in name.split("/")):
            raise ValueError(f"trial.attach: {name!r} must be a plain file name, or a path of such names")
        if isinstance(value, os.PathLike):
            self.attachments[name] = Path(value).read_bytes()
        else:
            self.attachments[f"{name}.pack"] = codec.pack(value)

    def warn(self, message: str) -> None:
        self.send("warning", str(message))

    def _bundle(self, state: Any) -> bytes:
        """What a trial has reported and attached so far belongs with its state."""
        return codec.pack({"state": state, "curve": self.curve, "attachments": self.attachments, "stage": self.stage})

    def _adopt(self, bundle: Mapping[str, Any]) -> Any:
        self.attachments = bundle["attachments"] | self.attachments
        for point in bundle["curve"][len(self.curve) :]:
            self._add(Point(*point))
        return bundle["state"]

    def save(self, state: Any) -> None:
        self.send("checkpoint", self._bundle(state))

    def restore(self) -> Any:
        bundle = _read(self.spec.checkpoint)
        if not bundle or bundle["stage"] != self.stage:
            return None
        if self._pauses(len({step for step, metrics, _ in bundle["curve"] if self.spec.metric in metrics})):
            return None  # of an attempt that got farther than this one may
        self.resumed = True
        return self._adopt(bundle)

    def params(self, values: Mapping[str, Any]) -> Params:
        files = {name: path for name, path in self.spec.files.items() if name in values or name not in self.spec.params}
        return Params({**copy.deepcopy(dict(values)), **{name: str(path) for name, path in files.items()}})

    def fitted(self, objective: Objective) -> Any:
        """What `fit` returns, always through storage's form, so that a shared fit is the same as one's own."""
        assert objective.fit is not None
        if stored := _read(self.spec.weights):
            return self._adopt(stored)
        reseed(self.seed, self.threads)
        bundle = self._bundle(objective.fit(self.params(self.spec.fit_params), self))
        if self.spec.shares_fit and not self.pruned:
            self.send("weights", bundle)
        return codec.unpack(bundle)["state"]

    def run(self, objective: Objective) -> Any:
        if objective.train is not None:
            reseed(self.seed, self.threads)
            return objective.train(self.params(self.spec.params), self)
        assert objective.evaluate is not None
        state = self.fitted(objective)
        self.stage, self.evaluates_paused = "evaluate", self.pruned and bool(self.spec.pause_at)
        reseed(self.seed, self.threads)
        return objective.evaluate(self.params(self.spec.params), state, self)


def execute(objective: Objective, spec: TrialSpec, send: Send, unforeseen: Mapping[str, str]) -> TrialResult:
    """`unforeseen` fills as the trial imports files that its key lacks. What it stores then, no other trial may use."""

    def guarded(kind: str, payload: Any) -> None:
        if not (unforeseen and kind in ("weights", "checkpoint")):
            send(kind, payload)

    trial = Running(spec, guarded)
    about = {**versions(), "threads": spec.threads, "gpus": spec.gpus}
    result = TrialResult("complete", curve=trial.curve, started=time.time(), environment=about)
    try:
        if not (spec.gpus and cards.unusable(ask_driver=False)):
            result.metrics = numbers_of(trial.run(objective), "What the objective returns")
    except Stop:
        pass
    except (Exception, SystemExit) as error:
        result.state, result.error = "failed", f"{type(error).__name__}: {error}".strip().removesuffix(":")[:2000]
        if isinstance(error, MemoryError) or re.search(r"out of memory|can't allocate memory", str(error), re.I):
            result.error = f"{OUT_OF_MEMORY}. {LESS_MEMORY} ({result.error.splitlines()[0][:200]})"
        result.log = traceback.format_exc()[-20_000:]
    if trial.pruned:
        result.state, result.error, result.metrics = "pruned", "", result.metrics if spec.pause_at else {}
    if spec.gpus and (reason := cards.unusable(ask_driver=True)):
        result.state, result.error, result.metrics = "failed", reason, {}
    elif spec.gpus and result.state != "failed":
        result.environment |= cards.used()
    result.seconds = time.time() - result.started
    result.attached = trial.attachments if result.state == "complete" else {}
    result.environment |= {UNFORESEEN: dict(unforeseen)} if unforeseen else {}
    return result


def with_logged(result: TrialResult, send: Send) -> TrialResult:
    attached, dropped = own_mlflow.receiver().take()
    result.attached |= attached
    for message in dropped:
        send("warning", message)
    return result
