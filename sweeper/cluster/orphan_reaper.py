"""Kill what is left of a local Ray once its driver is gone, even after SIGKILL.

The driver runs this file as a script and holds its standard input, which closes when the driver ends. Ray's daemons
are recognised by the launch's own scratch folder in their command lines. Their agents rename themselves and outlive
them, so those are noted as descendants while the driver is still alive.
"""

import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

STARTUP_SECONDS = 15.0
POLL_SECONDS_AT_STARTUP = 0.25
POLL_SECONDS = 5.0


@contextmanager
def watching(scratch: Path) -> Iterator[None]:
    """Run the reaper beside this process. On leaving, wait until it has cleaned up."""
    reaper = subprocess.Popen(
        [sys.executable, "-P", __file__, str(scratch)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not reach it
    )
    try:
        yield
    finally:
        reaper.communicate()


def reap(scratch: str) -> None:
    """Wait for the driver to end, then kill the processes of its Ray and remove its scratch folder."""
    noted = _note_processes_until_driver_ends(scratch)
    for process in _with_descendants(noted) | _ray_processes(psutil.process_iter(), scratch):
        with suppress(psutil.Error):
            process.kill()  # psutil checks that the id has not gone to another process
    shutil.rmtree(scratch, ignore_errors=True)


def _note_processes_until_driver_ends(scratch: str) -> set[psutil.Process]:
    """Return the processes of Ray that were seen below the driver, once the driver has ended."""
    driver = psutil.Process().parent()
    began = time.monotonic()
    noted: set[psutil.Process] = set()
    while driver is not None:
        starting = time.monotonic() - began < STARTUP_SECONDS
        if _input_closes_within(POLL_SECONDS_AT_STARTUP if starting else POLL_SECONDS):
            break
        with suppress(psutil.Error):
            noted = {process for process in noted if process.is_running()}
            noted |= _ray_processes(driver.children(), scratch)
    return noted


def _input_closes_within(seconds: float) -> bool:
    """Wait for standard input to close, and tell whether it did. The driver writes nothing to it."""
    readable, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(readable)


def _ray_processes(candidates: Iterable[psutil.Process], scratch: str) -> set[psutil.Process]:
    """Return the candidates whose command line names a path in `scratch`, and their descendants."""
    daemons = []
    for process in candidates:
        with suppress(psutil.Error):
            if any(f"{scratch}/" in word for word in process.cmdline()):
                daemons.append(process)
    return _with_descendants(daemons)


def _with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Return the processes together with all their living descendants."""
    found = set()
    for process in processes:
        found.add(process)
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return found


if __name__ == "__main__":
    reap(sys.argv[1])
