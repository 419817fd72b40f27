"""Running a program, with its output read line by line as it comes."""

import os
import re
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

POLL_SECONDS = 0.05
LONGEST_LINE = 1 << 20


def run(
    words: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    read: Callable[[str], None],
    idle: Callable[[], None],
) -> int:
    """Returns its exit status. However this ends, the program and its children have ended too."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            _follow(process, read, idle)
            return process.wait()
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _follow(process: "subprocess.Popen[bytes]", read: Callable[[str], None], idle: Callable[[], None]) -> None:
    rests = {stream.fileno(): b"" for stream in (process.stdout, process.stderr) if stream}
    with selectors.DefaultSelector() as selector:
        for descriptor in rests:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            ended = process.poll() is not None  # a child of it may hold the pipes open
            ready = selector.select(0 if ended else POLL_SECONDS)
            for key, _ in ready:
                if not (chunk := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fd)
                sys.stdout.write(chunk.decode(errors="replace"))
                *lines, rests[key.fd] = re.split(rb"[\r\n]", rests[key.fd][-LONGEST_LINE:] + chunk)
                for line in lines:
                    read(line.decode(errors="replace"))
            idle()
            if ended and not ready:
                break
    for rest in rests.values():
        read(rest.decode(errors="replace"))
