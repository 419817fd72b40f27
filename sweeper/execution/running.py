"""One call of the objective: the `Trial` that it is given, and the result that is made of what it returns."""

import copy
import errno
import math
import numbers
import os
import re
import shutil
import socket
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeper import codec, file_places, storage
from sweeper.execution import gpus, spool
from sweeper.execution.process import reseed, versions
from sweeper.objectives.inputs import InputChanged
from sweeper.records import UNKEYED_IMPORTS, Point, TrialResult, TrialSpec
from sweeper.trial import Metrics, Objective, Params, Stop, Trial

OUT_OF_MEMORY = "Out of memory"  # how such errors begin
LESS_MEMORY = "Lower resources.parallel, raise resources.memory_gb or resources.gpus, or use smaller batches."
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
LARGE_BYTES = 1 << 20  # a larger attachment reaches the driver as a file
_NO_MEMORY = re.compile(
    r"out.?of.?memory|can't allocate memory|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|OOM when allocating", re.I
)
_FILE_NAME = re.compile(r"[^.\0\\][^\0\\]{0,199}")

Send = Callable[[str, Any], None]
"""Sends the driver a message, as a kind and a payload:

    started                 the id of the trial's process
    point                   a `Point` that the trial has reported
    logged                  a list of the points that the objective has logged to MLflow itself
    warning                 a text for the user
    changed                 a text that says which input has changed; the sweep stops
    damaged                 the name of the spec's field, `checkpoint` or `weights`, whose file could not be read
    checkpoint, weights     the path of a file in the spool; sending returns once the driver has taken it
"""


def send_nowhere(kind: str, payload: Any) -> None:
    """Drop a message, where no driver listens."""


def _as_floats(metrics: Any, origin: str) -> dict[str, float]:
    """Return the objective's metrics as plain floats, or raise an error that names their `origin`."""
    if not isinstance(metrics, Mapping) or not metrics:
        raise TypeError(f'{origin} must be a dict of scores, such as {{"score": 0.9}}, not {metrics!r:.80}')
    floats = {}
    for name, value in metrics.items():
        is_scalar_array = hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1
        number = value.item() if is_scalar_array else value
        if not isinstance(number, numbers.Real):
            raise TypeError(
                f"{origin}: {name} must be a number, not {value!r:.80}. Keep anything else with trial.attach"
            )
        floats[str(name)] = float(number)
    return floats


