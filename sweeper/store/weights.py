"""What `fit` returned, and checkpoints: large, within a bound, and made again where they are gone."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from os import stat_result
from pathlib import Path

from sweeper import codec, storage
from sweeper.store.ledger import DiskLedger

KINDS = ("weights", "checkpoints")
ABANDONED_SECONDS = 600  # another launch may be writing a younger partial file


class Weights:
    def __init__(self, ledger: DiskLedger) -> None:
        self.ledger = ledger

    def find(self, kind: str, key: str) -> Path | None:
        """If it is there and whole."""
        for folder in self.ledger.folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                if codec.intact((path := folder / kind / key).read_bytes()):
                    return path
                self.ledger.on_damage(path)
                path.unlink()
        return None

    def store(self, kind: str, key: str, content: bytes) -> None:
        storage.write(self.ledger.folders[0] / kind / key, content, durable=False)

    def discard(self, kind: str, key: str) -> None:
        (self.ledger.folders[0] / kind / key).unlink(missing_ok=True)

    def _listing(self, pattern: str) -> dict[Path, stat_result]:
        found = {}
        for path in (path for kind in KINDS for path in self.ledger.root.glob(f"ledger/*/{kind}/{pattern}")):
            with suppress(FileNotFoundError):
                found[path] = path.stat()
        return found

    def trim(self, budget: float, needed: Collection[str], preferred: Callable[[], Collection[str]]) -> None:
        """Down to `budget` bytes: the oldest go first, and `preferred` ones last. What is `needed` does not count."""
        for path, stat in self._listing(".*.partial").items():
            if time.time() - stat.st_mtime > ABANDONED_SECONDS:
                path.unlink(missing_ok=True)
        files = {path: stat for path, stat in self._listing("[!.]*").items() if path.name not in needed}
        excess = sum(stat.st_size for stat in files.values()) - budget
        favoured = preferred() if excess > 0 else ()
        for path in sorted(files, key=lambda path: (path.name in favoured, files[path].st_mtime)):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= files[path].st_size
