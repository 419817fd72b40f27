"""The durable record of finished trials and of studies, keyed by content. Several launches may write to it at once."""

import errno
import json
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from sweeper import storage
from sweeper.records import UNKEYED_IMPORTS, TrialResult, TrialSpec, decode
from sweeper.store.formats import read_versioned, write_versioned


class DiskLedger:
    """A ledger with one JSON file for each record, each with a checksum."""

    def __init__(self, root: Path, generations: range, lock: BaseFileLock) -> None:
        """Records are looked for in the `generations` in their order, and written to the first."""
        self.root = root
        self.lock = lock
        self.folders = [root / "ledger" / str(generation) for generation in generations]
        self.on_damage: Callable[[Path], None] = lambda path: None
        """This is called with each damaged file that is found. Its record then counts as missing."""

    def trial(self, key: str) -> TrialResult | None:
        """Return the recorded result of a trial, or None if the trial has to run."""
        for generation in self.folders:
            path = _trial_path(generation, key)
            if path.exists():  # a damaged record is redone, not replaced by an older generation's
                record = self._read(path)
                if record is None or record["outcome"] is None:
                    return None
                return decode(TrialResult, record["outcome"])
        return None

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Store a trial's result and return it. If another launch recorded the trial first, return that result.

        What a final trial has left in its folder is moved to its attachments.
        """
        path = _trial_path(self.folders[0], spec.key)
        attachments = path.with_suffix("")
        with self.lock:
            if first := self.trial(spec.key):
                return first
            # The attachments go first, so that a record that exists is whole.
            for name in list(result.attached):
                content = result.attached.pop(name)
                if isinstance(content, Path):
                    move(content, attachments / name)
                else:
                    storage.write(attachments / name, content)
                result.attachments = attachments.relative_to(self.root).as_posix()
            if result.state == "complete" and spec.role == "final" and spec.folder and spec.folder.is_dir():
                for entry in list(spec.folder.iterdir()):
                    remove(attachments / entry.name)
                    attachments.mkdir(parents=True, exist_ok=True)
                    shutil.move(entry, attachments / entry.name)
                    result.attachments = attachments.relative_to(self.root).as_posix()
            self._write(
                path, {"params": spec.params, "seed": spec.seed, "role": spec.role, "outcome": result.content()}
            )
        return result

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        """Return an entry of a study's journal, or None if there is none of that name."""
        return self._read(self._study_folder(study) / f"{name}.json")

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        """Write an entry of a study's journal and return it. If `once`, an existing entry stays and is returned."""
        with self.lock:
            existing = self.entry(study, name) if once else None
            if existing:
                return existing
            self._write(self._study_folder(study) / f"{name}.json", content)
        return content

    def _study_folder(self, key: str) -> Path:
        """Return a study's folder in the first generation that has one, or else where a new one goes."""
        folders = [generation / "studies" / key for generation in self.folders]
        return next((folder for folder in folders if folder.exists()), folders[0])

    def _read(self, path: Path) -> dict[str, Any] | None:
        """Return a record, or None if it is missing or damaged. A result that is out of date is replaced by None."""
        try:
            record = _read_checked(path)
            if record.get("outcome") and _is_outdated(record["outcome"]):
                record["outcome"] = None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, OSError):
            self.on_damage(path)
            return None
        return record

    def _write(self, path: Path, content: Mapping[str, Any]) -> None:
        """Write a record with its checksum."""
        as_read_back = json.loads(json.dumps(content))  # keys become text, which changes their order in the hash
        write_versioned(path, {"sum": storage.digest(as_read_back), "content": as_read_back})


def move(file: Path, target: Path) -> None:
    """Move a file such that readers of the target see its old content or the new, never a part."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        file.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # as where the ledger is a link to another disk
            raise
        with file.open("rb") as source, storage.replacing(target) as copy:
            shutil.copyfileobj(source, copy)
        file.unlink()


def remove(path: Path) -> None:
    """Delete a file or a folder, if there is one. A folder is renamed first, so that nobody finds a part of it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex[:12]}.partial")), ignore_errors=True)
        else:
            path.unlink()


def _trial_path(generation: Path, key: str) -> Path:
    """Return the file of a trial's record. Its attachments lie beside it, in a folder of the same name."""
    return generation / "trials" / key[:2] / f"{key}.json"


def _read_checked(path: Path) -> dict[str, Any]:
    """Return the content of a record's file. Raises `ValueError` if it does not match its checksum."""
    stored = read_versioned(path)
    if stored["sum"] != storage.digest(stored["content"]):
        raise ValueError(f"{path} is damaged")
    return dict(stored["content"])


def _is_outdated(result: Mapping[str, Any]) -> bool:
    """Return whether a trial imported a file that is not in its key, and that file has changed since."""
    for name, digest in result["environment"].get(UNKEYED_IMPORTS, {}).items():
        if not Path(name).is_file() or storage.content_digest(Path(name)) != digest:
            return True
    return False
