"""The folder that a command runs in: the user's own; or, on another node and after an edit, a stand-in for it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sweeper import storage
from sweeper.trial import Trial


@contextmanager
def holding(given: Mapping[str, Path], folder: Path, scratch: Path, trial: Trial) -> Iterator[Path]:
    """`given` says where the keyed content is, by names as seen from `folder`. The stand-in holds that, and links to
    whatever else lies around it. What the program adds there goes to the user's folder afterwards."""
    places = {Path(os.path.normpath(folder / name)): path for name, path in given.items()}
    if all(path == place.resolve() for place, path in places.items()):
        yield folder
        return
    for place, path in places.items():
        (target := storage.below(scratch, place)).parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            shutil.copy(path, target) if path.is_file() and path.stat().st_size < 1e7 else target.symlink_to(path)
    (inside := storage.below(scratch, folder)).mkdir(parents=True, exist_ok=True)
    made = [scratch, *(path for path in scratch.rglob("*") if path.is_dir() and not path.is_symlink())]
    originals = {one: Path("/", one.relative_to(scratch)) for one in made}
    for one, original in originals.items():
        for entry in original.iterdir() if os.access(original, os.R_OK) else ():
            if not os.path.lexists(one / entry.name) and entry.name != "__pycache__":
                (one / entry.name).symlink_to(entry)
    before = {entry for one in made for entry in one.iterdir()}
    try:
        yield inside
    finally:
        for new in [entry for one in made for entry in one.iterdir() if entry.name != "__pycache__"]:
            if new not in before:
                _hand_back(new, originals[new.parent], trial)


def _hand_back(new: Path, original: Path, trial: Trial) -> None:
    if not os.access(original, os.W_OK):
        trial.warn("What the program writes beside its script is lost on other nodes. Let it write to {dir}.")
    elif new.is_dir():
        shutil.copytree(new, original / new.name, symlinks=True, dirs_exist_ok=True)
    elif new.is_file():
        shutil.move(new, original / new.name)
