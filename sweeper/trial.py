"""The contract between a sweep and an objective.

The simple form is one function, `train(params, trial) -> {"score": ...}`. `Objective` adds the optional parts.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Role = Literal["search", "final"]
Mode = Literal["max", "min", "none"]
Metrics = Mapping[str, float]
SPEC_FORMAT = 2
DATA = "data"  # in any objective, this parameter is an input file whenever it names a path


class Params(dict[str, Any]):
    """Parameters under dotted names. `params["opt"]["lr"]` reads the same value as `params["opt.lr"]`."""

    def __missing__(self, key: str) -> Any:
        """A group comes nested, so that it can be passed on with `**`."""
        prefix = f"{key}."
        inside = Params({name.removeprefix(prefix): value for name, value in self.items() if name.startswith(prefix)})
        if inside:
            leaves = set(inside)
            names = (name if (head := name.partition(".")[0]) in leaves else head for name in inside)
            return Params({name: inside[name] for name in names})
        head, _, rest = str(key).partition(".")
        if rest and isinstance(group := super().get(head), Params):
            return group[rest]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return self.get(key, self) is not self  # type: ignore[arg-type]

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class Stop(BaseException):
    """Raised by `Trial.report` to end a trial that is pruned. Let it pass; `except Exception` does."""

    def __init__(self, paused: bool = False) -> None:
        self.paused = paused
        """The search may go on with this trial later. Catch that to `save`, and to return the scores or the state so
        far: the search then ranks it on what is returned or evaluated, not on its curve."""


class Trial(ABC):
    """What an objective is given beside its parameters."""

    seed: int
    """All of the trial's randomness should follow from it."""
    role: Role
    """A `search` trial must not compute test scores."""
    threads: int
    gpus: float

    @abstractmethod
    def report(self, step: int, metrics: Metrics) -> None:
        """Add a point to the trial's curves. Raises `Stop` where the search prunes the trial."""

    @abstractmethod
    def attach(self, name: str, value: Any) -> None:
        """Keep a file (a `Path`), or arrays and plain data, with the trial's record."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Tell whoever launched the sweep. A message is shown once, however many trials send it."""

    @abstractmethod
    def save(self, state: Any) -> None:
        """Store a checkpoint: arrays, tensors, bytes, and plain data holding them."""

    @abstractmethod
    def restore(self) -> Any:
        """The checkpoint that an interrupted attempt at this trial saved last, or None."""


@dataclass(frozen=True)
class Context:
    """What a check may know of the sweep around one cell."""

    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    preset: str = "full"
    format: int = SPEC_FORMAT
    """Of the spec. One that an earlier release stored must keep the meaning that it had there."""


@dataclass(frozen=True)
class Checked:
    """An objective's account of one configuration, given before anything runs."""

    params: Mapping[str, Any]
    """With defaults filled in, and without those that have no effect. The trial receives these."""
    fit: Sequence[str] | Mapping[str, Any] | None = None
    """For two stages: the parameters that `fit` depends on, by name or with values. It receives only these."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """Parameters that stand for a file or folder: keyed by content, sent to workers, and received as a local path."""
    fingerprint: Mapping[str, Any] = field(default_factory=dict)
    """Anything else that the result depends on."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """Why a parameter was left out."""
    conditions: Mapping[str, Any] = field(default_factory=dict)
    """Cells that differ here are not compared."""
    cost: float = 1.0
    """Relative running time. Longer trials start first."""
    memory_gb: float = 0.0
    notes: Sequence[str] = ()
    """What a reader of the results must know."""
    published: Metrics = field(default_factory=dict)
    """Scores from the literature under this very protocol."""
    caption: Sequence[str] = ()
    """Notes that every copy of the table carries too."""
    work_left: float = 1.0
    """The share of its `estimate` that a trial takes once the costlier cells have filled a cache for it."""
    ranges: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What is worth searching here, as `{low, high, log}` or `{choices}`; for dimensions that say `suggested`."""
    reports: int | None = None
    """How many a trial makes at most. Hyperband's brackets follow from it."""
    curve_is_score: bool = True
    """False where the curve that `fit` reports is not what `evaluate` will score. Nothing is then pruned on it."""


