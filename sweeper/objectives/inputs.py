"""The input files that a sweep's keys were made from, held to that content while it runs.

A trial gets the user's own path for as long as nothing there changes. After that it gets a copy, which was made when
the sweep started.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sweeper import storage

MAX_COPIED_BYTES = 2e9  # bytes
MAX_SHARE_OF_FREE_DISK = 0.25


class InputChanged(Exception):
    """The content that was keyed is no longer to be had, and the sweep must stop."""


class Stamp(NamedTuple):
    """A file's size and times. `ctime` cannot be set back, so an edit shows even after it is undone."""

    size: int
    mtime: int
    ctime: int


Stamps = dict[Path, Stamp | None]
"""This maps each file to its stamp, or to None if it is missing."""


class Inputs:
    """The files and folders that a sweep reads, watched for changes."""

    def __init__(self) -> None:
        self.digests: dict[Path, str] = {}
        """This holds the hash of each input that has been keyed."""
        self.edited: dict[Path, Path] = {}
        """This maps each input that has been edited to the copy that trials now get."""
        self._copies: dict[Path, Path] = {}
        self._stamps: dict[Path, Stamps] = {}
        """This maps each input and each copy to the stamps that its files had at first."""

    def watch(self, path: Path) -> None:
        """Start watching an input, before it is read. Files in the cache never change, and are not watched."""
        if path not in self._stamps and not path.is_relative_to(storage.cache_dir()):
            self._stamps[path] = _stamps(_files_of(path))

    def digest(self, path: Path) -> str:
        """Return the hash of an input, as it was when this was first asked."""
        if path not in self.digests:
            self.watch(path)
            self.digests[path] = storage.content_digest(self.current(path))
        return self.digests[path]

    def current(self, path: Path) -> Path:
        """Return where to find the content that an input had when it was keyed."""
        return self.edited.get(path, path)

    def copy_into(self, folder: Path) -> None:
        """Copy the inputs into a folder, the smallest first, for as long as there is room."""
        room = min(MAX_COPIED_BYTES, shutil.disk_usage(folder.parent).free * MAX_SHARE_OF_FREE_DISK)
        for path in sorted(self._stamps, key=self._size):
            room -= self._size(path)
            if room >= 0 and not self._is_modified(path):
                self._copy(path, folder / str(len(self._copies)) / path.name)
            if self._is_modified(path):
                raise InputChanged(f"{path} changed while the sweep was being planned. Launch again.")

    def changed(self, paths: Iterable[Path] | None = None) -> list[Path]:
        """Return the inputs that have been edited, among `paths` or all in use, and switch them to their copies.

        Raises `InputChanged` for an edited input that has no copy, and for a copy that has been edited itself.
        """
        edited = []
        if paths is None:
            paths = self._in_use()
        for path in paths:
            if path in self._copies:
                if path in self.edited or _stamps(_files_of(path)) != self._stamps[path]:
                    self.edited[path] = self._copies[path]
                    edited.append(path)
            elif path in self._stamps and self._is_modified(path):
                raise InputChanged(self._why_lost(path))
        return edited

    def _in_use(self) -> list[Path]:
        """Return the paths that trials are given now: each input, or its copy once it has been edited."""
        unused_copies = set(self._copies.values()) - set(self.edited.values())
        return [path for path in self._stamps if path not in unused_copies and path not in self.edited]

    def _size(self, path: Path) -> int:
        """Return the bytes that an input held at first."""
        return sum(stamp.size for stamp in self._stamps[path].values() if stamp)

    def _is_modified(self, path: Path) -> bool:
        """Return whether any of the files that an input held at first has changed. New files do not count."""
        return _stamps(self._stamps[path].keys()) != self._stamps[path]

    def _copy(self, path: Path, copy: Path) -> None:
        """Copy an input, and watch the copy too."""
        for file in self._stamps[path]:
            target = copy / file.relative_to(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        self._copies[path] = copy
        self._stamps[copy] = _stamps(_files_of(copy))

    def _why_lost(self, path: Path) -> str:
        """Return the message for a path that has changed, and has no copy to fall back on."""
        for original, copy in self._copies.items():
            if copy == path:  # only a trial knows where the copy is
                return f"The objective changes its input {original}. Let it write elsewhere."
        return (
            f"{path} changed while the sweep ran, and was too large to keep a copy of. No result made since was "
            "recorded. Launch again."
        )


def _files_of(path: Path) -> list[Path]:
    """Return the files of a folder, or a file itself."""
    return storage.members(path) if path.is_dir() else [path]


def _stamps(files: Iterable[Path]) -> Stamps:
    """Return how some files look now."""
    stamps: Stamps = {}
    for file in files:
        try:
            stat = file.stat()
            stamps[file] = Stamp(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except OSError:
            stamps[file] = None
    return stamps