class RunningTrial(Trial):
    """The `Trial` that an objective holds while it runs."""

    def __init__(self, spec: TrialSpec, send: Send = send_nowhere, scratch: Path | None = None) -> None:
        """Set up a trial whose large files are on their way in `scratch`. Without one, it keeps a temporary folder."""
        if scratch is None:
            scratch = spool.temporary_spool()
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self._scratch = scratch
        self.folder = spec.folder or scratch / "folder"
        self.seed = spec.seed
        self.role = spec.role
        self.threads = spec.threads
        self.gpus = spec.gpus
        self.spec = spec
        self.curve: list[Point] = []
        self.attachments: dict[str, bytes | Path] = {}
        self.stopped = False
        """This is true once the search has paused the trial."""
        self._send = send
        self._stage = "fit"
        self._just_restored = False
        self._evaluates_paused_fit = False
        self._steps_with_metric: set[int] = set()

    def report(self, step: int, metrics: Metrics) -> None:
        """Add a point to the curve, and raise `Stop` if the search pauses the trial there."""
        if not isinstance(step, numbers.Real) or step < 0 or step != int(step):
            raise TypeError(f"trial.report(step, metrics): step must be a whole number from 0, not {step!r:.80}")
        point = Point(int(step), _as_floats(metrics, "What trial.report is given"), time.time())
        if self._just_restored:
            self._just_restored = False
            self._add_missed_points(before=point.step)
        self._add(point)

    def replace_curves(self, points: Sequence[tuple[int, Metrics]]) -> None:
        """Replace the whole curves of the scores that `points` name. This never pauses the trial."""
        now = time.time()
        added = [Point(int(step), _as_floats(metrics, "Each point of a curve"), now) for step, metrics in points]
        replaced = {name for point in added for name in point.metrics}
        kept = []
        for point in self.curve:
            if others := {name: value for name, value in point.metrics.items() if name not in replaced}:
                kept.append(point._replace(metrics=others))
        self.curve[:] = kept + added

    def attach(self, name: str, value: Any) -> None:
        """Keep a file, or arrays and plain data, with the trial's record."""
        if not all(_FILE_NAME.fullmatch(part) for part in name.split("/")):
            raise ValueError(f"trial.attach: {name!r} must be a plain file name, or a path of such names")
        if not isinstance(value, os.PathLike):
            self.attachments[f"{name}.pack"] = codec.pack(value)
        elif Path(value).stat().st_size <= LARGE_BYTES:
            self.attachments[name] = Path(value).read_bytes()
        else:
            self._scratch.mkdir(parents=True, exist_ok=True)
            self.attachments[name] = shutil.copyfile(Path(value), spool.new_path(self._scratch))

    def warn(self, message: str) -> None:
        """Send the user a warning."""
        self._send("warning", str(message))

    def save(self, state: Any) -> None:
        """Store a checkpoint, and return once the driver has it."""
        self._store("checkpoint", state)

    def restore(self) -> Any:
        """Return the state that an earlier attempt saved in this stage, or None, and take over its curve."""
        bundle = self._read_bundle("checkpoint")
        if not bundle or bundle["stage"] != self._stage:
            return None
        reported_steps = {step for step, metrics, _ in bundle["curve"] if self.spec.metric in metrics}
        if self._pauses_after(len(reported_steps)):
            return None  # that attempt got farther than this one may
        self._just_restored = True
        return self._adopt(bundle)

    def params(self, values: Mapping[str, Any]) -> Params:
        """Return a copy of parameters for the objective, in which those that stand for files are local paths."""
        paths = {place: str(path) for place, path in self.spec.files.items()}
        return Params(file_places.filled(copy.deepcopy(dict(values)), paths, all_params=self.spec.params))

    def fitted(self, objective: Objective) -> Any:
        """Return the state that `fit` returns, from stored weights if there are any.

        A new state is copied as storing would, so that a trial gets the same from its own fit as from a shared one.
        """
        assert objective.fit is not None
        if stored := self._read_bundle("weights"):
            return self._adopt(stored)
        reseed(self.seed, self.threads)
        state = objective.fit(self.params(self.spec.fit_params), self)
        if self.spec.shares_fit and not self.stopped:
            self._store("weights", state)
        return codec.as_read_back(state)

    def run(self, objective: Objective) -> Any:
        """Call the objective's `train`, or its `fit` and `evaluate`, and return what that returns."""
        if objective.train is not None:
            reseed(self.seed, self.threads)
            return objective.train(self.params(self.spec.params), self)
        assert objective.evaluate is not None
        state = self.fitted(objective)
        self._stage = "evaluate"
        self._evaluates_paused_fit = self.stopped
        reseed(self.seed, self.threads)
        return objective.evaluate(self.params(self.spec.params), state, self)

    def _add(self, point: Point) -> None:
        """Add a point to the curve and send it, unless the trial has been stopped. Raise `Stop` if it is stopped."""
        if self._evaluates_paused_fit:
            return
        if not self.stopped:
            self.curve.append(point)
            self._send("point", point)
            if self.spec.metric in point.metrics:
                self._steps_with_metric.add(point.step)
            if self._pauses_after(len(self._steps_with_metric)):
                self.stopped = True
        if self.stopped:
            raise Stop

    def _add_missed_points(self, before: int) -> None:
        """Add the earlier attempt's points that the checkpoint lacks, as it was saved before they were reported."""
        last_step = max((point.step for point in self.curve), default=-1)
        for point in self.spec.earlier:
            if last_step < point.step < before:
                self._add(point)

    def _pauses_after(self, reports: int) -> bool:
        """Return whether the trial is to pause once it has reported its metric so many times."""
        return reports >= (self.spec.pause_at or math.inf)

    def _store(self, kind: str, state: Any) -> None:
        """Hand the driver a state, bundled with what the trial has reported and attached so far."""
        bundle = {"state": state, "curve": self.curve, "attachments": self.attachments, "stage": self._stage}
        path = spool.new_path(self._scratch)
        try:
            with storage.replacing(path) as file:
                codec.write(bundle, file)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self.warn(spool.cannot_keep(error))
        else:
            self._send(kind, path)
            path.unlink(missing_ok=True)  # if the driver had no use for it

    def _read_bundle(self, kind: str) -> Any:
        """Return the stored checkpoint or weights, or None. Another launch may have cleared them away."""
        path = self.spec.checkpoint if kind == "checkpoint" else self.spec.weights
        if path is None:
            return None
        try:
            with path.open("rb") as file:
                return codec.read(file, spool.new_path(self._scratch))
        except codec.Damaged:
            self._send("damaged", kind)
        except FileNotFoundError:
            pass
        return None

    def _adopt(self, bundle: Mapping[str, Any]) -> Any:
        """Take over the curve and the attachments of an unpacked bundle, and return its state."""
        self.attachments = bundle["attachments"] | self.attachments
        for point in bundle["curve"][len(self.curve) :]:
            self._add(Point(*point))
        return bundle["state"]


