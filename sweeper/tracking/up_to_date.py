"""A marker that lets a launch with nothing to do skip MLflow and Optuna, which take seconds to open."""

from contextlib import suppress
from pathlib import Path

from sweeper import storage
from sweeper.tracking import backend, optuna_db

VIEWS = (backend.DATABASE, optuna_db.DATABASE, backend.ARTIFACTS)


class UpToDateMarker:
    """Remember that the workspace's own MLflow and Optuna files show a sweep as it stands."""

    def __init__(self, folder: Path, shown: object) -> None:
        """`folder` is the sweep's. `shown` is JSON-like data that changes whenever the files would have to."""
        self._workspace = folder.parent
        self._marker = folder / ".views"
        self._shown = shown

    def holds(self) -> bool:
        """Return whether neither the sweep nor the files have changed since `mark`."""
        try:
            return self._marker.read_text() == self._stamp()
        except OSError:
            return False

    def mark(self) -> None:
        """Note that the files are up to date now."""
        with suppress(OSError):
            storage.write(self._marker, self._stamp(), durable=False)

    def _stamp(self) -> str:
        """Return a hash that changes with the sweep, and when anyone writes to the files or moves them."""
        files = {}
        for name in VIEWS:
            path = self._workspace / name
            if path.exists():
                stat = path.stat()
                files[str(path)] = [stat.st_ino, stat.st_size, stat.st_mtime_ns]
        return storage.digest([self._shown, files])
