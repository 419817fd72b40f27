"""The folder that a command runs in: the user's own, or a mirror of it on another node and after an edit."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sweeper import storage
from sweeper.trial import Trial

MAX_COPIED_BYTES = 1e7  # a larger file is linked instead


@contextmanager
def working_folder(keyed: Mapping[str, Path], folder: Path, scratch: Path, trial: Trial) -> Iterator[Path]:
    """Yield a folder like `folder`, in which each keyed file has the content that was keyed.

    `keyed` says where that content is, by the files' names as seen from `folder`. If any of it is elsewhere, a mirror
    is built in `scratch`, with links to whatever else lies around. What the program adds is moved back afterwards.
    """
    contents = {Path(os.path.normpath(folder / name)): content for name, content in keyed.items()}
    if all(content == place.resolve() for place, content in contents.items()):
        yield folder
        return
    for place, content in contents.items():
        _copy_or_link(content, storage.below(scratch, place))
    mirror = storage.below(scratch, folder)
    mirror.mkdir(parents=True, exist_ok=True)

    made = [scratch, *(path for path in scratch.rglob("*") if path.is_dir() and not path.is_symlink())]
    originals = {path: Path("/", path.relative_to(scratch)) for path in made}
    for path, original in originals.items():
        _link_missing_entries(original, path)
    before = _entries(made)
    try:
        yield mirror
    finally:
        for new in _entries(made) - before:
            _move_back(new, originals[new.parent], trial)


def _copy_or_link(content: Path, target: Path) -> None:
    """Put a copy of a small file at `target`, or else a link to the file or folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        return
    if content.is_file() and content.stat().st_size < MAX_COPIED_BYTES:
        shutil.copy(content, target)
    else:
        target.symlink_to(content)


def _link_missing_entries(original: Path, mirror: Path) -> None:
    """Link into a mirrored folder whatever else its original holds."""
    if not os.access(original, os.R_OK):
        return
    for entry in _entries([original]):
        if not os.path.lexists(mirror / entry.name):
            (mirror / entry.name).symlink_to(entry)


def _entries(folders: Iterable[Path]) -> set[Path]:
    """Return what lies directly in some folders, other than bytecode."""
    return {entry for folder in folders for entry in folder.iterdir() if entry.name != "__pycache__"}


def _move_back(new: Path, original: Path, trial: Trial) -> None:
    """Put a file or folder that the program made into the user's own folder."""
    if not os.access(original, os.W_OK):
        trial.warn("What the program writes beside its script is lost on other nodes. Let it write to {dir}.")
    elif new.is_dir():
        shutil.copytree(new, original / new.name, symlinks=True, dirs_exist_ok=True)
    elif new.is_file():
        shutil.move(new, original / new.name)
