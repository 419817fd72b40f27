"""What a sweep has produced so far, as its folder holds it. Running writes this; tracking and analysis read it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sweeper import codec, storage
from sweeper.errors import Refusal
from sweeper.storage import expanded
from sweeper.trial import Mode, Role, Score

FORMAT = 1
MANIFEST_FORMAT = 2
MANIFEST, ENTRIES, STATUS = "sweep.json", "trials.jsonl", "status.json"
FOLDER_LINE = "Sweep folder: "  # how a job's log says where its results are

State = Literal["complete", "pruned", "failed"]


class Point(NamedTuple):
    step: int
    metrics: dict[str, float]
    time: float


@dataclass
class Outcome:
    """What one call of the objective gave."""

    state: State
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    error: str = ""
    log: str = ""
    started: float = 0.0
    seconds: float = 0.0
    environment: dict[str, Any] = field(default_factory=dict)
    attachments: str | None = None
    """Their folder, relative to the workspace."""

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "Outcome":
        return cls(**{**content, "curve": [Point(*point) for point in content["curve"]]})


@dataclass(frozen=True, slots=True)
class Slot:
    """A trial's place in the sweep."""

    cell: int
    role: Role
    number: int
    """The seed of a final trial; the position in its study of a search trial."""

    @property
    def name(self) -> str:
        return f"seed {self.number}" if self.role == "final" else f"search {self.number}"


@dataclass(frozen=True, slots=True)
class Entry:
    """A settled trial."""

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
    mode: Mode
    compare: str | None
    compare_mode: Mode
    scores: dict[str, Score]
    notes: list[str]
    has_figures: bool
    also_compare: dict[str, Mode] = field(default_factory=dict)
    """The scores of `metric.compare` after the first."""
    caption: list[str] = field(default_factory=list)

    @property
    def planned(self) -> int:
        studies = sum(cell.tuned_on == index for index, cell in enumerate(self.cells))
        return len(self.cells) * len(self.seeds) + studies * self.search_trials

    def score(self, name: str) -> Score:
        return self.scores.get(name, Score())


def show(value: Any) -> str:
    """A value as it would be typed."""
    if isinstance(value, str):
        return value
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def label(axes: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in axes.items()) or "all"


class Listener:
    """Told of a launch as it goes. Each method is optional."""

    def planned(self, manifest: Manifest, folder: Path) -> None: ...

    def note(self, message: str) -> None: ...

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None: ...

    def reported(self, slot: Slot, points: Sequence[Point]) -> None: ...

    def settled(self, entry: Entry, outcome: Outcome, params: Mapping[str, Any]) -> None: ...

    def waiting(self) -> None:
        """On Ray, several times a second while trials run, whether or not they report."""


def _format(path: Path) -> int:
    return MANIFEST_FORMAT if path.name == MANIFEST else FORMAT


def read_versioned(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError(f"{path} is damaged")
    storage.check_format(content.pop("format", None), _format(path), path)
    return content


def write_versioned(path: Path, content: Mapping[str, Any], durable: bool = True) -> None:
    storage.write(path, json.dumps({"format": _format(path), **content}), durable)


@dataclass(frozen=True)
class Recorded:
    """A sweep's folder, read."""

    folder: Path
    manifest: Manifest
    entries: list[Entry]
    status: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Recorded":
        try:
            content = read_versioned(folder / MANIFEST)
            content["cells"] = [CellInfo(**cell) for cell in content["cells"]]
            content["scores"] = {name: Score(**score) for name, score in content["scores"].items()}
            manifest = Manifest(**content)
        except (FileNotFoundError, NotADirectoryError):
            raise Refusal(f"{folder} is not a sweep's folder: it has no {MANIFEST}.") from None
        except (ValueError, KeyError, TypeError):
            raise Refusal(
                f"{folder / MANIFEST} is damaged. Launch the sweep again; nothing finished will rerun."
            ) from None
        entries = {}
        for line in (folder / ENTRIES).read_bytes().splitlines() if (folder / ENTRIES).exists() else ():
            try:
                row = json.loads(line)
                entry = Entry(**{**row, "slot": Slot(**row["slot"])})
            except (ValueError, KeyError, TypeError):
                continue  # a line that is still being written, or was cut short
            entries[entry.slot] = entry
        try:
            status = read_versioned(folder / STATUS)
        except (OSError, ValueError):
            status = {}
        order = sorted(entries, key=lambda slot: (slot.cell, slot.role == "final", slot.number))
        return cls(folder, manifest, [entries[slot] for slot in order], status)

    def attachment(self, entry: Entry, name: str) -> Any:
        """The data or the `Path` that a trial attached; None if it did not, or if that is lost."""
        if entry.attachments is None:
            return None
        folder = self.folder.parent / entry.attachments
        if (folder / name).is_file():
            return folder / name
        try:
            return codec.unpack((folder / f"{name}.pack").read_bytes())
        except (OSError, codec.Damaged):
            return None


def find_sweep(name: str | Path | None, out: Path) -> Path:
    """A sweep's folder by path, by the start of its name in the workspace, or else the one launched last."""
    path = expanded(name or out)
    if (path / MANIFEST).exists():
        return path.resolve()
    workspace, prefix = (path, "") if path.is_dir() else (out, str(name or ""))
    found = [file.parent for file in workspace.glob(f"*/{MANIFEST}") if file.parent.name.startswith(prefix)]
    if not found:
        what = f"no sweep named {prefix}" if prefix else "no sweep"
        raise Refusal(f"There is {what} in {workspace}. Give a sweep's folder, or its workspace with --out.")
    return max(found, key=lambda folder: (folder / MANIFEST).stat().st_mtime_ns).resolve()
