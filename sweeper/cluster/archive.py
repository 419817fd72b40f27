"""Carries one sweep from a cluster through a job's log, the only way out that the Jobs API has.

Run on the head as `python -m sweeper.cluster.archive FOLDER`.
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

PREFIX = "sweeper-archive "


def encode(folder: Path) -> str:
    """The sweep's folder, its records and studies, and the databases; no weights."""
    recorded, root = Recorded.read(folder), folder.parent
    paths = {folder, root / "workspace.json", root / "versions", root / "mlartifacts"}
    for generation in root.glob("ledger/*"):
        paths |= {generation / "studies" / cell.study for cell in recorded.manifest.cells if cell.study}
        paths |= {
            generation / "trials" / e.key[:2] / f"{e.key}{ending}" for e in recorded.trials for ending in ("", ".json")
        }
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive, tempfile.TemporaryDirectory() as scratch:
        for path in sorted(path for path in paths if path.exists()):
            archive.add(path, path.relative_to(root))
        for name in ("mlflow.db", "optuna.db"):
            if (root / name).exists():  # a running launch may be writing it
                with (
                    closing(sqlite3.connect(root / name)) as live,
                    closing(sqlite3.connect(Path(scratch, name))) as copy,
                ):
                    live.backup(copy)
                archive.add(Path(scratch, name), name)
    text = base64.b64encode(content.getvalue()).decode()
    lines = [hashlib.sha256(content.getvalue()).hexdigest(), *(text[i : i + 4000] for i in range(0, len(text), 4000))]
    return "".join(f"{PREFIX}{line}\n" for line in lines)


def decode(log: str, target: Path) -> None:
    checksum, *lines = [line.removeprefix(PREFIX) for line in log.splitlines() if line.startswith(PREFIX)] or [""]
    content = base64.b64decode("".join(lines) + "===")
    if hashlib.sha256(content).hexdigest() != checksum:
        raise Refusal(f"The results did not arrive whole. Fetch them again. The cluster said:\n{log[-300:]}")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(target, filter="data")


if __name__ == "__main__":
    sys.stdout.write(encode(Path(sys.argv[1])))
