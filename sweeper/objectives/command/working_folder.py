"""The folder that a trial runs in, in which the user's files look as they did at launch.

Each worker builds one copy and uses it for trial after trial. When a trial ends, whatever it wrote is moved out and
whatever it changed is restored, which costs far less than a new copy. The copy repeats the originals' whole paths, with
links to what lies beside them, so that `../data` works too.
"""

import os
import pickle
import shutil
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sweeper import credentials, storage
from sweeper.objectives.command import scratch
from sweeper.objectives.command.listing import is_below
from sweeper.objectives.command.tree import Layout, member_name

FILES = "files"
OUTSIDE = "outside"
DIR = "dir"
MASKED = "masked.txt"
"""Beside what a trial wrote, this lists the files in which a credential was overwritten."""
WRITTEN = (FILES, OUTSIDE, DIR)
"""What a trial wrote is kept under these names: in its working folder, elsewhere by whole path, and in `{dir}`."""

SECONDS_FOR_EARLIER_ATTEMPT = 5  # Its process may still be putting its files away.

_COPY = "root"
_PRIVATE = "own"
_CONTENTS = "contents"
_TARGET = "target"
_DELETED = ".deleted"


class _File(NamedTuple):
    """A copied file, as it should be."""

    mode: int
    size: int
    mtime: int


@dataclass
class _Contents:
    """What a copy holds when no trial has touched it. Another process can tell from this what a killed trial wrote."""

    folder: str
    """The command runs in this folder."""
    entries: dict[str, dict[str, _File | str | None]] = field(default_factory=dict)
    """Each folder, by its original's path, has its entries by name: a file, a link's target, or None for a folder."""
    secrets: set[str] = field(default_factory=set)


