"""File locks that a dead holder cannot keep for ever, also on file systems that have no locks of their own."""

import errno
import fcntl
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 30.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

_has_locks: dict[int, bool] = {}
"""This says, by device, whether a file system supports `flock`."""


def lock_at(path: Path, timeout: float = -1, blocking: bool = True) -> BaseFileLock:
    """Return a lock for a path. It waits as `FileLock` does, and raises `filelock.Timeout`.

    The system lifts an ordinary lock when its holder dies. Lustre and NFS may be mounted without those, and there the
    lock is a lease, which its holder keeps renewing and which another may take once that has stopped.
    """
    if _supports_locks(path.parent):
        return FileLock(path, timeout=timeout, blocking=blocking)
    lease = path.with_name(f"{path.name}.lease")
    return SoftFileLease(lease, lease_duration=LEASE_SECONDS, timeout=timeout, blocking=blocking)


def _supports_locks(folder: Path) -> bool:
    """Return whether `flock` works in a folder, or else where the folder will be made."""
    try:
        existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
        device = existing.stat().st_dev
        if device not in _has_locks:
            with tempfile.TemporaryFile(dir=existing, prefix=".") as file:
                _has_locks[device] = _can_lock(file.fileno())
    except OSError:  # nothing can be written there, which taking the lock will say
        return True
    return _has_locks[device]


def _can_lock(descriptor: int) -> bool:
    """Return whether an open file can be locked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True
