"""Distinguishing objectives that share a file name and a `version`.

A declared version replaces the hash of the code in trial keys, so that an edit need not rerun anything. But two
unrelated `train.py` may both say `version=1`. An objective counts as one that the workspace has seen if it has the
same code, or lies in the same place. Any other gets a mark in its keys, so that it shares no results.
"""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.records import decode
from sweeper.store import provenance
from sweeper.store.formats import MANIFEST, read_or_empty, write_versioned

ORIGIN = "SWEEPER_ORIGIN"
"""In a Ray job, this variable says where the objective lies on the machine that submitted it."""


@dataclass
class KnownObjective:
    """One objective, with every hash that its code has had and every place where it has been."""

    codes: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    mark: str | None = None
    """This is added to its trial keys. The first objective of a name and version has none."""


@dataclass(frozen=True)
class Lineage:
    """An objective that declares a version, as the workspace at `root` sees it."""

    root: Path
    name: str
    version: str | int
    code: str
    """This is the hash of its code."""
    place: str | None
    """This says where it is defined, and stays the same when it is edited."""

    def key(self) -> list[Any]:
        """Return what stands for the objective's code in trial keys."""
        mark = self._find_or_add(self._known()).mark
        if mark:
            return [self.name, self.version, mark]
        return [self.name, self.version]

    def record(self, key: list[Any]) -> bool:
        """Note the objective's code and place, and return whether it was edited since it last ran.

        `key` is the one that the sweep was planned with. Call this under the workspace's lock.
        """
        if key != self.key():
            raise Refusal(f"Another objective has just taken version={self.version} in {self.root}. Launch again.")
        known = self._known()
        own = self._find_or_add(known)
        was_edited = bool(own.codes) and self.code not in own.codes
        own.codes = sorted({*own.codes, self.code})
        own.places = sorted({*own.places, *self._places()})
        write_versioned(self._path(), {"lines": [asdict(objective) for objective in known]})
        return was_edited

    def _path(self) -> Path:
        """Return the file that lists the objectives of this name and version."""
        return self.root / "versions" / f"{storage.digest([self.name, self.version])}.json"

    def _places(self) -> list[str]:
        """Return the objective's place, also relative to the workspace, which may be moved along with it."""
        if origin := os.environ.get(ORIGIN):
            return [origin]
        if not self.place:
            return []
        return [self.place, os.path.relpath(self.place, self.root)]

    def _known(self) -> list[KnownObjective]:
        """Return the objectives of this name and version that have run in the workspace."""
        if listed := read_or_empty(self._path()).get("lines"):
            return decode(list[KnownObjective], listed)
        return self._unlisted()

    def _unlisted(self) -> list[KnownObjective]:
        """Return the objective of the oldest sweep that ran a file of this name without recording its code, if any."""
        if not self.place:
            return []
        for manifest in sorted(self.root.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns):
            reference = read_or_empty(manifest).get("objective") or ""
            file = Path(reference.rpartition(":")[0])
            has_provenance = manifest.with_name(provenance.FILE).exists()
            if Path(reference).name == self.name and file.is_file() and not has_provenance:
                is_same_code = Path(self.place).is_file() and file.read_bytes() == Path(self.place).read_bytes()
                return [KnownObjective(codes=[self.code] if is_same_code else [], places=[str(file)])]
        return []

    def _find_or_add(self, known: list[KnownObjective]) -> KnownObjective:
        """Return the known objective with this code, or else in this place, or else a new one that is appended."""
        for objective in known:
            if self.code in objective.codes:
                return objective
        for objective in known:
            if set(self._places()) & set(objective.places):
                return objective
        new = KnownObjective(mark=self.code if known else None)
        known.append(new)
        return new
