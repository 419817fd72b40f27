"""A workspace is the folder of several sweeps and their shared ledger. This module holds its locks and generations."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeper.locks import lock_at
from sweeper.store import holding
from sweeper.store.formats import MARKER, read_or_empty, write_versioned
from sweeper.store.ledger import DiskLedger
from sweeper.store.migration import upgrade_workspace

_GENERATIONS = "ledger.json"


class Workspace:
    """Lets one launch at a time hold each sweep, and opens the ledger as a sweep sees it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.id: str = read_or_empty(root / MARKER).get("id", "")
        """This is empty until the first launch has created the workspace."""
        self.lock = lock_at(root / ".ledger.lock")
        """Launches hold this briefly, around a read and the write that depends on it."""

    @contextmanager
    def held(self, folder: Path) -> Iterator[None]:
        """Hold a sweep's folder for one launch. However its holder dies, another launch can then take it."""
        with holding.holding(folder, self.lock):
            self._create_or_upgrade(folder)
            yield

    def _create_or_upgrade(self, own_folder: Path) -> None:
        """Give a new workspace its id, or bring an existing one to the current format."""
        with self.lock:
            marker = read_or_empty(self.root / MARKER)
            if not marker:
                marker = {"id": uuid.uuid4().hex}
                write_versioned(self.root / MARKER, marker)
            elif self.running() <= {own_folder}:  # Another launch may be of a release that could not read the result.
                upgrade_workspace(self.root)
        self.id = marker["id"]

    def running(self) -> set[Path]:
        """Return the folders of the sweeps that live launches hold."""
        return {holder.parent for holder in self.root.glob(f"*/{holding.HOLDER}") if holding.is_held(holder.parent)}

    def ledger(self, folder: Path, fresh: bool = False) -> DiskLedger:
        """Return the ledger as the sweep in `folder` sees it."""
        return DiskLedger(self.root, self._generations(folder, fresh), self.lock)

    def pinned_ledger(self, folder: Path, fresh: bool = False) -> DiskLedger:
        """Return the ledger for a launch, and record which generations its sweep reads from now on."""
        with self.lock:
            generations = self._generations(folder, fresh)
            (self.root / "ledger" / str(generations[0])).mkdir(parents=True, exist_ok=True)
            write_versioned(folder / _GENERATIONS, {"generations": [min(generations), max(generations)]})
        return DiskLedger(self.root, generations, self.lock)

    def _generations(self, folder: Path, fresh: bool) -> range:
        """Return the generations of the ledger that a sweep reads, the newest first.

        `--fresh` opens a new generation, so that other sweeps keep what they recorded. A sweep goes on reading the
        generations that it began with, and a new sweep reads all.
        """
        existing = [int(path.name) for path in (self.root / "ledger").glob("[0-9]*") if path.name.isdigit()]
        latest = max(existing, default=0)
        if fresh:
            return range(latest + 1, latest, -1)
        oldest, newest = read_or_empty(folder / _GENERATIONS).get("generations") or (0, latest)
        return range(newest, oldest - 1, -1)
