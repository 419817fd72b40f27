"""The plain data that passes between the parts: a trial before and after it runs, and a sweep's cells."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from sweeper.direction import Direction
from sweeper.trial import Role, Score

FOLDER_LINE = "Sweep folder: "  # how a job's log says where its results are
LOGGED = "mlflow"  # the attachments that hold what the objective logged there itself
UNFORESEEN = "imports"  # in a result's environment: the user's files that it read beyond its key, with their hashes

DIVERGED, REFUSED = "Diverged: ", "Refused: "  # how such errors begin

State = Literal["complete", "pruned", "failed"]


class Point(NamedTuple):
    step: int
    metrics: dict[str, float]
    time: float


@dataclass(frozen=True, slots=True)
class Slot:
    """A trial's place in the sweep."""

    cell: int
    role: Literal["search", "final", "check"]
    number: int
    """The position in its study of a search trial; the seed of any other."""
    lender: int | None = None
    """Of a check: the cell whose settings it runs with."""

    @property
    def name(self) -> str:
        words = {"search": "search", "final": "seed", "check": f"check {self.lender} seed"}
        return f"{words[self.role]} {self.number}"

    @property
    def id(self) -> str:
        return f"cell{self.cell}-{self.name.replace(' ', '')}"


class Pruning(Protocol):
    def prunes(self, point: Point) -> bool:
        """Given each of one trial's points in turn."""


@dataclass(slots=True)
class TrialSpec:
    """What to run."""

    slot: Slot
    seed: int
    values: dict[str, Any]
    """What the search set."""
    key: str
    whole_key: str
    """The same, but for a trial that pauses: there, the key of running it to its end. Checkpoints go by this."""
    fit_key: str | None
    params: dict[str, Any]
    fit_params: dict[str, Any]
    files: dict[str, Path]
    cost: float = 1.0
    pruner: Pruning | None = None
    metric: str = ""
    pause_at: int | None = None
    """It pauses after so many reports of `metric`."""
    earlier: Sequence[Point] = ()
    """Its curve until an earlier pause."""
    shares_fit: bool = True
    """Whether another trial may want what its `fit` returns."""
    attempts: int = 0
    """Those that were lost."""
    # Filled in when it starts:
    weights: Path | None = None
    """What an earlier trial's `fit` returned."""
    checkpoint: Path | None = None
    threads: int = 1
    gpus: float = 0.0

    @property
    def role(self) -> Role:
        """As the objective sees it."""
        return "search" if self.slot.role == "search" else "final"


@dataclass
class TrialResult:
    """What came of it."""

    state: State
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    error: str = ""
    log: str = ""
    started: float = 0.0
    seconds: float = 0.0
    environment: dict[str, Any] = field(default_factory=dict)
    attachments: str | None = None
    """Their folder, relative to the workspace, once they are stored."""
    attached: dict[str, bytes] = field(default_factory=dict)
    """Their content, until then."""
    lost: bool = False
    """It failed for a cause outside the objective's control, and is worth another attempt."""

    def content(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("attached", "lost")}

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "TrialResult":
        return cls(**{**content, "curve": [Point(*point) for point in content["curve"]]})


@dataclass(frozen=True, slots=True)
class TrialRow:
    """A settled trial, as its sweep lists it."""

    slot: Slot
    key: str
    seed: int
    values: dict[str, Any]
    """What the search set."""
    state: State
    reused: bool
    metrics: dict[str, float]
    error: str
    started: float
    seconds: float
    steps: int
    attachments: str | None
    fit: str | None = None
    spent: float | None = None
    """What a study by rounds was charged for it, in full trainings."""

    def line(self) -> str:
        return json.dumps(asdict(self)) + "\n"


@dataclass(frozen=True)
class CellInfo:
    axes: dict[str, Any]
    """Without those that do not apply to this cell."""
    condition: dict[str, Any]
    params: dict[str, Any]
    fingerprint: str
    published: dict[str, float]
    study: str | None = None
    tuned_on: int | None = None
    """The cell whose search trials chose this one's values."""
    space: dict[str, dict[str, Any]] = field(default_factory=dict)
    baseline: bool = False
    cost: float = 1.0
    """Of a trial, relative to the other cells'."""

    @property
    def label(self) -> str:
        return label(self.axes)


@dataclass(frozen=True)
class Manifest:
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
    metric: str | None
    mode: Direction
    compare: str | None
    compare_mode: Direction
    scores: dict[str, Score]
    notes: list[str]
    has_figures: bool
    also_compare: dict[str, Direction] = field(default_factory=dict)
    """The scores of `metric.compare` after the first."""
    caption: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """About the design, for whoever launches it."""
    labels: dict[str, str] = field(default_factory=dict)
    sampler: str = "tpe"
    command: str | None = None
    budget: int | None = None
    """Of a search by rounds; `search_trials` is then what a study is expected to take."""
    looks: list[int] = field(default_factory=list)
    """Of `seeds=auto`: the numbers of seeds at which it looks. `seeds` then holds all that it may use."""
    margin: float | None = None
    checks_luck: bool = False

    @property
    def first_seeds(self) -> int:
        return self.looks[0] if self.looks else len(self.seeds)

    @property
    def planned(self) -> int:
        """Without the further seeds and the checks that results may call for."""
        studies = sum(cell.tuned_on == index for index, cell in enumerate(self.cells))
        return len(self.cells) * self.first_seeds + studies * self.search_trials

    @property
    def compared(self) -> dict[str, Direction]:
        """The leading score first."""
        return {self.compare: self.compare_mode, **self.also_compare} if self.compare else {}

    def score(self, name: str) -> Score:
        return self.scores.get(name, Score())


def show(value: Any) -> str:
    """A value as it would be typed."""
    if isinstance(value, str):
        return value
    return repr(float(f"{value:.10g}")) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def label(axes: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in axes.items()) or "all"


class Listener:
    """Told of a launch as it goes. Each method is optional."""

    def planned(self, manifest: Manifest, folder: Path) -> None: ...

    def replanned(self, trials: int) -> None: ...

    def note(self, message: str) -> None: ...

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None: ...

    def reported(self, slot: Slot, points: Sequence[Point]) -> None: ...

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None: ...

    def waiting(self) -> None:
        """On Ray, several times a second while trials run, whether or not they report."""
