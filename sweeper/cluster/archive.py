"""Carry one sweep from a cluster to this machine through a job's log, the only way out that the Jobs API has.

On the head node, `python -m sweeper.cluster.archive FOLDER` prints the sweep as lines of text: a checksum, and then a
compressed tar file in base64.
"""

import base64
import hashlib
import io
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from sweeper.errors import Refusal
from sweeper.store.folder import Recorded

LINE_PREFIX = "sweeper-archive "  # tells the archive's lines from whatever else is in the log
LINE_LENGTH = 4000
DATABASES = ("mlflow.db", "optuna.db")


def encode(folder: Path) -> str:
    """Return the sweep in `folder` as text, with its records, its studies and the databases, but without weights."""
    content = _tar_of(folder)
    text = base64.b64encode(content).decode()
    lines = [hashlib.sha256(content).hexdigest()]
    lines += [text[start : start + LINE_LENGTH] for start in range(0, len(text), LINE_LENGTH)]
    return "".join(f"{LINE_PREFIX}{line}\n" for line in lines)


def decode(log: str, target: Path) -> None:
    """Unpack into `target` the sweep that `encode` printed to a job's log."""
    lines = [line.removeprefix(LINE_PREFIX) for line in log.splitlines() if line.startswith(LINE_PREFIX)]
    try:
        content = base64.b64decode("".join(lines[1:]))
    except ValueError:  # the log ends within a line
        content = b""
    if not lines or hashlib.sha256(content).hexdigest() != lines[0]:
        raise Refusal(f"The results did not arrive whole. Fetch them again. The cluster said:\n{log[-300:]}")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(target, filter="data")


def _tar_of(folder: Path) -> bytes:
    """Return a compressed tar file of a workspace that holds only the sweep in `folder`."""
    workspace = folder.parent
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        for path in _paths_of(folder):
            archive.add(path, path.relative_to(workspace))
        for name in DATABASES:
            if (workspace / name).exists():
                _copy_database(workspace / name, Path(scratch, name))
                archive.add(Path(scratch, name), name)
    return content.getvalue()


def _paths_of(folder: Path) -> list[Path]:
    """Return the files and folders of the workspace that the sweep in `folder` needs."""
    recorded = Recorded.read(folder)
    workspace = folder.parent
    paths = {folder, workspace / "workspace.json", workspace / "versions", workspace / "mlartifacts"}
    for ledger in workspace.glob("ledger/*"):
        paths.update(ledger / "studies" / cell.study for cell in recorded.manifest.cells if cell.study)
        for trial in recorded.trials:
            shard = ledger / "trials" / trial.key[:2]
            paths.add(shard / f"{trial.key}.json")
            paths.add(shard / trial.key)  # its attachments
    return sorted(path for path in paths if path.exists())


def _copy_database(source: Path, target: Path) -> None:
    """Make a consistent copy of an SQLite database, which a running launch may be writing to."""
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


if __name__ == "__main__":
    sys.stdout.write(encode(Path(sys.argv[1])))