class WorkingFolder:
    """One worker's copy of the trees that its trials need."""

    def __init__(self, launch_scratch: Path, folder: Path, secrets: Iterable[str]) -> None:
        """Begin an empty copy for a command that runs in `folder`."""
        tidy(launch_scratch.parent)
        tidy(launch_scratch)
        self._roots: list[str] = []
        self._idle_place = scratch.named(launch_scratch)
        self._place = self._idle_place
        self._lock = scratch.create(self._place)
        self._contents = _Contents(str(folder), secrets=set(secrets))
        self._archives: dict[str, zipfile.ZipFile] = {}
        """This says which archive holds each copied file."""
        self._is_saved = False
        self._changes: list[tuple[str, bool]] | None = None
        """This is what the program changed, once that has been looked up after its end."""
        (self._place / _COPY).mkdir()

    @property
    def cwd(self) -> Path:
        """Return the copy of the folder that the command runs in."""
        return Path(self.path_of(self._contents.folder))

    @property
    def trial_dir(self) -> Path:
        """Return the trial's `{dir}`."""
        return self._place / DIR

    @property
    def private(self) -> Path:
        """Return a folder for files that the trial needs and that are not kept."""
        return self._place / _PRIVATE

    def path_of(self, original: str) -> str:
        """Return the place in the copy of an absolute path."""
        return f"{self._place}/{_COPY}{original.rstrip('/')}"

    def has(self, original: str) -> bool:
        """Return whether a path lies in one of the trees, or one of those in it."""
        return any(is_below(original, root) or is_below(root, original) for root in self._roots)

    def add(self, archive: Path, downloaded: Mapping[str, str]) -> Layout:
        """Add a tree, and return its layout. `downloaded` says where this machine has the original's large parts."""
        zipped = zipfile.ZipFile(archive)
        layout = Layout.read(zipped)
        self._roots.append(layout.root)
        self.open_up_to(os.path.split(layout.root)[0])
        for folder in layout.folders:
            self._expect(folder, None)
        for path, mode in layout.copied.items():
            self._archives[path] = zipped
            size = zipped.getinfo(member_name(path)).file_size
            _, mtime, _ = layout.stamps[path]
            self._expect(path, _File(mode, size, mtime))
        for path in layout.linked:
            self._expect(path, local_path(path, downloaded))
        for path, target in layout.links.items():
            self._expect(path, target, replaces=False)
        return layout

    def open_up_to(self, folder: str) -> None:
        """Make a folder and its parents the copy's own, each with links to what its original holds."""
        if folder in self._contents.entries:
            return
        if folder == "/":
            self._contents.entries[folder] = {}
        else:
            self.open_up_to(os.path.split(folder)[0])
            self._expect(folder, None)
        with suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208
                self._expect(str(Path(folder, name)), str(Path(folder, name)))

    def original_content(self, path: Path) -> bytes:
        """Return what a file of the copy held at launch, or nothing if it is new."""
        original = str(path).removeprefix(self.path_of("/"))
        return self._archives[original].read(member_name(original)) if original in self._archives else b""

    def begin(self, kept: Path) -> None:
        """Give the copy to a trial whose files go to `kept`. Its path is the same in each of its attempts."""
        place = scratch.named(self._idle_place.parent.parent, storage.digest(str(kept))[:10])
        deadline = time.monotonic() + SECONDS_FOR_EARLIER_ATTEMPT
        while place.exists() and time.monotonic() < deadline:
            tidy(place.parent)
            time.sleep(0.05)
        if place.exists():  # Another sweep is running the same trial.
            place = scratch.named(place.parent)
        kept.mkdir(parents=True, exist_ok=True)
        self._save_contents()
        (self._place / _TARGET).write_bytes(os.fsencode(kept))
        self._place = self._place.rename(place)
        self.trial_dir.mkdir(exist_ok=True)

    def resume_from(self, kept: Path) -> bool:
        """Move in what an earlier attempt wrote, and return whether there was anything."""
        self._save_contents()
        earlier = [name for name in WRITTEN if (kept / name).is_dir()]
        if earlier and (kept / _DELETED).exists():
            for path in os.fsdecode((kept / _DELETED).read_bytes()).split("\0"):
                _delete(Path(self.path_of(path)))
        places = {FILES: self.cwd, OUTSIDE: Path(self.path_of("/")), DIR: self.trial_dir}
        for name in earlier:
            _merge(kept / name, places[name])
        (kept / _DELETED).unlink(missing_ok=True)
        return bool(earlier)

    def written(self) -> list[Path]:
        """Return the files that the trial has made or changed, the oldest first. Its program must have ended."""
        changed = [Path(self.path_of(path)) for path, exists in self._find_changes() if exists]
        files = [file for path in (*changed, self.trial_dir) for file in _files_at(path) if file.is_file()]
        return sorted(files, key=lambda file: (file.stat().st_mtime_ns, file))

    def reset(self) -> None:
        """Delete what the trial wrote, and restore the copy."""
        self._restore_all(self._take_out(None))

    def end(self, kept: Path | None) -> None:
        """Move what the trial wrote to `kept`, or else delete it. Restore the copy, and put it away."""
        missing = self._take_out(kept)
        (self._place / _TARGET).unlink()  # If this process is killed now, a half-restored file is not the trial's.
        self._restore_all(missing)
        self._place = self._place.rename(self._idle_place)

    def _take_out(self, kept: Path | None) -> list[str]:
        """Remove what the trial wrote, and return the original paths of the entries that are now missing."""
        changes = self._find_changes()
        self._changes = None
        shutil.rmtree(self.private, ignore_errors=True)
        return _move_out(self._place, self._contents, changes, kept)

    def _restore_all(self, paths: list[str]) -> None:
        """Make the entries that are missing, and an empty `{dir}`."""
        for path in paths:
            folder, name = os.path.split(path)
            self._restore(path, self._contents.entries[folder][name])
        self.trial_dir.mkdir(exist_ok=True)

    def _find_changes(self) -> list[tuple[str, bool]]:
        """Return what `_changes` yields, looking only once for each run of a program."""
        if self._changes is None:
            self._changes = list(_changes(self._place, self._contents))
        return self._changes

    def _save_contents(self) -> None:
        """Write down what the copy should hold, if that has changed."""
        if not self._is_saved:
            (self._place / _CONTENTS).write_bytes(pickle.dumps(self._contents))
            self._is_saved = True

    def _expect(self, path: str, entry: _File | str | None, replaces: bool = True) -> None:
        """Put a file, a link or a folder at a path, in place of a link. What a tree has put there already stays."""
        folder, name = os.path.split(path)
        siblings = self._contents.entries[folder]
        if name in siblings:
            if not (replaces and isinstance(siblings[name], str)):
                return
            Path(self.path_of(path)).unlink()
        siblings[name] = entry
        if entry is None:
            self._contents.entries[path] = {}
        self._is_saved = False
        self._restore(path, entry)

    def _restore(self, path: str, entry: _File | str | None) -> None:
        """Make an entry that is missing."""
        place = Path(self.path_of(path))
        if entry is None:
            place.mkdir()
            for name, member in self._contents.entries[path].items():
                self._restore(f"{path}/{name}", member)
        elif isinstance(entry, str):
            place.symlink_to(entry)
        else:
            with self._archives[path].open(member_name(path)) as source, place.open("wb") as target:
                shutil.copyfileobj(source, target)
            place.chmod(stat.S_IMODE(entry.mode))
            os.utime(place, ns=(entry.mtime, entry.mtime))
            status = place.stat()  # This file system may keep coarser times.
            folder, name = os.path.split(path)
            self._contents.entries[folder][name] = _File(status.st_mode, status.st_size, status.st_mtime_ns)


