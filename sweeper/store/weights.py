"""The large files of a ledger: what `fit` returned, checkpoints, and the folders of trials that may go on.

Any that is gone can be made again.
"""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from sweeper.store.ledger import DiskLedger, move, remove

KINDS = ("weights", "checkpoints", "folders")
ABANDONED_SECONDS = 600  # another launch may still be writing a younger partial file


class Weights:
    """Packed weights, packed checkpoints and trials' folders, each stored under one of the `KINDS` and a key."""

    def __init__(self, ledger: DiskLedger) -> None:
        self.ledger = ledger

    def find(self, kind: str, key: str) -> Path | None:
        """Return the file that is stored under a key, or None. Whoever reads it checks it, and may `drop_damaged`."""
        paths = [generation / kind / key for generation in self.ledger.folders]
        return next((path for path in paths if path.is_file()), None)

    def folder(self, key: str) -> Path:
        """Return the place of a trial's own folder, which exists only if the trial has made it."""
        return self.ledger.folders[0] / "folders" / key

    def store(self, kind: str, key: str, file: Path) -> int:
        """Move a file into the store, under a key, and return its size."""
        size = file.stat().st_size
        move(file, self.ledger.folders[0] / kind / key)
        return size

    def drop_damaged(self, path: Path | None) -> None:
        """Report and delete a stored file that turned out to be damaged."""
        if path and path.exists():
            self.ledger.on_damage(path)
            path.unlink(missing_ok=True)

    def discard(self, kind: str, key: str) -> None:
        """Delete what is stored under a key, if anything is."""
        remove(self.ledger.folders[0] / kind / key)

    def trim(self, budget: float, needed: Collection[str], preferred: Callable[[], Collection[str]]) -> None:
        """Delete files and whole folders until they take at most `budget` bytes.

        The oldest go first, and those whose keys `preferred` returns go last. The `needed` keys stay, and do not count.
        """
        self._delete_abandoned_partials()
        stats = {path: stat for path, stat in self._stats("[!.]*").items() if path.name not in needed}
        sizes = {path: _folder_bytes(path) if path.is_dir() else stat.st_size for path, stat in stats.items()}
        excess = sum(sizes.values()) - budget
        if excess <= 0:
            return
        preferred_keys = preferred()
        for path in sorted(stats, key=lambda path: (path.name in preferred_keys, stats[path].st_mtime)):
            remove(path)
            excess -= sizes[path]
            if excess <= 0:
                return

    def _delete_abandoned_partials(self) -> None:
        """Delete what killed launches had half written or half deleted."""
        for path, stat in self._stats(".*.partial").items():
            if time.time() - stat.st_mtime > ABANDONED_SECONDS:
                remove(path)

    def _stats(self, pattern: str) -> dict[Path, os.stat_result]:
        """Return the sizes and times of the entries of all generations whose names match a pattern."""
        stats = {}
        for kind in KINDS:
            for path in self.ledger.root.glob(f"ledger/*/{kind}/{pattern}"):
                with suppress(FileNotFoundError):  # another launch has just deleted it
                    stats[path] = path.stat()
        return stats


def _folder_bytes(folder: Path) -> int:
    """Return the size of the files below a folder, without following links."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total
