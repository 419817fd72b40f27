"""Running a program, with its output read line by line as it comes."""

import codecs
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

from sweeper.trial import Stop

POLL_SECONDS = 0.05
CHUNK_BYTES = 1 << 16
LONGEST_LINE = 1 << 20  # Of a longer line, only the end is read.
SECONDS_TO_BEGIN_SAVING = 0.05  # A program mostly reports an epoch first, and saves its checkpoint then.
SECONDS_FOR_LAST_OUTPUT = 1  # A child such as `tee` may still be passing on what the program printed.
MAX_SECONDS_TO_SAVE = 60
_LOG_FILE = re.compile(r"\.(log|txt|out|err|[ct]sv|jsonl|wandb|lock|db|sqlite3?)$|tfevents|^/(dev|proc)/|\(deleted\)$")


class Pausing(Protocol):
    """Whatever learns that a program's trial is paused."""

    stop: Stop | None


def run(
    words: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    on_line: Callable[[int, str], None],
    on_poll: Iterable[Callable[[], None]],
    pausing: Pausing,
) -> int:
    """Run a program, and return its exit status. However this ends, the program and its children have ended too.

    `on_line` is called with the number of a stream and each line that is printed there, and those of `on_poll` several
    times a second. A program whose trial is paused is ended as soon as it is not saving a file.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            with _Output(process, on_line) as output:
                _follow(process, output, on_poll, pausing)
                if not pausing.stop:
                    output.await_end(SECONDS_FOR_LAST_OUTPUT)
                _kill_with_children(process)
                output.read_rest()
            return process.wait()
        finally:
            _kill_with_children(process)


def _follow(
    process: "subprocess.Popen[bytes]", output: "_Output", on_poll: Iterable[Callable[[], None]], pausing: Pausing
) -> None:
    """Read a program's output until it ends, or is to be ended. A child of it may hold the pipes open for longer."""
    paused_at = None
    while process.poll() is None:
        if output.is_open:
            output.read(POLL_SECONDS)
        else:
            _wait(process, POLL_SECONDS)
        for call in on_poll:
            call()
        if pausing.stop:
            paused_at = paused_at or time.monotonic()
            waited = time.monotonic() - paused_at
            if waited > MAX_SECONDS_TO_SAVE or (waited > SECONDS_TO_BEGIN_SAVING and not _is_saving(process)):
                return


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Wait for a program to end, at most for so long."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


def _is_saving(process: "subprocess.Popen[bytes]") -> bool:
    """Return whether a program or one of its children has a file other than a log open for writing."""
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            for file in member.open_files():
                if getattr(file, "mode", "r") in ("w", "w+") and not _LOG_FILE.search(file.path):
                    return True
    return False


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """Kill a program's process group, and then those of its descendants that have left the group.

    The group goes first, because a shell script that outlived its running command would start the next one.
    """
    descendants = []
    if process.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()


class _Output(selectors.DefaultSelector):
    """A program's two pipes. What comes through them is echoed, and passed on line by line."""

    def __init__(self, process: "subprocess.Popen[bytes]", on_line: Callable[[int, str], None]) -> None:
        super().__init__()
        self._on_line = on_line
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]
        self._unfinished = ["", ""]
        for number, stream in enumerate((process.stdout, process.stderr)):
            assert stream is not None
            self.register(stream, selectors.EVENT_READ, number)

    @property
    def is_open(self) -> bool:
        """Return whether more may come."""
        return bool(self.get_map())

    def read(self, seconds: float) -> bool:
        """Wait for output, pass on its whole lines, and return whether there was any."""
        ready = self.select(seconds)
        for key, _ in ready:
            chunk = os.read(key.fd, CHUNK_BYTES)
            if not chunk:
                self.unregister(key.fileobj)
            text = self._decoders[key.data].decode(chunk)
            sys.stdout.write(text)
            first, *others = re.split(r"\r\n?|\n", text)
            *lines, self._unfinished[key.data] = [self._unfinished[key.data][-LONGEST_LINE:] + first, *others]
            for line in lines:
                self._on_line(key.data, line)
        return bool(ready)

    def await_end(self, seconds: float) -> None:
        """Read until the pipes are closed, at most for so long."""
        deadline = time.monotonic() + seconds
        while self.is_open and time.monotonic() < deadline:
            self.read(POLL_SECONDS)

    def read_rest(self) -> None:
        """Pass on what a program that has ended has left in the pipes."""
        while self.is_open and self.read(0):
            pass
        for number, line in enumerate(self._unfinished):
            self._on_line(number, line)
