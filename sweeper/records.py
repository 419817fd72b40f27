"""The plain data that passes between the packages: a trial before and after it runs, and a sweep's cells.

The field names of `Slot`, `TrialResult`, `TrialRow`, `CellInfo` and `Manifest` are the keys of stored JSON.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from sweeper.direction import Direction
from sweeper.trial import Role, Score

FOLDER_LINE = "Sweep folder: "
"""A job's log names the sweep's folder in a line that starts with this."""
LOGGED = "mlflow"
"""What an objective logged to MLflow itself is attached to its trial under this name."""
UNKEYED_IMPORTS = "imports"
"""Under this name, a result's `environment` has the hashes of the user's files that it imported beyond its key."""
DIVERGED = "Diverged: "
"""The error of a trial whose score was not finite starts with this."""
REFUSED = "Refused: "
"""The error of a trial whose parameters the objective refused starts with this."""

State = Literal["complete", "pruned", "failed"]
Record = TypeVar("Record")


def decode(kind: type[Record], content: Any) -> Record:
    """Return parsed JSON as a record of the given class. Raises `ValueError` if it does not fit."""
    return msgspec.convert(content, kind, strict=False)


class Point(NamedTuple):
    """One report of a trial. Its time is in seconds since the epoch."""

    step: int
    metrics: dict[str, float]
    time: float


@dataclass(frozen=True, slots=True)
class Slot:
    """A trial's place in the sweep."""

    cell: int
    role: Literal["search", "final", "check"]
    """A final trial runs the winner of a cell's first search, and a check trial that of a repeated search."""
    number: int
    """This is a search trial's position in its study, or any other trial's seed."""
    repeat: int = 0
    """This counts a cell's independent searches from 0."""

    @property
    def name(self) -> str:
        """Return the trial's name within its cell, such as `search 3`, `seed 0` or `repeat 1 seed 0`."""
        name = f"search {self.number}" if self.role == "search" else f"seed {self.number}"
        return f"repeat {self.repeat} {name}" if self.repeat else name

    @property
    def id(self) -> str:
        """Return a name that is unique in the sweep and fit for a file, such as `cell2-seed0`."""
        return f"cell{self.cell}-{self.name.replace(' ', '')}"


@dataclass(slots=True)
class TrialSpec:
    """Everything that is needed to run one trial."""

    slot: Slot
    seed: int
    values: dict[str, Any]
    """These are the parameters that the search chose."""
    key: str
    """The ledger keeps the trial's result under this key."""
    checkpoint_key: str
    """This is the key that the trial would have if it never paused. Its checkpoints are kept under it."""
    fit_key: str | None
    """This key holds what `fit` returns. It is None unless the objective has two stages."""
    params: dict[str, Any]
    fit_params: dict[str, Any]
    """These are the parameters that `fit` receives."""
    files: dict[str, Path]
    """These parameters stand for a file or a folder."""
    cost: float = 1.0
    """This is the expected running time, relative to other trials'."""
    metric: str = ""
    pause_at: int | None = None
    """The trial pauses after this many reports of `metric`."""
    earlier: Sequence[Point] = ()
    """This is the trial's curve up to an earlier pause."""
    shares_fit: bool = True
    """This is true if another trial may want what this one's `fit` returns."""
    attempts: int = 0
    """This many attempts at the trial were lost, as to a crash."""

    # These are filled in when the trial starts.
    weights: Path | None = None
    """This file holds what an earlier trial's `fit` returned."""
    checkpoint: Path | None = None
    folder: Path | None = None
    threads: int = 1
    gpus: float = 0.0

    @property
    def role(self) -> Role:
        """Return the role that the objective sees, to which a check is a final trial."""
        return "search" if self.slot.role == "search" else "final"


@dataclass
class TrialResult:
    """What came of running one trial."""

    state: State
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    error: str = ""
    log: str = ""
    started: float = 0.0
    seconds: float = 0.0
    environment: dict[str, Any] = field(default_factory=dict)
    """This names the versions, the device and the code that the trial ran with."""
    attachments: str | None = None
    """Once the attachments are stored, this is their folder, relative to the workspace."""
    attached: dict[str, Any] = field(default_factory=dict)
    """Until the attachments are stored, this holds them by name: as bytes, or as a `Path` that is moved."""
    lost: bool = False
    """This is true if the trial failed for a cause outside the objective, and is worth another attempt."""

    def content(self) -> dict[str, Any]:
        """Return the fields that are stored. `decode(TrialResult, content)` reads them back."""
        return {name: value for name, value in vars(self).items() if name not in ("attached", "lost")}


@dataclass(frozen=True, slots=True)
class TrialRow:
    """A trial that has ended, as a line of its sweep's `trials.jsonl`."""

    slot: Slot
    key: str
    seed: int
    values: dict[str, Any]
    """These are the parameters that the search chose."""
    state: State
    reused: bool
    """This is true if the result came from the ledger, and the trial did not run in this launch."""
    metrics: dict[str, float]
    error: str
    started: float
    seconds: float
    steps: int
    attachments: str | None
    """This is the folder of the trial's attachments, relative to the workspace."""
    fit: str | None = None
    """This is the trial's `TrialSpec.fit_key`."""
    spent: float | None = None
    """Its study was charged this many full trainings for the trial."""
    source: str = ""
    """A search trial's values are `configured`, `random`, `model`, `borrowed`, `promoted` or a `confirmation`."""

    def line(self) -> str:
        """Return the row as a line of JSON."""
        return json.dumps(asdict(self)) + "\n"


