"""Finding and importing a user's own model or learner, named as `file.py:Class`."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.objectives import imports, snapshot
from sweeper.storage import expanded


def locate(key: str, reference: str, folder: Path) -> tuple[str, str] | None:
    """Return the path and the class name in `file.py:Class`, or None if `reference` has another form."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        return None
    path = folder / expanded(file)
    if not path.is_file():
        raise Refusal(f"{key}={reference}: there is no file {path}.")
    return str(path), name


def files(path: Path) -> dict[str, bytes]:
    """Return the content of the file and of the user's other files that it imports, by their relative paths.

    They enter the sweep's snapshot, so a running sweep keeps them as it first read them.
    """
    code = snapshot.current()
    roots = code.take({path: path.parent}, imports.user_roots(path.parent))
    return {file.relative_to(root).as_posix(): code.read(file) for file, root in roots.items()}


def load(path: str, name: str, base: Any, called: str) -> Any:
    """Return the file's class `name`. It must derive from `base`, which a refusal mentions as `called`."""
    module = _import(path)
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, base)}
    if name not in classes:
        defined_there = [key for key, value in classes.items() if value.__module__ == module.__name__]
        raise Refusal(f"{path} has no class {name} that derives from {called}. {nearest(name, defined_there)}".strip())
    return classes[name]


def _import(path: str) -> ModuleType:
    """Import the snapshot's copy of a file. What it prints goes to standard error, so that `--json` stays valid."""
    code = snapshot.current()
    try:
        with code.active(), redirect_stdout(sys.stderr):
            if Path(path) not in code.files:
                files(Path(path))
            return code.load(Path(path), named=False)
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" (line {lines[-1]})" if lines else ""
        raise Refusal(f"{path} fails to import{place}: {type(error).__name__}: {error}") from None
