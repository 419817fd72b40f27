"""A file or folder as it was at launch.

What is small goes into an archive, from which each worker makes its own copy. What is large, in bytes or in files, is
linked instead, and so shared between trials. Copied files are keyed by their content, and linked ones by their sizes
and times, so that they need not be read.
"""

import os
import pickle
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from sweeper import credentials, storage
from sweeper.objectives.command import content
from sweeper.objectives.command.listing import Listing, Stamp, is_below, listing_of

MAX_COPIED_FILES = 10_000
MAX_COPIED_BYTES = 500e6
_LAYOUT = "layout"


@dataclass
class Layout:
    """What a worker needs in order to rebuild a tree and to notice changes to the original. All paths are absolute."""

    root: str
    excluded: list[str]
    stamps: dict[str, Stamp]
    """This says how every file looked at launch."""
    folders: list[str] = field(default_factory=list)
    copied: dict[str, int] = field(default_factory=dict)
    """These files are in the archive, under their paths. Each has its mode."""
    linked: list[str] = field(default_factory=list)
    """These files and folders are too large to copy, and must not change."""
    links: dict[str, str] = field(default_factory=dict)
    """These links are made as they are, and what they lead to is not watched."""
    is_reached_directly: bool = False
    """The code spells out the original's path, and so does not use the copy."""

    @classmethod
    def read(cls, archive: zipfile.ZipFile) -> "Layout":
        """Return the layout in an archive of this launch."""
        layout: Layout = pickle.loads(archive.read(_LAYOUT))
        return layout


def member_name(path: str) -> str:
    """Return the name under which an archive holds a file. A path itself need not be valid text."""
    return os.fsencode(path).hex()


