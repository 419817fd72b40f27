"""A workspace: its format, which launch holds each sweep, and which generations of the ledger each sweep reads."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sweeper.errors import Refusal
from sweeper.store.formats import MARKER, read_or_empty, write_versioned
from sweeper.store.ledger import DiskLedger


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.id: str = read_or_empty(root / MARKER).get("id", "")
        self.lock = FileLock(root / ".ledger.lock")
        """Held for moments, around a look and the write that depends on it."""

    @contextmanager
    def held(self, folder: Path) -> Iterator[None]:
        """One launch of a sweep at a time. The system lifts the lock when its holder dies, however it dies."""
        lock = FileLock(folder / ".lock")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout:
            holder = read_or_empty(folder / ".holder")
            raise Refusal(
                f"The sweep {folder} is held by process {holder.get('pid', '?')} on {holder.get('host', '?')}, which "
                "is running it. Wait for it, or follow it with `sweeper status`."
            ) from None
        try:
            write_versioned(folder / ".holder", {"pid": os.getpid(), "host": socket.gethostname()}, durable=False)
            with self.lock:
                if not (marker := read_or_empty(self.root / MARKER)):
                    write_versioned(self.root / MARKER, marker := {"id": uuid.uuid4().hex})
            self.id = marker["id"]
            yield
        finally:
            with suppress(OSError):
                (folder / ".holder").unlink()
            lock.release()

    def running(self) -> set[Path]:
        """The folders of the sweeps that live launches hold."""
        found = set()
        for holder in self.root.glob("*/.holder"):
            try:
                with FileLock(holder.with_name(".lock"), timeout=0):
                    pass
            except Timeout:
                found.add(holder.parent)
            except OSError:
                pass
        return found

    def ledger(self, folder: Path, fresh: bool = False) -> DiskLedger:
        """`--fresh` opens a generation, so that other sweeps keep what they recorded.

        A sweep goes on reading the generations that it began with; a new sweep reads all, the newest first.
        """
        existing = [int(path.name) for path in (self.root / "ledger").glob("[0-9]*") if path.name.isdigit()]
        newest = max(existing, default=0)
        pinned = read_or_empty(folder / "ledger.json").get("generations") or [0, newest]
        oldest, newest = [newest + 1] * 2 if fresh else pinned
        return DiskLedger(self.root, range(newest, oldest - 1, -1), self.lock)

    def pinned_ledger(self, folder: Path, fresh: bool = False) -> DiskLedger:
        """The same, for a launch: it holds from now on."""
        with self.lock:
            ledger = self.ledger(folder, fresh)
            ledger.folders[0].mkdir(parents=True, exist_ok=True)
            write_versioned(folder / "ledger.json", {"generations": [int(ledger.folders[i].name) for i in (-1, 0)]})
        return ledger