@dataclass(frozen=True)
class CellInfo:
    """One cell, as its sweep's manifest describes it."""

    axes: dict[str, Any]
    """This holds the cell's value on each axis that applies to it."""
    condition: dict[str, Any]
    """Only cells that agree in this are compared."""
    params: dict[str, Any]
    fingerprint: str
    """This is a hash of the cell's data."""
    published: dict[str, float]
    """These are scores from the literature under the same protocol."""
    study: str | None = None
    """This is the key of the study that tunes the cell."""
    tuned_on: int | None = None
    """The search trials of this cell, which may be another, chose the cell's tuned values."""
    space: dict[str, dict[str, Any]] = field(default_factory=dict)
    """This holds the range or the choices of each parameter that is searched."""
    baseline: bool = False
    cost: float = 1.0
    """This is the running time of one trial, relative to the other cells'."""

    @property
    def label(self) -> str:
        """Return the cell's name, such as `depth=3, width=8`."""
        return label(self.axes)


@dataclass(frozen=True)
class Manifest:
    """What a report needs to know of a sweep besides its trials. It is stored as `sweep.json`."""

    id: str
    name: str
    description: str
    objective: str | None
    preset: str | None
    preview: bool
    axes: dict[str, list[Any]]
    cells: list[CellInfo]
    seeds: list[int]
    search_trials: int
    """Each study is expected to run this many trials."""
    metric: str | None
    """A search selects on this score, in the direction `mode`."""
    mode: Direction
    compare: str | None
    """Cells are compared on this score, in the direction `compare_mode`."""
    compare_mode: Direction
    scores: dict[str, Score]
    notes: list[str]
    has_figures: bool
    also_compare: dict[str, Direction] = field(default_factory=dict)
    """These are the scores of `metric.compare` after the first."""
    caption: list[str] = field(default_factory=list)
    """Every copy of the table carries these notes."""
    warnings: list[str] = field(default_factory=list)
    """These are shown to whoever launches the sweep."""
    labels: dict[str, str] = field(default_factory=dict)
    """These are readable names for keys, scores and values."""
    sampler: str = "gp"
    command: str | None = None
    budget: int | None = None
    """A study may spend this many full trainings."""
    interim_seeds: list[int] = field(default_factory=list)
    """Under `seeds=auto`, an interim analysis follows each of these numbers of seeds. `seeds` lists all it may use."""
    margin: float | None = None
    """Cells that differ by less than this count as equivalent."""
    repeats: int = 1
    """A claim about cells that were tuned apart must hold over this many searches of each."""
    epoch: str = "last"
    """A trial's scores are read at its `last` report, or at the one that is `best` on `metric`."""
    imported_from: str | None = None
    """The runs were not made by a launch, but read from this file or experiment."""

    @property
    def first_seeds(self) -> int:
        """Return how many seeds every cell runs before any is given more."""
        return self.interim_seeds[0] if self.interim_seeds else len(self.seeds)

    @property
    def planned(self) -> int:
        """Return the number of trials, without the further seeds and the repeats that results may call for."""
        studies = sum(cell.tuned_on == index for index, cell in enumerate(self.cells))
        return len(self.cells) * self.first_seeds + studies * self.search_trials

    @property
    def trainings(self) -> tuple[int, int]:
        """Return the least and the most full trainings that the sweep can cost."""
        searching = (self.budget or 0) * sum(cell.tuned_on == index for index, cell in enumerate(self.cells))
        tuned = sum(cell.study is not None for cell in self.cells)
        least = searching + len(self.cells) * self.first_seeds
        most = self.repeats * (searching + tuned * len(self.seeds)) + (len(self.cells) - tuned) * len(self.seeds)
        return least, most

    @property
    def compared(self) -> dict[str, Direction]:
        """Return the direction of each score that cells are compared on, the leading score first."""
        if not self.compare:
            return {}
        return {self.compare: self.compare_mode, **self.also_compare}

    def score(self, name: str) -> Score:
        """Return how a metric is read."""
        return self.scores.get(name, Score())


def show(value: Any) -> str:
    """Return a value as a user would type it. A float is rounded to ten digits."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(float(f"{value:.10g}"))
    return json.dumps(value, ensure_ascii=False)


def label(axes: Mapping[str, Any]) -> str:
    """Return the name of the cell with these values, such as `depth=3, width=8`, or `all` if there are none."""
    return ", ".join(f"{name}={show(value)}" for name, value in axes.items()) or "all"


class Listener:
    """Callbacks that follow a launch as it goes. Override those that you need."""

    def planned(self, manifest: Manifest, folder: Path) -> None:
        """Receive the sweep's manifest and folder, before any trial runs."""

    def replanned(self, trials: int) -> None:
        """Receive the number of trials now planned, after results have changed it."""

    def note(self, message: str) -> None:
        """Receive a message for the user."""

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        """Receive a trial that has started."""

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        """Receive a running trial's new points."""

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Receive a trial that has ended, or whose result was found in the ledger."""

    def waiting(self) -> None:
        """Do any periodic work. On Ray this is called several times a second, whether or not trials report."""
