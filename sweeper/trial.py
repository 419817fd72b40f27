"""This is the contract between a sweep and an objective.

The simple form is one function, `train(params, trial) -> {"score": ...}`. `Objective` adds the optional parts.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Role = Literal["search", "final"]
Mode = Literal["max", "min", "none"]
Metrics = Mapping[str, float]
DATA = "data"  # in any objective, this parameter is an input file whenever it names a path


class Params(dict[str, Any]):
    """Parameters are stored under dotted names. `params["opt"]["lr"]` reads the same value as `params["opt.lr"]`."""

    def __missing__(self, key: str) -> Any:
        """Return the group of parameters under a prefix, or a dotted name's value from within a group."""
        prefix = f"{key}."
        inside = Params({name.removeprefix(prefix): value for name, value in self.items() if name.startswith(prefix)})
        if inside:
            return inside._nested()
        group_name, _, rest = str(key).partition(".")
        group = super().get(group_name)
        if rest and isinstance(group, Params):
            return group[rest]
        raise KeyError(key)

    def _nested(self) -> "Params":
        """Return these parameters with each dotted name inside its group, so that they can be passed on with `**`."""
        nested = Params()
        for name in self:
            group_name = name.partition(".")[0]
            if group_name != name and group_name in self.keys():
                nested[name] = self[name]  # the group's name has a value of its own
            else:
                nested[group_name] = self[group_name]
        return nested

    def __contains__(self, key: object) -> bool:
        return self.get(key, self) is not self  # type: ignore[arg-type]

    def get(self, key: str, default: Any = None) -> Any:
        """Return a parameter or a group, or `default` if there is none."""
        try:
            return self[key]
        except KeyError:
            return default


def items_attachment(name: str) -> str:
    """Return the name under which `Trial.items` attaches the items of a score."""
    return f"items/of-{quote(name, safe='')}"


class Stop(BaseException):
    """`Trial.report` raises this where the search pauses a trial. Let it pass, as `except Exception` does.

    Or catch it to `save`, and to return the scores or the state so far. The search then ranks the trial on what is
    returned or evaluated, not on its curve.
    """

    paused = True
    """The search may go on with this trial later."""


class Trial(ABC):
    """An objective is given this beside its parameters, to report progress and to keep checkpoints and files."""

    seed: int
    """All of the trial's randomness should follow from it."""
    role: Role
    """A `search` trial must not compute test scores."""
    threads: int
    gpus: float
    folder: Path
    """The trial may make this folder and keep files in it. It gets them back after a pause or an interrupt, and those
    of a final trial become its attachments."""

    @abstractmethod
    def report(self, step: int, metrics: Metrics) -> None:
        """Add a point to the trial's curves. Raises `Stop` where the search pauses the trial."""

    def replace_curves(self, points: Sequence[tuple[int, Metrics]]) -> None:
        """Give the whole curves of some scores after training, as from a log file. This never raises `Stop`."""
        for step, metrics in points:
            self.report(step, metrics)

    @abstractmethod
    def attach(self, name: str, value: Any) -> None:
        """Keep a file (a `Path`), or arrays and plain data, with the trial's record."""

    def items(self, name: str, scores: Mapping[Any, float], groups: Mapping[Any, Any] | None = None) -> None:
        """Give the score `name` of each test item by its id, so that intervals and verdicts also cover other items.

        The score should be their mean. Items in one group, such as questions on one passage, count as one draw.
        """
        import numpy as np

        try:
            ids = list(scores.keys())
            values = np.array([float(scores[item]) for item in ids])
        except (AttributeError, TypeError, ValueError):
            raise TypeError(f'trial.items: {name} must map each id to a number, as {{"q1": 1, "q2": 0}} does') from None
        if not len(values) or not np.isfinite(values).all():
            raise ValueError(f"trial.items: {name} needs one or more items, each with a finite score")
        if groups is not None and (missing := [item for item in ids if item not in groups]):
            raise ValueError(f"trial.items: the item {missing[0]!r} has no group")
        group_names = None if groups is None else json.dumps([str(groups[item]) for item in ids])
        content = {"ids": json.dumps([str(item) for item in ids]), "scores": values, "groups": group_names}
        self.attach(items_attachment(name), content)

    @abstractmethod
    def warn(self, message: str) -> None:
        """Tell whoever launched the sweep. A message is shown once, however many trials send it."""

    @abstractmethod
    def save(self, state: Any) -> None:
        """Store a checkpoint: arrays, tensors, bytes, files and folders (as a `Path`), and plain data holding them.

        Once this returns, the checkpoint survives the loss of the worker.
        """

    @abstractmethod
    def restore(self) -> Any:
        """Return the checkpoint that an interrupted attempt at this trial saved last, or None."""


@dataclass(frozen=True)
class Context:
    """A check may know this much of the sweep around its cell."""

    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """These parameters vary in the sweep, over these values."""
    preset: str = "full"


