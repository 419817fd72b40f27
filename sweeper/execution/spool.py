"""The way of a trial's large files: its checkpoints, its weights and its large attachments.

They never pass through a message. A trial writes each to a file in a spool folder, and sends the path. The driver's
spool lies in the workspace, so the driver takes a file by renaming it. A worker that cannot see that folder has a spool
of its own, and uploads from there piece by piece.
"""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STORED_KINDS = ("checkpoint", "weights")
"""A trial that sends a message of these kinds waits until the driver has the file."""


@contextmanager
def drivers_spool(sweep_folder: Path) -> Iterator[Path]:
    """Yield a new spool in a sweep's folder, after removing what a killed launch left there.

    Its name is unique, so a worker that finds the folder knows that it shares the driver's storage.
    """
    parent = sweep_folder / ".spool"
    shutil.rmtree(parent, ignore_errors=True)
    spool = new_path(parent)
    spool.mkdir(parents=True)
    try:
        yield spool
    finally:
        shutil.rmtree(parent, ignore_errors=True)


def temporary_spool() -> Path:
    """Return a place for a spool in this machine's temporary folder. The first file that is written creates it."""
    return Path(tempfile.gettempdir()) / f"sweeper-files-{uuid.uuid4().hex}"


def new_path(spool: Path) -> Path:
    """Return a path in a spool that no other process uses."""
    return spool / uuid.uuid4().hex


def cannot_keep(error: OSError) -> str:
    """Return the warning for a checkpoint or weights that could not be written."""
    return f"Weights and checkpoints cannot be kept ({error.strerror}); trials go on without."
