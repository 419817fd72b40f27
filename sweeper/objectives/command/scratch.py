"""The temporary folders of commands. Each is locked by the process that uses it, so that any other can clear it away.

They lie outside the workspace, because a project's files may hold credentials.
"""

import fcntl
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

_LOCK = ".lock"


def private_root() -> Path:
    """Return this user's own folder in the temporary one, which may not exist yet."""
    root = Path(tempfile.gettempdir()).resolve() / f"sweeper-{os.getuid()}"
    with suppress(FileNotFoundError):
        status = root.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:  # Someone else has taken the name.
            return Path(tempfile.mkdtemp(prefix="sweeper-")).resolve()
    return root


def named(root: Path, name: str = "") -> Path:
    """Return a folder's place in `root`. Its name says whose it is, since a lock may not show on other machines."""
    return root / f"{_host()}{name or uuid.uuid4().hex[:8]}"


def create(folder: Path) -> IO[bytes]:
    """Make a folder, and return its lock, which holds until it is closed or this process ends."""
    while True:
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):  # Another launch has just removed the empty parent.
            folder.mkdir()
            break
    lock = (folder / f"{_LOCK}.new").open("wb")
    with suppress(OSError):  # Some file systems have no locks. Nothing is cleared away on those.
        fcntl.flock(lock, fcntl.LOCK_EX)
    Path(lock.name).rename(folder / _LOCK)
    return lock


def abandoned(root: Path) -> Iterator[Path]:
    """Yield the folders in `root` whose processes have ended, each locked until the next is asked for."""
    for lock_file in root.glob(f"{_host()}*/{_LOCK}"):
        try:
            lock = lock_file.open("r+b")
        except OSError:
            continue
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            yield lock_file.parent


def _host() -> str:
    """Return the start of the names of this machine's folders."""
    return f"{socket.gethostname().partition('.')[0][:20]}."