@dataclass(frozen=True)
class Checked:
    """An objective's `check` gives this account of one configuration, before anything runs. Only `params` is needed."""

    # What runs, and what its key holds.
    params: Mapping[str, Any]
    """The trial receives these parameters: with defaults filled in, and without those that have no effect."""
    fit: Sequence[str] | Mapping[str, Any] | None = None
    """These are the only parameters that the `fit` stage depends on and receives, given by name or with values."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """These parameters stand for a file or folder. It is keyed by content, sent to workers, and received as a path."""
    fingerprint: Mapping[str, Any] = field(default_factory=dict)
    """The result also depends on this, so it goes into the key."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """This says, for each parameter that was left out, why it has no effect."""

    # What it takes.
    cost: float = 1.0
    """This is the running time relative to other cells. Longer trials start first."""
    memory_gb: float = 0.0
    uses_gpu: bool | None = None
    """Set this to False if a trial has no use for a GPU, or to True if it has. By default the sweep finds out."""
    work_left: float = 1.0
    """A trial takes this share of its `estimate` once the costlier cells have filled a cache for it."""

    # How it is searched.
    ranges: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """A dimension that says `suggested` takes its range from here, as `{low, high, log}` or `{choices}`."""
    reports: int | None = None
    """A trial makes at most this many reports. A plan counts its search trials by it."""
    curve_is_score: bool = True
    """Set this to False where the curve that `fit` reports is not what `evaluate` scores. Nothing is pruned on it."""

    # How it is reported.
    conditions: Mapping[str, Any] = field(default_factory=dict)
    """Cells that differ here are not compared with each other."""
    notes: Sequence[str] = ()
    """The launch and the report show these sentences."""
    caption: Sequence[str] = ()
    """Every copy of the table carries these sentences too."""
    published: Metrics = field(default_factory=dict)
    """The literature gives these scores under this very protocol."""


@dataclass(frozen=True)
class Score:
    """This says how one metric is read and shown."""

    mode: Mode = "max"
    percent: bool = False
    held_out: str | None = None
    """Cells are compared on the metric of this name when this one selects."""
    tabled: bool = True
    least: float | None = None
    most: float | None = None
    """No interval is shown beyond `least` and `most`. For a `percent` score they are 0 and 1 unless given."""
    about: str = ""
    """The report defines the score with this sentence."""

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest value that the score can take."""
        least, most = (0.0, 1.0) if self.percent else (-math.inf, math.inf)
        if self.least is not None:
            least = self.least
        if self.most is not None:
            most = self.most
        return least, most


@dataclass(frozen=True)
class CellResult:
    """An objective's own figures are given each finished cell in this form."""

    label: str
    axes: Mapping[str, Any]
    params: Mapping[str, Any]
    metrics: Mapping[str, tuple[float, float | None, float | None]]
    """Each metric has its mean, and the ends of its 95% interval over seeds."""
    attachments: Callable[[str], list[Any]]
    """This returns what each seed attached under a name."""


@dataclass(frozen=True)
class Plot:
    """An objective's `figures` yields one of these for each figure of its own."""

    name: str
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class Objective:
    """This is an objective that is more than a function. Give `train`, or both `fit` and `evaluate`."""

    # What a trial runs.
    train: Callable[[Params, Trial], Metrics] | None = None
    fit: Callable[[Params, Trial], Any] | None = None
    """This trains, and returns what `Trial.save` could store. Cells with equal `Checked.fit` share one call."""
    evaluate: Callable[[Params, Any, Trial], Metrics] | None = None
    """This scores what `fit` returned."""
    version: str | int | None = None
    """This replaces the hash of the source in trial keys. Raise it whenever results would change."""
    reuses_process: bool = False
    """Its trials leave a process as they found it, and gain from what earlier ones cached there."""
    pauses: bool = False
    """Its `fit` catches a `Stop` that pauses it, and returns the state so far."""

    # Its parameters.
    check: Callable[[Params, Context], Checked | None] | None = None
    """This raises `Refusal` or `ValueError` for parameters that cannot work. It is called often, so cache slow work."""
    keys: Sequence[str] = ()
    """These parameters may be set without being declared in the spec. `group.*` stands for any name in that group."""
    paths: Sequence[str] | Callable[[str, str], bool] = ()
    """These parameters may name a file, which is looked for beside the spec. A function is asked by key and value."""
    conditions: Sequence[str] = (DATA,)
    """Cells are compared within each value of these axes, and not across them."""
    preset: Callable[[Mapping[str, Sequence[Any]]], str | None] | None = None
    """This chooses the preset where none is named, from the values that each parameter is given."""

    # Its results.
    metric: str | None = None
    """A search selects on this score, unless the spec names another."""
    scores: Mapping[str, Score] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    """Tables use these names for its keys and scores, and for values, which are given as `key=value`."""
    estimate: Callable[[Params, Trial], tuple[float, float]] | None = None
    """This times a few steps, and returns the least and the most seconds that a whole trial will take."""
    figures: Callable[[Sequence[CellResult]], Iterable[Plot]] | None = None
    """This draws the objective's own figures for the report."""
    export: Callable[[Params, Any, Trial, Path], None] | None = None
    """This writes what `fit` returned into a folder, as a model to take away."""

    def __post_init__(self) -> None:
        one_stage = self.train is not None and self.fit is None and self.evaluate is None
        two_stages = self.train is None and self.fit is not None and self.evaluate is not None
        if not (one_stage or two_stages):
            raise ValueError("An Objective takes either train, or both fit and evaluate.")

    def may_name_file(self, key: str, value: str) -> bool:
        """Return whether a parameter's value is a path, if there is such a file."""
        if "://" in value:
            return False
        if callable(self.paths):
            return self.paths(key, value)
        return key == DATA or key in self.paths