class Tree:
    """A snapshot that the driver takes, with the hashes of its parts."""

    def __init__(self, root: str, archive: Path, excluded: Collection[str], copies: bool = True) -> None:
        """Read what lies at `root` into an archive. Unless it `copies`, all of it is linked."""
        listing = listing_of(root, excluded)
        self.archive = archive
        self.layout = Layout(root, list(excluded), listing.files)
        self.digests: dict[str, str] = {}
        """This holds the hash of each copied file, each link, and each linked file or folder."""
        self.sources: dict[str, str] = {}
        """This holds the text of each file of code or configuration."""
        self.code: dict[str, str] = {}
        """These are the same without their comments."""
        self.secrets: set[str] = set()
        self.reports: set[str] = set()
        """These files hold what an earlier launch printed."""
        self._listing = listing
        self._counts: dict[str, int] = {}

        candidates = self._open(root, MAX_COPIED_FILES) if copies and root in listing.folders else [root]
        small = _small_files(candidates, listing, root) if copies else []
        with zipfile.ZipFile(archive, "w") as zipped:
            for path in small:
                self._copy(path, zipped)
        self.layout.linked += [
            path for path in candidates if path not in self.digests and path not in self.layout.links
        ]
        self._add_links()
        del self._listing, self._counts

    def seal(self) -> None:
        """Add the layout to the archive, which workers can then use."""
        with zipfile.ZipFile(self.archive, "a") as zipped:
            zipped.writestr(_LAYOUT, pickle.dumps(self.layout))

    def holds(self, path: str) -> bool:
        """Return whether a path lies in this tree, and not in a part that it passes over."""
        passed_over = (
            link for link, target in self.layout.links.items() if link == target and link not in self.digests
        )
        return is_below(path, self.layout.root) and not any(is_below(path, link) for link in passed_over)

    def _count(self, path: str) -> int:
        """Return how many files and folders lie at or below a path."""
        if path not in self._listing.folders:
            return 1
        if path not in self._counts:
            self._counts[path] = 1 + sum(map(self._count, self._listing.folders[path]))
        return self._counts[path]

    def _open(self, folder: str, room: float) -> list[str]:
        """Make a folder one of the copy's own, and return the files below it that may be copied, about `room` at most.

        Its folders share the room evenly. One that has more entries than its share is linked whole.
        """
        self.layout.folders.append(folder)
        members = self._listing.folders[folder]
        files = [path for path in members if path in self._listing.files]
        folders = sorted((path for path in members if path in self._listing.folders), key=self._count)
        room = max(room - len(files), room / 2)
        for index, child in enumerate(folders):
            share = room / (len(folders) - index)
            if len(self._listing.folders[child]) > share:
                self.layout.linked.append(child)
            else:
                inside = self._open(child, share)
                room -= len(inside)
                files += inside
        return files

    def _copy(self, path: str, zipped: zipfile.ZipFile) -> None:
        """Hash a file and add it to the archive. The bytes that are hashed are those that trials get."""
        file = Path(path)
        try:
            data = file.read_bytes()
            mode = file.stat().st_mode
        except OSError:
            self.layout.links[path] = path
            return
        if content.is_source(path) and len(data) < content.MAX_SOURCE_BYTES:
            self._add_source(path, data.decode(errors="surrogateescape"))
        else:
            self.digests[path] = storage.bytes_digest(data)
        if content.is_output_of_a_launch(data):
            self.reports.add(path)
        self.layout.copied[path] = mode
        zipped.writestr(member_name(path), data)

    def _add_source(self, path: str, text: str) -> None:
        """Note a file's code, its credentials, and the hash of the one without the other."""
        secrets = credentials.found_in_file(Path(path).name, text)
        self.secrets |= secrets
        self.sources[path] = text
        self.code[path] = content.without_comments(path, text)
        self.digests[path] = content.source_digest(self.code[path], secrets)

    def _add_links(self) -> None:
        """Hash what is linked, and note the links that lie in the copy's own folders."""
        for path in self.layout.linked:
            self.digests[path] = storage.digest(self._stamps_below(path))
        own_folders = set(self.layout.folders)
        for path, target in self._listing.links.items():
            self.digests[path] = storage.digest(target)
            if os.path.split(path)[0] in own_folders:
                self.layout.links[path] = target
        self.layout.links |= {path: path for path in self._listing.passed_over if os.path.split(path)[0] in own_folders}

    def _stamps_below(self, path: str) -> object:
        """Return a file's stamp, or those below a folder by their names."""
        if path not in self._listing.folders:
            return self._listing.files.get(path)
        members = self._listing.folders[path]
        names = {member[len(path) + 1 :]: member for member in members}
        return {name: self._stamps_below(member) for name, member in names.items() if not content.is_readme(name)}


def _small_files(paths: list[str], listing: Listing, root: str) -> list[str]:
    """Return the files to copy: code, other small files, models and the rest, but no large one of very many."""
    sizes = {path: listing.files[path][0] for path in paths if path in listing.files}
    folder_sizes: dict[str, int] = {}
    for path, size in sizes.items():
        folder = os.path.split(path)[0]
        folder_sizes[folder] = folder_sizes.get(folder, 0) + size

    def priority(path: str) -> tuple[int, int]:
        size = sizes[path]
        if content.is_readme(path) or content.may_be_for_readers(path[len(root) + 1 :]):
            return 4, size
        if size < content.MAX_SOURCE_BYTES:
            return (0 if content.is_source(path) else 1), size
        return (2 if path.endswith(content.MODELS) else 3), size

    chosen: list[str] = []
    room = MAX_COPIED_BYTES
    for path in sorted(sizes, key=priority):
        folder = os.path.split(path)[0]
        is_bulk = folder != root and folder_sizes[folder] > 10 * MAX_COPIED_BYTES
        fits = sizes[path] <= (content.MAX_SOURCE_BYTES if is_bulk else room) and sizes[path] <= room
        if fits and len(chosen) < 2 * MAX_COPIED_FILES:
            chosen.append(path)
            room -= sizes[path]
    return chosen
