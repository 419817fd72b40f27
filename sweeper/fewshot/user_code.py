"""A user's own model or learner, named as `file.py:Class`."""

import functools
import sys
import traceback
import types
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal, nearest
from sweeper.objectives import imports
from sweeper.storage import expanded


def locate(key: str, reference: str, folder: Path) -> tuple[str, str] | None:
    """The file and the class that `reference` names; None if it names no file."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        return None
    if not (path := folder / expanded(file)).is_file():
        raise Refusal(f"{key}={reference}: there is no file {path}.")
    return str(path), name


def helpers(path: Path) -> list[str]:
    """Hashes of the user's other files that this one imports."""
    files = imports.neighbours({path: path.parent}, imports.user_roots(path.parent))
    return sorted(storage.content_digest(file) for file in files if file != path)


def load(path: str, name: str, base: Any, called: str) -> Any:
    module = _run(path, storage.content_digest(Path(path)))
    offered = {key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, base)}
    if name not in offered:
        own = [key for key, value in offered.items() if value.__module__ == module.__name__]
        raise Refusal(f"{path} has no class {name} that derives from {called}. {nearest(name, own)}".strip())
    return offered[name]


@functools.cache
def _run(path: str, version: str) -> types.ModuleType:
    module = sys.modules[f"sweeper_class_{version}"] = types.ModuleType(f"sweeper_class_{version}")
    module.__file__ = path
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" (line {lines[-1]})" if lines else ""
        raise Refusal(f"{path} fails to import{place}: {type(error).__name__}: {error}") from None
    return module
