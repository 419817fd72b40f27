"""A workspace: its format, who holds it, and which generation of the ledger each sweep reads."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeper.errors import Refusal
from sweeper.results import read_versioned, write_versioned
from sweeper.store.ledger import Ledger

MARKER = "workspace.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_versioned(path)
    except (OSError, ValueError):
        return {}


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.id: str = _read(root / MARKER).get("id") or uuid.uuid4().hex
        self._lock = FileLock(root / ".lock")

    @contextmanager
    def held(self, sweep: str) -> Iterator[None]:
        """One launch at a time. The system lifts the lock when its holder dies, however it dies."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=1)
        except Timeout:
            holder = _read(self.root / ".holder")
            raise Refusal(
                f"The workspace {self.root} is held by process {holder.get('pid', '?')} on {holder.get('host', '?')}, "
                f"which runs {holder.get('sweep', 'a sweep')}. Wait for it, or choose another out=."
            ) from None
        except OSError as error:
            raise Refusal(f"out={self.root} cannot be written: {error.strerror}. Choose another folder.") from None
        try:
            write_versioned(self.root / ".holder", {"pid": os.getpid(), "host": socket.gethostname(), "sweep": sweep})
            if not _read(self.root / MARKER):
                write_versioned(self.root / MARKER, {"id": self.id})
            yield
        finally:
            with suppress(OSError):
                (self.root / ".holder").unlink()
            self._lock.release()

    def running(self) -> str | None:
        """The folder name of the sweep that a live launch is running here."""
        if not (holder := _read(self.root / ".holder")):
            return None
        try:
            with self._lock.acquire(timeout=0):
                return None
        except Timeout:
            return str(holder.get("sweep"))
        except OSError:
            return None

    def ledger(self, folder: Path, fresh: bool = False, record: bool = True) -> Ledger:
        """`--fresh` opens a generation, so that other sweeps keep what they recorded.

        A sweep goes on reading the generations that it began with; a new sweep reads all, the newest first.
        """
        existing = [int(path.name) for path in (self.root / "ledger").glob("[0-9]*") if path.name.isdigit()]
        newest = max(existing, default=0)
        pinned = _read(folder / "ledger.json").get("generations") or [0, newest]
        oldest, newest = [newest + 1] * 2 if fresh else pinned
        if record:
            (self.root / "ledger" / str(newest)).mkdir(parents=True, exist_ok=True)
            write_versioned(folder / "ledger.json", {"generations": [oldest, newest]})
        return Ledger(self.root, range(newest, oldest - 1, -1))
