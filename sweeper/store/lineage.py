"""Telling apart objectives that share a file name and a `version`.

A version stands in for the hash of the code, so that an edit need not rerun anything. An objective is the same as one
that the workspace has seen if it has the same code, or lies in the same place. Any other gets a line of its own.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.store.formats import MANIFEST, read_or_empty, write_versioned

ORIGIN = "SWEEPER_ORIGIN"  # in a job: where the objective lies on the machine that submitted it


@dataclass(frozen=True)
class Lineage:
    root: Path
    name: str
    version: str | int
    code: str
    place: str | None

    @property
    def _path(self) -> Path:
        return self.root / "versions" / f"{storage.digest([self.name, self.version])}.json"

    @property
    def _places(self) -> list[str]:
        """Also as seen from the workspace, which may be moved together with the code."""
        if origin := os.environ.get(ORIGIN):
            return [origin]
        return [self.place, os.path.relpath(self.place, self.root)] if self.place else []

    def _lines(self) -> list[dict[str, Any]]:
        """Where sweeps are older than this file, the first line is that of the first one whose file is still there."""
        if lines := read_or_empty(self._path).get("lines"):
            return list(lines)
        for manifest in sorted(self.root.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns):
            reference = Path(read_or_empty(manifest).get("objective") or "")
            file = Path(str(reference).rpartition(":")[0])
            traced = manifest.with_name("provenance.json").exists()
            if reference.name == self.name and not traced and file.is_file() and self.place:
                same = Path(self.place).is_file() and file.read_bytes() == Path(self.place).read_bytes()
                return [{"codes": [self.code] * same, "places": [str(file)], "mark": None}]
        return []

    def _own(self, lines: list[dict[str, Any]]) -> dict[str, Any]:
        for known in ([self.code], self._places):
            for line in lines:
                if set(known) & {*line["codes"], *line["places"]}:
                    return line
        lines.append({"codes": [], "places": [], "mark": self.code if lines else None})
        return lines[-1]

    def key(self) -> list[Any]:
        """What stands for the code in trial keys."""
        return [self.name, self.version, *filter(None, [self._own(self._lines())["mark"]])]

    def record(self, key: list[Any]) -> bool:
        """Under the workspace's lock. Returns whether the code was edited since it last ran."""
        if key != self.key():
            raise Refusal(f"Another objective has just taken version={self.version} in {self.root}. Launch again.")
        line = self._own(lines := self._lines())
        edited = bool(line["codes"]) and self.code not in line["codes"]
        line |= {"codes": sorted({*line["codes"], self.code}), "places": sorted({*line["places"], *self._places})}
        write_versioned(self._path, {"lines": lines})
        return edited
