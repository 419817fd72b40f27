"""The files that a sweep's keys were made from, held to that content while it runs.

A trial gets the user's own path for as long as nothing there changes, and a copy from the sweep's start after that.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from sweeper import storage

MOST_COPIED = 2e9  # bytes

Stamps = dict[Path, tuple[int, ...] | None]


class Changed(Exception):
    """What was keyed is no longer to be had, and the sweep must stop."""


def _stamps(files: Iterable[Path]) -> Stamps:
    """The time of change cannot be set back, so an edit shows even after it is undone."""
    found: Stamps = {}
    for file in files:
        try:
            stat = file.stat()
            found[file] = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except OSError:
            found[file] = None
    return found


def _files(path: Path) -> list[Path]:
    return storage.members(path) if path.is_dir() else [path]


class Inputs:
    def __init__(self) -> None:
        self.digests: dict[Path, str] = {}
        self._stamps: dict[Path, Stamps] = {}
        self._copies: dict[Path, Path] = {}
        self.edited: dict[Path, Path] = {}

    def watch(self, path: Path) -> None:
        """Call before it is read. Files in the cache are named by their content, and never change."""
        if path not in self._stamps and not path.is_relative_to(storage.cache_dir()):
            self._stamps[path] = _stamps(_files(path))

    def digest(self, path: Path) -> str:
        if path not in self.digests:
            self.watch(path)
            self.digests[path] = storage.content_digest(self.current(path))
        return self.digests[path]

    def copy_into(self, folder: Path) -> None:
        """The smallest first, as far as there is room."""
        sizes = {path: sum(stamp[0] for stamp in stamps.values() if stamp) for path, stamps in self._stamps.items()}
        room = min(MOST_COPIED, shutil.disk_usage(folder.parent).free / 4)
        for path in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[path]) >= 0 and not self._moved(path):
                copy = self._copies[path] = folder / str(len(self._copies)) / path.name
                for file in self._stamps[path]:
                    (target := copy / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, target)
                self._stamps[copy] = _stamps(_files(copy))
            if self._moved(path):
                raise Changed(f"{path} changed while the sweep was being planned. Launch again.")

    def current(self, path: Path) -> Path:
        """Where the content is that `path` had when it was keyed."""
        return self.edited.get(path, path)

    def _moved(self, path: Path) -> bool:
        return _stamps(self._stamps[path]) != self._stamps[path]

    def changed(self, paths: Iterable[Path] | None = None) -> list[Path]:
        """Those of `paths`, or of all in use, that cannot be trusted to have held their content until now."""
        found = []
        idle = set(self._copies.values()) - set(self.edited.values())
        for path in [p for p in self._stamps if p not in idle and p not in self.edited] if paths is None else paths:
            if path in self._copies:
                if path in self.edited or _stamps(_files(path)) != self._stamps[path]:
                    self.edited[path] = self._copies[path]
                    found.append(path)
            elif path in self._stamps and self._moved(path):
                original = next((given for given, copy in self._copies.items() if copy == path), None)
                raise Changed(
                    f"The objective changes its input {original}. Let it write elsewhere."
                    if original
                    else f"{path} changed while the sweep ran, and was too large to keep a copy of. No result made "
                    "since was recorded. Launch again."
                )
        return found
