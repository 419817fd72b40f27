"""Ends what is left of a private Ray once its driver is gone, even after SIGKILL. Run as a script, by path.

Usage: janitor.py FOLDER. It waits for standard input to close. Ray's daemons are told by that folder, made for this
launch alone, in their command lines; their agents, which rename themselves and outlive them, by descent.
"""

import select
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil


def _of_ray(candidates: Iterable[psutil.Process], folder: str) -> set[psutil.Process]:
    found = set()
    for process in candidates:
        with suppress(psutil.Error):
            if any(f"{folder}/" in part for part in process.cmdline()):
                found |= {process, *process.children(recursive=True)}
    return found


def watch(folder: str) -> None:
    driver, began = psutil.Process().parent(), time.monotonic()
    known: set[psutil.Process] = set()
    while driver and not select.select([sys.stdin], [], [], 0.25 if time.monotonic() - began < 15 else 5)[0]:
        with suppress(psutil.Error):
            known = {process for process in known if process.is_running()} | _of_ray(driver.children(), folder)
    for process in list(known):  # a keeper of trials that is killed here can no longer end its own
        with suppress(psutil.Error):
            known.update(process.children(recursive=True))
    for process in known | _of_ray(psutil.process_iter(), folder):
        with suppress(psutil.Error):
            process.kill()  # psutil checks that the id has not gone to another process
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1])
