"""A user's own model or learner, named as `file.py:Class`."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.objectives import imports, snapshot
from sweeper.storage import expanded


def locate(key: str, reference: str, folder: Path) -> tuple[str, str] | None:
    """The file and the class that `reference` names; None if it names no file."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        return None
    if not (path := folder / expanded(file)).is_file():
        raise Refusal(f"{key}={reference}: there is no file {path}.")
    return str(path), name


def files(path: Path) -> dict[str, bytes]:
    """The file, and the user's other files that it imports, by name. A running sweep has them as it first read them."""
    code = snapshot.current()
    found = code.take({path: path.parent}, imports.user_roots(path.parent))
    return {file.relative_to(root).as_posix(): code.read(file) for file, root in found.items()}


def load(path: str, name: str, base: Any, called: str) -> Any:
    code = snapshot.current()
    try:
        with code.active(), redirect_stdout(sys.stderr):
            if Path(path) not in code.files:
                files(Path(path))
            module = code.load(Path(path), named=False)
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" (line {lines[-1]})" if lines else ""
        raise Refusal(f"{path} fails to import{place}: {type(error).__name__}: {error}") from None
    offered = {key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, base)}
    if name not in offered:
        own = [key for key, value in offered.items() if value.__module__ == module.__name__]
        raise Refusal(f"{path} has no class {name} that derives from {called}. {nearest(name, own)}".strip())
    return offered[name]
