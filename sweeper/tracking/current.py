"""Whether a workspace's own MLflow and Optuna files already show a sweep as it stands, told without opening them."""

from contextlib import suppress
from pathlib import Path

from sweeper import storage

VIEWS = ("mlflow.db", "optuna.db", "mlartifacts")


class Current:
    def __init__(self, folder: Path, shown: object) -> None:
        """`shown` stands for what they should show."""
        self.marker, self.shown = folder / ".views", shown

    def _stamp(self) -> str:
        """Whoever else writes to one of the files changes it."""
        stats = [path.stat() for name in VIEWS if (path := self.marker.parent.with_name(name)).exists()]
        return storage.digest([self.shown, [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]])

    def holds(self) -> bool:
        with suppress(OSError):
            return self.marker.read_text() == self._stamp()
        return False

    def mark(self) -> None:
        with suppress(OSError):
            storage.write(self.marker, self._stamp(), durable=False)
