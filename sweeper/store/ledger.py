"""The durable record of finished trials and of studies, keyed by content. Several launches may write to it at once."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from sweeper import storage
from sweeper.records import UNFORESEEN, TrialResult, TrialSpec
from sweeper.store.formats import read_versioned, write_versioned


class DiskLedger:
    def __init__(self, root: Path, generations: range, lock: BaseFileLock) -> None:
        self.root, self.lock = root, lock
        self.folders = [root / "ledger" / str(generation) for generation in generations]
        self.on_damage: Callable[[Path], None] = lambda path: None

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            record = read_versioned(path)
            if record["sum"] == storage.digest(content := record["content"]):
                return {**content, "outcome": None} if _outdated(content.get("outcome")) else dict(content)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, OSError):
            pass
        self.on_damage(path)
        return None

    def _write(self, path: Path, content: Mapping[str, Any]) -> None:
        content = json.loads(json.dumps(content))
        write_versioned(path, {"sum": storage.digest(content), "content": content})

    def trial(self, key: str) -> TrialResult | None:
        for folder in self.folders:
            path = folder / "trials" / key[:2] / f"{key}.json"
            if path.exists():  # a damaged record is redone, not replaced by an older generation's
                record = self._read(path)
                return TrialResult.of(record["outcome"]) if record and record["outcome"] else None
        return None

    def record(self, spec: TrialSpec, result: TrialResult) -> TrialResult:
        """Attachments go first: a record that exists is whole."""
        folder = self.folders[0] / "trials" / spec.key[:2]
        with self.lock:
            if first := self.trial(spec.key):
                return first
            for name in list(result.attached):
                storage.write(folder / spec.key / name, result.attached.pop(name))
                result.attachments = (folder / spec.key).relative_to(self.root).as_posix()
            about = {"params": spec.params, "seed": spec.seed, "role": spec.role}
            self._write(folder / f"{spec.key}.json", {**about, "outcome": result.content()})
        return result

    def _study(self, key: str) -> Path:
        folders = [folder / "studies" / key for folder in self.folders]
        return next((folder for folder in folders if folder.exists()), folders[0])

    def entry(self, study: str, name: str) -> dict[str, Any] | None:
        return self._read(self._study(study) / f"{name}.json")

    def journal(self, study: str, name: str, content: Mapping[str, Any], once: bool = False) -> Mapping[str, Any]:
        with self.lock:
            if once and (first := self.entry(study, name)):
                return first
            self._write(self._study(study) / f"{name}.json", content)
        return content


def _outdated(result: Mapping[str, Any] | None) -> bool:
    """Whether it came from a file that is not in its key, and that has changed."""
    read = result["environment"].get(UNFORESEEN, {}) if result else {}
    return any(not Path(name).is_file() or storage.content_digest(Path(name)) != read[name] for name in read)