def local_path(original: str, downloaded: Mapping[str, str]) -> str:
    """Return where this machine has a large file or folder of the driver's."""
    for path in (original, *map(str, Path(original).parents)):
        if path in downloaded:
            return downloaded[path] + original[len(path) :]
    return original


def tidy(root: Path) -> None:
    """Clear away the folders of processes that have ended. What a killed trial wrote goes where it was to be kept."""
    for place in scratch.abandoned(root):
        with suppress(OSError, pickle.PickleError, EOFError):
            kept = Path(os.fsdecode((place / _TARGET).read_bytes()))
            if kept.is_dir():
                contents = pickle.loads((place / _CONTENTS).read_bytes())
                _move_out(place, contents, list(_changes(place, contents)), kept)
        _delete(place)


def _changes(place: Path, contents: _Contents, folder: str = "/") -> Iterator[tuple[str, bool]]:
    """Yield the original path of each entry of a copy that is new, changed or gone, and whether it exists."""
    expected = contents.entries[folder]
    prefix = folder.rstrip("/")
    with os.scandir(f"{place}/{_COPY}{folder}") as found:
        entries = {entry.name: entry for entry in found}
    for name in expected.keys() - entries.keys():
        yield f"{prefix}/{name}", False
    for name, entry in entries.items():
        if name not in expected:
            if name != "__pycache__":  # Python checks that itself, and the next trial starts sooner with it.
                yield f"{prefix}/{name}", True
        elif not _is_as_expected(entry, expected[name]):
            yield f"{prefix}/{name}", True
        elif expected[name] is None:
            yield from _changes(place, contents, f"{prefix}/{name}")


def _is_as_expected(entry: os.DirEntry[str], expected: _File | str | None) -> bool:
    """Return whether an entry is still the file, the link or the folder that was put there."""
    if expected is None:
        return entry.is_dir(follow_symlinks=False)
    if isinstance(expected, str):
        return entry.is_symlink() and os.readlink(entry.path) == expected  # noqa: PTH115
    status = entry.stat(follow_symlinks=False)
    return (status.st_mode, status.st_size, status.st_mtime_ns) == expected


def _move_out(place: Path, contents: _Contents, changes: list[tuple[str, bool]], kept: Path | None) -> list[str]:
    """Take what a trial wrote out of a copy, and return the original paths of the entries that are now missing."""
    moves = {}
    for path in (path for path, exists in changes if exists):
        is_inside = is_below(path, contents.folder)
        name = Path(FILES, os.path.relpath(path, contents.folder)) if is_inside else Path(OUTSIDE + path)
        moves[Path(f"{place}/{_COPY}{path}")] = name
    if (place / DIR).is_dir() and any((place / DIR).iterdir()):
        moves[place / DIR] = Path(DIR)
    credentials.remember(contents.secrets)
    masked = []
    for source, name in moves.items():
        if kept is None:
            _delete(source)
            continue
        files = _files_at(source)
        masked += [name / path.relative_to(source) for path in credentials.erase_from(files)]
        _make_links_relative(files, place)
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        _merge(source, kept / name)
    if kept and masked:
        (kept / MASKED).write_bytes(b"".join(os.fsencode(path) + b"\n" for path in masked))
    if kept and (deleted := [path for path, exists in changes if not exists]):
        (kept / _DELETED).write_bytes(os.fsencode("\0".join(deleted)))
    return [path for path, _ in changes if os.path.split(path)[1] in contents.entries[os.path.split(path)[0]]]


def _files_at(path: Path) -> list[Path]:
    """Return the files and links below a folder, or else the path itself."""
    if path.is_symlink() or not path.is_dir():
        return [path]
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


def _make_links_relative(paths: list[Path], place: Path) -> None:
    """Rewrite the links that lead to a place in the copy, such as `last.ckpt`, so that they survive the move."""
    for path in paths:
        if path.is_symlink() and path.readlink().is_relative_to(place):
            target = os.path.relpath(path.readlink(), path.parent)
            path.unlink()
            path.symlink_to(target)


def _merge(source: Path, target: Path) -> None:
    """Move a file or folder to `target`. Two folders are merged, and anything else is replaced."""
    if all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for member in list(source.iterdir()):
            _merge(member, target / member.name)
        source.rmdir()
    else:
        _delete(target)
        shutil.move(source, target)


def _delete(path: Path) -> None:
    """Delete a file, a link or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
