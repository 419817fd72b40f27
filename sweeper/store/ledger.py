"""The durable record of finished trials and of studies, keyed by content."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sweeper import codec, storage
from sweeper.results import Outcome, read_versioned, write_versioned

BULKY = ("weights", "checkpoints")


class Ledger:
    def __init__(self, root: Path, generations: range) -> None:
        self.root = root
        self.folders = [root / "ledger" / str(generation) for generation in generations]
        self.on_damage: Callable[[Path], None] = lambda path: None

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            record = read_versioned(path)
            if record["sum"] == storage.digest(record["content"]):
                return dict(record["content"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, OSError):
            pass
        self.on_damage(path)
        return None

    def _write(self, path: Path, content: Mapping[str, Any]) -> None:
        content = json.loads(json.dumps(content))
        write_versioned(path, {"sum": storage.digest(content), "content": content})

    def trial(self, key: str) -> Outcome | None:
        for folder in self.folders:
            path = folder / "trials" / key[:2] / f"{key}.json"
            if path.exists():  # a damaged record is redone, not replaced by an older generation's
                record = self._read(path)
                return (record and Outcome.of(record["outcome"])) or None
        return None

    def record(self, key: str, outcome: Outcome, about: Mapping[str, Any], attachments: Mapping[str, bytes]) -> None:
        """Attachments go first: a record that exists is whole."""
        folder = self.folders[0] / "trials" / key[:2]
        for name, content in attachments.items():
            storage.write(folder / key / name, content)
            outcome.attachments = (folder / key).relative_to(self.root).as_posix()
        self._write(folder / f"{key}.json", {**about, "outcome": asdict(outcome)})

    def _study(self, key: str) -> Path:
        folders = [folder / "studies" / key for folder in self.folders]
        return next((folder for folder in folders if folder.exists()), folders[0])

    def slot(self, study: str, number: int) -> dict[str, Any] | None:
        return self._read(self._study(study) / f"{number}.json")

    def journal(self, study: str, number: int, content: Mapping[str, Any]) -> None:
        self._write(self._study(study) / f"{number}.json", content)

    def bulk(self, kind: str, key: str) -> Path | None:
        """Stored weights or a checkpoint, if they are there and whole."""
        for folder in self.folders:
            if (path := folder / kind / key).exists():
                if codec.intact(path.read_bytes()):
                    return path
                self.on_damage(path)
                path.unlink()
        return None

    def store(self, kind: str, key: str, content: bytes) -> None:
        storage.write(self.folders[0] / kind / key, content, durable=False)

    def discard(self, kind: str, key: str) -> None:
        (self.folders[0] / kind / key).unlink(missing_ok=True)

    def trim(self, budget: float, needed: Collection[str], preferred: Callable[[], Collection[str]]) -> None:
        """Bring weights and checkpoints within `budget` bytes: the oldest go first, and `preferred` ones last.

        What waiting or running trials need is kept, and does not count.
        """
        files = {path: path.stat() for kind in BULKY for path in self.root.glob(f"ledger/*/{kind}/[!.]*")}
        files = {path: stat for path, stat in files.items() if path.name not in needed}
        excess = sum(stat.st_size for stat in files.values()) - budget
        if excess > 0:
            favoured = preferred()
            for path in sorted(files, key=lambda path: (path.name in favoured, files[path].st_mtime)):
                if excess > 0:
                    path.unlink()
                    excess -= files[path].st_size

    def sweep_partials(self) -> None:
        """Large files that a killed launch left half written."""
        for kind in BULKY:
            for path in self.root.glob(f"ledger/*/{kind}/.*.partial"):
                path.unlink()
