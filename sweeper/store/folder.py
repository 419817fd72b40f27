"""A sweep's folder, read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import codec
from sweeper.direction import Direction
from sweeper.errors import Refusal, redact
from sweeper.records import CellInfo, Manifest, Slot, TrialRow
from sweeper.storage import expanded, is_address
from sweeper.store.formats import MANIFEST, ROWS, STATUS, read_or_empty, read_versioned
from sweeper.store.remote import fetched
from sweeper.trial import Score


@dataclass(frozen=True)
class Recorded:
    folder: Path
    manifest: Manifest
    trials: list[TrialRow]
    status: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Recorded":
        try:
            content = read_versioned(folder / MANIFEST)
            content["cells"] = [CellInfo(**cell) for cell in content["cells"]]
            content["scores"] = {name: Score(**score) for name, score in content["scores"].items()}
            content |= {key: Direction(content[key]) for key in ("mode", "compare_mode")}
            content["also_compare"] = {name: Direction(way) for name, way in content.get("also_compare", {}).items()}
            manifest = Manifest(**content)
        except (FileNotFoundError, NotADirectoryError):
            raise Refusal(f"{folder} is not a sweep's folder: it has no {MANIFEST}.") from None
        except (ValueError, KeyError, TypeError):
            raise Refusal(
                f"{folder / MANIFEST} is damaged. Launch the sweep again; nothing finished will rerun."
            ) from None
        trials = {}
        for line in (folder / ROWS).read_bytes().splitlines() if (folder / ROWS).exists() else ():
            try:
                fields = json.loads(line)
                trial = TrialRow(**{**fields, "slot": Slot(**fields["slot"])})
            except (ValueError, KeyError, TypeError):
                continue  # a line that is still being written, or was cut short
            trials[trial.slot] = trial
        status = read_or_empty(folder / STATUS)
        order = sorted(
            trials,
            key=lambda slot: (slot.cell, ("search", "final", "check").index(slot.role), slot.lender or 0, slot.number),
        )
        return cls(folder, manifest, [trials[slot] for slot in order], status)

    @property
    def planned(self) -> int:
        return max(len(self.trials), self.status.get("planned") or self.manifest.planned)

    def attachment(self, trial: TrialRow, name: str) -> Any:
        """The data or the `Path` that a trial attached; None if it did not, or if that is lost."""
        if trial.attachments is None:
            return None
        folder = self.folder.parent / trial.attachments
        if (folder / name).is_file():
            return folder / name
        try:
            return codec.unpack((folder / f"{name}.pack").read_bytes())
        except (OSError, codec.Damaged):
            return None


def _located(place: str | Path) -> Path:
    return fetched(str(place)) if is_address(place) else expanded(place)


def find_sweep(name: str | Path | None, out: str | Path) -> Path:
    """A sweep's folder by path, by the start of its name in the workspace, or else the one launched last."""
    path = _located(name or out)
    if (path / MANIFEST).exists():
        return path.resolve()
    workspace, prefix = (
        (path, "") if not name or is_address(name) or any(path.glob(f"*/{MANIFEST}")) else (_located(out), str(name))
    )
    found = [file.parent for file in workspace.glob(f"*/{MANIFEST}") if file.parent.name.startswith(prefix)]
    if not found:
        what = f"no sweep named {prefix}" if prefix else "no sweep"
        place = name if is_address(name) else out if is_address(out) else workspace
        raise Refusal(f"There is {what} in {redact(str(place))}. Give a sweep's folder, or its workspace with --out.")
    return max(found, key=lambda folder: (folder / MANIFEST).stat().st_mtime_ns).resolve()