@dataclass(frozen=True)
class Score:
    """How one metric is read."""

    mode: Mode = "max"
    percent: bool = False
    held_out: str | None = None
    """The metric that cells are compared on when this one selects."""
    tabled: bool = True
    least: float | None = None
    most: float | None = None
    """No interval is shown beyond these. For a `percent` score they are 0 and 1 unless given."""

    @property
    def bounds(self) -> tuple[float, float]:
        least, most = (0.0, 1.0) if self.percent else (-math.inf, math.inf)
        return least if self.least is None else self.least, most if self.most is None else self.most


@dataclass(frozen=True)
class CellResult:
    """A finished cell, as an objective's own figures see it."""

    label: str
    axes: Mapping[str, Any]
    params: Mapping[str, Any]
    metrics: Mapping[str, tuple[float, float | None, float | None]]
    """Mean, and the ends of its 95% interval over seeds."""
    attachments: Callable[[str], list[Any]]
    """What each seed attached under a name."""


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class Objective:
    """An objective with more than a function to it. Give `train`, or both `fit` and `evaluate`."""

    train: Callable[[Params, Trial], Metrics] | None = None
    fit: Callable[[Params, Trial], Any] | None = None
    """Returns what `Trial.save` could store. Cells with equal `Checked.fit` share one call."""
    evaluate: Callable[[Params, Any, Trial], Metrics] | None = None
    check: Callable[[Params, Context], Checked | None] | None = None
    """Raises `Refusal` or `ValueError` for parameters that cannot work. Called often: cache what is slow."""
    keys: Sequence[str] = ()
    """Parameters that may be set without being declared in the spec. `group.*` stands for any name in that group."""
    paths: Sequence[str] = ()
    """Parameters that may name a file, which is then looked for beside the spec that names it."""
    version: str | int | None = None
    """Replaces the hash of the source in trial keys. Raise it whenever results would change."""
    metric: str | None = None
    """What a search selects on, unless the spec says."""
    scores: Mapping[str, Score] = field(default_factory=dict)
    estimate: Callable[[Params, Trial], tuple[float, float]] | None = None
    """Times a few steps, and returns the least and most seconds that a whole trial will take."""
    figures: Callable[[Sequence[CellResult]], Iterable[Plot]] | None = None
    export: Callable[[Params, Any, Trial, Path], None] | None = None
    """Writes what `fit` returned into a folder, as a model to take away."""
    classes: Sequence[str] = ()
    """Like `paths`, for parameters that name a file only in the form `file.py:Class`."""

    names: Callable[[str], Collection[str]] = lambda key: ()
    """For one of the `paths`: its values that are names, even where a file is called the same."""
    conditions: Sequence[str] = ("data", "data.*", "episode.*")
    """Axes that cells are compared within, not across."""
    preset: Callable[[Mapping[str, Sequence[Any]]], str | None] | None = None
    """The preset where none is named, from the values that each parameter is given."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Readable names for its keys and scores, and as `key=value` for values."""
    reuses_process: bool = False
    """Its trials leave a process as they found it, and gain from what earlier ones cached there."""
    pauses: bool = False
    """Its `fit` catches a `Stop` that pauses it, and returns the state so far."""

    def may_name_file(self, key: str, value: str) -> bool:
        if key in (DATA, *self.paths):
            return "://" not in value and value not in self.names(key)
        return key in self.classes and bool(re.search(r"\.py:\w+$", value))

    def __post_init__(self) -> None:
        if (self.train is None) == (self.fit is None) or (self.fit is None) != (self.evaluate is None):
            raise ValueError("An Objective takes either train, or both fit and evaluate.")
