"""Ends what is left of a private Ray once its driver is gone, even after SIGKILL. Run as a script, by path.

Usage: janitor.py FOLDER. It waits for standard input to close. Ray's processes are told by that folder, made for
this launch alone, in their command lines.
"""

import shutil
import signal
import sys
import time
from contextlib import suppress

import psutil


def clean(folder: str) -> None:
    for _ in range(50):
        left = [
            process
            for process in psutil.process_iter(["cmdline"])
            if any(f"{folder}/" in part for part in process.info["cmdline"] or ())
        ]
        if not left:
            break
        for process in left:
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdin.read()
    clean(sys.argv[1])
