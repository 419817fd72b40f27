"""The processes that a trial starts: they get its code as it was keyed, and none outlives it."""

import ctypes
import os
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import reduction, spawn
from typing import Any

import cloudpickle
import psutil

from sweeper.objectives.snapshot import Snapshot

GRACE_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans(adopting: bool = True) -> None:
    """On Linux, a process whose parent ends then becomes this one's child, where `end` finds it."""
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopting), 0, 0, 0)


def living() -> list[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # far quicker than listing every process
    except ChildProcessError:
        return []
    return psutil.Process().children(recursive=True)


def end(sparing: Collection[psutil.Process] = ()) -> None:
    """Every descendant, also those that are started meanwhile."""
    for attempt in range(10):
        if not (found := [process for process in living() if process not in sparing]):
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill() if attempt else process.terminate()
        psutil.wait_procs(found, GRACE_SECONDS)


class _Activating:
    """Unpickled in a spawned process, before that imports any of the user's code."""

    def __init__(self, code: Snapshot) -> None:
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot.activate, (self.code,)


@contextmanager
def spawning(code: Snapshot, with_main: bool) -> Iterator[None]:
    """For `multiprocessing`. Unless `with_main`, this process's main script is not the user's, and is not run again."""
    original = spawn.get_preparation_data

    def prepared(name: str) -> dict[str, Any]:
        found = {key: value for key, value in original(name).items() if with_main or "init_main" not in key}
        return found | {"sweeper": _Activating(code)}

    spawn.get_preparation_data = prepared
    try:
        yield
    finally:
        spawn.get_preparation_data = original


def pickle_by_value(modules: Collection[str]) -> None:
    """Functions and classes that came from a notebook cannot be imported by a spawned process either."""

    def reduce(_pickler: Any, item: Any) -> Any:
        if isinstance(item, type | types.FunctionType) and item.__module__ in modules:
            held = getattr(sys.modules.get(item.__module__), item.__qualname__, None)
            return NotImplemented if held is item else (cloudpickle.loads, (cloudpickle.dumps(item),))
        return NotImplemented

    reduction.ForkingPickler.reducer_override = reduce  # type: ignore[method-assign]
