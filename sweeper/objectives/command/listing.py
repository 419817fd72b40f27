"""Listing the files below a folder, quickly enough to do so after every trial."""

import operator
import os
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass, field

Stamp = tuple[int, int, int]
"""This is a file's size, the time of its content, and that of its last change, which cannot be set back."""
_stamp = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")

MAX_FILES = 3_000_000

_TOOLS = {".git", ".hg", ".svn", ".dvc", ".idea", ".vscode", ".github", ".tox", ".nox", ".pixi", ".mypy_cache",
          ".ruff_cache", ".pytest_cache", ".ipynb_checkpoints", "node_modules"}  # fmt: skip
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_OWN_MARKERS = ({"workspace.json", "ledger"}, {"sweep.json", "trials.jsonl"}, {".holder", ".lock"})
"""A folder that has all of one of these is a workspace or a sweep's."""
_LITTER = re.compile(r"__pycache__|\.DS_Store|\..*\.sw[a-p]|\.#.*|\.nfs\w+|.*~")


class TooManyFiles(Exception):
    """A folder holds too many files to be listed."""


@dataclass
class Listing:
    """What lies at or below a path. All paths are absolute, and go through links to places outside it."""

    files: dict[str, Stamp] = field(default_factory=dict)
    folders: dict[str, list[str]] = field(default_factory=dict)
    """This holds the paths of the files and folders that lie directly in each folder."""
    folder_stamps: dict[str, Stamp] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """These links lead to another place in the listing, or nowhere. Each has its target."""
    passed_over: list[str] = field(default_factory=list)
    """These are no part of a project: tools' folders, environments, workspaces, sockets and whatever is unreadable."""

    def is_current(self) -> bool:
        """Return whether nothing has changed. A new or a lost file shows in its folder's stamp, so none is read."""
        try:
            for stamps in (self.folder_stamps, self.files):
                if list(map(_stamp, map(os.stat, stamps))) != list(stamps.values()):
                    return False
        except OSError:
            return False
        return True


def listing_of(root: str, excluded: Collection[str] = ()) -> Listing:
    """List a file or a folder, without the `excluded` paths."""
    lister = _Lister(root, excluded)
    try:
        lister.add(root, os.stat(root), ())  # noqa: PTH116
    except OSError:
        return Listing()
    return lister.listing


def differences(before: dict[str, Stamp], after: dict[str, Stamp]) -> list[str]:
    """Return the files that are new, changed or gone."""
    if before == after:
        return []
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def is_below(path: str, folder: str) -> bool:
    """Return whether a path is a folder or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class _Lister:
    """Fills a listing. It works on text rather than on `Path`, which would take five times as long."""

    def __init__(self, root: str, excluded: Collection[str]) -> None:
        self.listing = Listing()
        self._root = root
        self._real_root = os.path.realpath(root)
        self._excluded = frozenset(excluded)

    def add(self, path: str, status: os.stat_result, above: tuple[tuple[int, int], ...]) -> bool:
        """Add a file or a folder, and return whether it belongs to the listing. `above` identifies its parents."""
        if stat.S_ISREG(status.st_mode):
            self.listing.files[path] = _stamp(status)
            return True
        identity = (status.st_dev, status.st_ino)
        if not stat.S_ISDIR(status.st_mode) or identity in above:
            return False
        with os.scandir(path) as found:
            entries = {entry.name: entry for entry in found}
        is_environment = any(name in entries for name in _ENVIRONMENT_MARKERS)
        if above and (is_environment or any(markers <= entries.keys() for markers in _OWN_MARKERS)):
            return False
        if len(self.listing.files) + len(entries) > MAX_FILES:
            raise TooManyFiles
        members = self.listing.folders[path] = []
        self.listing.folder_stamps[path] = _stamp(status)
        above = (*above, identity)
        for name in sorted(entries):
            is_litter = (name[0] in "._" or name[-1] == "~") and _LITTER.fullmatch(name)
            if not is_litter and self._add_entry(entries[name], above):
                members.append(entries[name].path)
        return True

    def _add_entry(self, entry: os.DirEntry[str], above: tuple[tuple[int, int], ...]) -> bool:
        """Add one entry of a folder, and return whether it is a file or a folder of the listing."""
        path = entry.path
        try:
            if entry.name not in _TOOLS and path not in self._excluded:
                if entry.is_symlink() and self._add_link(path):
                    return False
                if self.add(path, entry.stat(), above):
                    return True
        except OSError:
            pass
        self.listing.passed_over.append(path)
        return False

    def _add_link(self, path: str) -> bool:
        """Note a link as such, unless it leads to something outside, which is listed in its place."""
        target = os.path.realpath(path)
        if is_below(target, self._real_root):
            inside = self._root + target.removeprefix(self._real_root)
            self.listing.links[path] = os.path.relpath(inside, os.path.split(path)[0])
        elif is_below(self._real_root, target) or not os.path.exists(target):  # noqa: PTH110
            self.listing.links[path] = target
        return path in self.listing.links
