"""Which launch holds a sweep's folder.

On one machine a lock decides. Between machines a lock cannot be trusted: Lustre may keep it to each machine, and NFS
may keep it for a machine that has crashed. So the holder also keeps touching a file that names it, and a launch on
another machine takes over once that has stopped.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from sweeper.errors import Refusal
from sweeper.locks import lock_at
from sweeper.store.formats import read_or_empty, write_versioned

LOCK = ".lock"
HOLDER = ".holder"
BEAT_SECONDS = 3.0
SILENT_SECONDS = 30.0


@contextmanager
def holding(folder: Path, workspace_lock: BaseFileLock) -> Iterator[None]:
    """Hold a sweep's folder, or raise a refusal that names its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = lock_at(folder / LOCK)
    own = {"pid": os.getpid(), "host": socket.gethostname(), "beats": True}
    released = threading.Event()
    try:
        _take(folder, lock, workspace_lock, own)
        threading.Thread(target=_beat, args=[folder / HOLDER, released], name="holder", daemon=True).start()
        yield
    finally:
        released.set()
        if lock.is_locked:
            with suppress(OSError):
                if own.items() <= read_or_empty(folder / HOLDER).items():
                    (folder / HOLDER).unlink()
            lock.release()


def is_held(folder: Path) -> bool:
    """Return whether a live launch holds a folder that names a holder."""
    if _beats_elsewhere(read_or_empty(folder / HOLDER)):
        return not _is_long_silent(folder)
    try:
        with lock_at(folder / LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # In a read-only copy the lock cannot be tried, and no launch can hold it.
        return False


def _take(folder: Path, lock: BaseFileLock, workspace_lock: BaseFileLock, own: dict[str, Any]) -> None:
    """Acquire the lock and write the holder's file, after making sure that no launch elsewhere is alive."""
    _try_to_acquire(lock)
    holder = read_or_empty(folder / HOLDER)
    is_elsewhere = _beats_elsewhere(holder)
    if is_elsewhere and not (lock.is_locked and _is_long_silent(folder)) and _keeps_beating(folder):
        raise _held_by(holder, folder)
    with workspace_lock:
        newest = read_or_empty(folder / HOLDER)
        if newest and newest != holder:  # another launch was quicker
            raise _held_by(newest, folder)
        if is_elsewhere and not lock.is_locked:
            Path(lock.lock_file).unlink(missing_ok=True)
            _try_to_acquire(lock)
        if not lock.is_locked:
            raise _held_by(holder, folder)
        write_versioned(folder / HOLDER, own, durable=False)


def _try_to_acquire(lock: BaseFileLock) -> None:
    """Acquire a lock if it is free within a second."""
    with suppress(Timeout):
        lock.acquire(timeout=1)


def _held_by(holder: dict[str, Any], folder: Path) -> Refusal:
    """Return the refusal for a folder that another launch holds."""
    return Refusal(
        f"The sweep {folder} is held by process {holder.get('pid', '?')} on {holder.get('host', '?')}, which is "
        "running it. Wait for it, or follow it with `sweeper status`."
    )


def _beats_elsewhere(holder: dict[str, Any]) -> bool:
    """Return whether a holder is on another machine, and shows that it is alive by touching its file."""
    return bool(holder.get("beats")) and holder.get("host") != socket.gethostname()


def _beat(file: Path, released: threading.Event) -> None:
    """Touch the holder's file until the folder is released."""
    while not released.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.utime(file)


def _last_beat(folder: Path) -> float | None:
    """Return when the holder's file was last touched. It is opened, since NFS would answer `stat` from its cache."""
    try:
        with (folder / HOLDER).open("rb") as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return None


def _is_long_silent(folder: Path) -> bool:
    """Return whether, by this machine's clock, the holder has stopped touching its file."""
    return time.time() - (_last_beat(folder) or 0) > SILENT_SECONDS


def _keeps_beating(folder: Path) -> bool:
    """Wait to see whether the holder touches its file again. This does not rely on two machines' clocks agreeing."""
    first = _last_beat(folder)
    deadline = time.monotonic() + SILENT_SECONDS
    while (last := _last_beat(folder)) == first and first and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 10)
    return last not in (first, None)