def execute(
    objective: Objective,
    spec: TrialSpec,
    send: Send,
    unkeyed_imports: Mapping[str, str],
    scratch: Path | None = None,
    requires_gpu: bool = True,
) -> TrialResult:
    """Run one trial in this process and return its result, also if the objective raises. Large files go to `scratch`.

    `unkeyed_imports` fills as the trial imports files that its key lacks. It then stores no weights or checkpoints,
    because other trials would take them for those of the key. With `requires_gpu`, a trial that is given a GPU fails if
    torch cannot use that.
    """

    def send_unless_unkeyed(kind: str, payload: Any) -> None:
        if not (unkeyed_imports and kind in spool.STORED_KINDS):
            send(kind, payload)

    trial = RunningTrial(spec, send_unless_unkeyed, scratch)
    environment = {**versions(), "threads": spec.threads, "gpus": spec.gpus}
    result = TrialResult("complete", curve=trial.curve, started=time.time(), environment=environment)
    if not (spec.gpus and requires_gpu and gpus.why_unusable(ask_driver=False)):
        _call_objective(objective, trial, result, send)
    if spec.gpus:
        _record_gpu_use(result, requires_gpu, send)
    result.seconds = time.time() - result.started
    if result.state == "complete":
        result.attached = trial.attachments
    if unkeyed_imports:
        result.environment[UNKEYED_IMPORTS] = dict(unkeyed_imports)
    return result


def _call_objective(objective: Objective, trial: RunningTrial, result: TrialResult, send: Send) -> None:
    """Call the objective, and put its metrics or its error into the result.

    A trial that the search has paused need not return scores, and may exit with status 0. Any other error fails it.
    """
    try:
        returned = trial.run(objective)
        if not trial.stopped or returned:
            result.metrics = _as_floats(returned, "What the objective returns")
    except Stop:
        pass
    except (Exception, SystemExit) as error:
        if isinstance(error, InputChanged):
            send("changed", str(error))
        exits_as_asked = trial.stopped and isinstance(error, SystemExit) and not error.code
        if not exits_as_asked:
            result.state = "failed"
            result.error = _describe_error(error)
            result.log = traceback.format_exc()[-20_000:]
            return
    if trial.stopped:
        result.state = "pruned"


def _describe_error(error: BaseException) -> str:
    """Return an error as its type and message, with a remedy if memory ran out."""
    text = f"{type(error).__name__}: {error}".strip().removesuffix(":")[:2000]
    if isinstance(error, MemoryError):
        return f"{OUT_OF_MEMORY}. {LESS_MEMORY} ({text.splitlines()[0][:200]})"
    return out_of_memory_in(text) or text


def out_of_memory_in(text: str) -> str | None:
    """Return the error of a trial that ran out of memory, if a line of a message or a log says that it did."""
    for line in filter(_NO_MEMORY.search, text.splitlines()):
        return f"{OUT_OF_MEMORY}. {LESS_MEMORY} ({line.strip()[:200]})"
    return None


def _record_gpu_use(result: TrialResult, requires_gpu: bool, send: Send) -> None:
    """Note which GPU a trial used. If torch could not use it, say so, or fail the trial if it had to."""
    reason = gpus.why_unusable(ask_driver=True)
    if reason is None:
        if result.state != "failed":
            result.environment |= gpus.used()
    elif requires_gpu or result.state == "failed":
        result.state = "failed"
        result.error = f"The trial was given a GPU that it cannot use: {reason}, or set resources.gpus=0."
        result.metrics = {}
    else:
        result.environment["gpus"] = 0
        send("warning", f"Trials on {socket.gethostname()} run on the CPU, although there is a GPU: {reason}.")
