"""The processes that a trial starts: they get its code as it was keyed, and none outlives it."""

import ctypes
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Collection
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import psutil

from sweeper.objectives.snapshot import Snapshot

GRACE_SECONDS = 1.0  # between asking a process to end and killing it
MOST_ROUNDS = 10  # of killing, since a process may start others while it is being ended
CODE_VARIABLE = "SWEEPER_CODE"
_PR_SET_CHILD_SUBREAPER = 36


def run_and_exit(work: Callable[[], None]) -> NoReturn:
    """Do the work of a forked process and end it, so that it never returns into the code that forked it."""
    status = 1
    try:
        work()
        status = 0
    except KeyboardInterrupt:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def adopt_orphans() -> None:
    """Make a descendant whose parent ends a child of this process, where `end_descendants` finds it (Linux only)."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _descendants() -> list[psutil.Process]:
    """Return this process's children, their children, and so on."""
    try:
        os.waitpid(-1, os.WNOHANG)  # far quicker than listing every process of the machine
    except ChildProcessError:
        return []
    return psutil.Process().children(recursive=True)


def end_descendants(grace_seconds: float = GRACE_SECONDS) -> None:
    """Terminate every descendant of this process, and kill those that remain after so many seconds."""
    for attempt in range(MOST_ROUNDS):
        descendants = _descendants()
        if not descendants:
            return
        for process in descendants:
            with suppress(psutil.Error):
                if attempt == 0:
                    process.terminate()
                else:
                    process.kill()
        psutil.wait_procs(descendants, grace_seconds if attempt == 0 else GRACE_SECONDS)


def use_code(code: Snapshot, code_file: Path) -> None:
    """Import the user's modules from a snapshot, here and in the processes that `multiprocessing` spawns from here."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, Snapshot)]
    code.activate()
    code_file.write_bytes(pickle.dumps(code))
    os.environ[CODE_VARIABLE] = str(code_file)
    _pickle_by_value({"__main__", *code.in_memory})


def use_parents_code() -> None:
    """Activate, in a spawned process, the snapshot that its parent gave to `use_code`."""
    if CODE_VARIABLE in os.environ:
        pickle.loads(Path(os.environ[CODE_VARIABLE]).read_bytes()).activate()


def _pickle_by_value(modules: Collection[str]) -> None:
    """Let `multiprocessing` send the functions and classes of a notebook, which no other process can import."""

    def reducer_override(_pickler: Any, item: Any) -> Any:
        if not isinstance(item, type | types.FunctionType) or item.__module__ not in modules:
            return NotImplemented
        if getattr(sys.modules.get(item.__module__), item.__qualname__, None) is item:
            return NotImplemented
        return cloudpickle.loads, (cloudpickle.dumps(item),)

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]
