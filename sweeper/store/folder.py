"""Finds a sweep's folder, and reads what has been recorded in it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import codec
from sweeper.errors import Refusal, redact
from sweeper.records import Manifest, Slot, TrialRow, decode
from sweeper.storage import expanded, is_address
from sweeper.store.formats import MANIFEST, ROWS, STATUS, read_or_empty, read_versioned
from sweeper.store.migration import upgrade_manifest, upgrade_row
from sweeper.store.remote import fetched

_ROLE_ORDER = ("search", "final", "check")


@dataclass(frozen=True)
class Recorded:
    """What a sweep's folder holds. It can be read while the sweep runs."""

    folder: Path
    manifest: Manifest
    trials: list[TrialRow]
    status: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Recorded":
        """Read a sweep's folder."""
        return cls(folder, _read_manifest(folder), _read_trials(folder), read_or_empty(folder / STATUS))

    @property
    def planned(self) -> int:
        """Return how many trials the sweep is expected to have, by the last launch's latest count."""
        return max(len(self.trials), self.status.get("planned") or self.manifest.planned)

    def attachment(self, trial: TrialRow, name: str) -> Any:
        """Return the data or the `Path` that a trial attached, or None if it did not or that is lost."""
        return read_attachment(self.folder.parent, trial, name)


def read_attachment(workspace: Path, trial: TrialRow, name: str) -> Any:
    """Return the data or the `Path` that a trial of a workspace attached, or None if it did not or that is lost."""
    if trial.attachments is None:
        return None
    folder = workspace / trial.attachments
    if (folder / name).is_file():
        return folder / name
    try:
        return codec.unpack((folder / f"{name}.pack").read_bytes())
    except (OSError, codec.Damaged):
        return None


def _read_manifest(folder: Path) -> Manifest:
    """Return the manifest in a sweep's folder."""
    try:
        return decode(Manifest, upgrade_manifest(read_versioned(folder / MANIFEST)))
    except (FileNotFoundError, NotADirectoryError):
        raise Refusal(f"{folder} is not a sweep's folder: it has no {MANIFEST}.") from None
    except ValueError:
        raise Refusal(f"{folder / MANIFEST} is damaged. Launch the sweep again; nothing finished will rerun.") from None


def _read_trials(folder: Path) -> list[TrialRow]:
    """Return the settled trials of a sweep by cell, role and number. Of two lines for one trial, the last counts."""
    if not (folder / ROWS).exists():
        return []
    trials: dict[Slot, TrialRow] = {}
    for line in (folder / ROWS).read_bytes().splitlines():
        try:
            trial = decode(TrialRow, upgrade_row(json.loads(line)))
        except ValueError:
            continue  # The line is still being written, or was cut short.
        trials[trial.slot] = trial
    order = sorted(trials, key=lambda slot: (slot.cell, slot.repeat, _ROLE_ORDER.index(slot.role), slot.number))
    return [trials[slot] for slot in order]


def find_sweep(name: str | Path | None, out: str | Path) -> Path:
    """Return the folder of a sweep, or of the latest one if several match.

    `name` is a sweep's folder, a workspace, the start of a sweep's name in the workspace `out`, or None for any there.
    """
    place = name or out
    path = _local_folder(place)
    if (path / MANIFEST).exists():
        return path.resolve()

    prefix = ""
    if name and not is_address(name) and not any(path.glob(f"*/{MANIFEST}")):
        prefix = str(name)
        place = out
        path = _local_folder(out)
    manifests = [file for file in path.glob(f"*/{MANIFEST}") if file.parent.name.startswith(prefix)]
    if not manifests:
        missing = f"no sweep named {prefix}" if prefix else "no sweep"
        shown = redact(str(place)) if is_address(place) else path
        raise Refusal(f"There is {missing} in {shown}. Give a sweep's folder, or its workspace with --out.")
    latest = max(manifests, key=lambda file: file.stat().st_mtime_ns)
    return latest.parent.resolve()


def _local_folder(place: str | Path) -> Path:
    """Return a folder on this machine. A workspace at an address is fetched."""
    return fetched(str(place)) if is_address(place) else expanded(place)
