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
CHUNK_BYTES = 1 << 16
LONGEST_LINE = 1 << 20


def run(
    words: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    on_line: Callable[[str], None],
    on_poll: Callable[[], None],
) -> int:
    """Run a program, and return its exit status. However this ends, the program and its children have ended too.

    `on_line` is called with each line that it prints, and `on_poll` several times a second.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            _follow(process, on_line, on_poll)
            return process.wait()
        finally:
            _kill_with_children(process)


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """Kill a program's process group, and those of its descendants that have left the group."""
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _follow(process: "subprocess.Popen[bytes]", on_line: Callable[[str], None], on_poll: Callable[[], None]) -> None:
    """Echo a program's output and pass on its lines, until it ends."""
    unfinished = {stream.fileno(): b"" for stream in (process.stdout, process.stderr) if stream}
    with selectors.DefaultSelector() as selector:
        for descriptor in unfinished:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            ended = process.poll() is not None  # a child of it may hold the pipes open
            ready = selector.select(0 if ended else POLL_SECONDS)
            for key, _ in ready:
                chunk = os.read(key.fd, CHUNK_BYTES)
                if not chunk:
                    selector.unregister(key.fd)
                sys.stdout.write(chunk.decode(errors="replace"))
                *lines, unfinished[key.fd] = re.split(rb"[\r\n]", unfinished[key.fd][-LONGEST_LINE:] + chunk)
                for line in lines:
                    on_line(line.decode(errors="replace"))
            on_poll()
            if ended and not ready:
                break
    for line in unfinished.values():
        on_line(line.decode(errors="replace"))
