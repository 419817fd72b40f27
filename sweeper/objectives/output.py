"""What the user's code prints in the launching process: it goes to standard error, and into the trial's log."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any

LOG_BYTES = 50_000


class _Tee(io.RawIOBase):
    """One for the whole process, since logging handlers hold on to the first stream that they meet."""

    name = "<stderr>"

    def __init__(self) -> None:
        self.target: IO[str] = sys.stderr
        self.log = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.log += data
        if len(self.log) > 2 * LOG_BYTES:
            del self.log[:-LOG_BYTES]
        if not self.target.closed:
            self.target.write(bytes(data).decode(errors="replace"))
            self.target.flush()
        return len(data)

    def fileno(self) -> int:
        return self.target.fileno()

    def isatty(self) -> bool:
        return not self.target.closed and self.target.isatty()

    def close(self) -> None:
        """A wrapper that the user's code puts around it would close it for all later trials."""


_tee = _Tee()
_depth = 0


@contextmanager
def captured() -> Iterator[bytearray]:
    global _depth
    if not _depth:
        _tee.target = sys.stderr
    _tee.log, _depth = bytearray(), _depth + 1
    stream = io.TextIOWrapper(_tee, "utf-8", "backslashreplace", write_through=True)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield _tee.log
    finally:
        _depth -= 1


def as_log(content: bytes | bytearray) -> str:
    """The end of it, with only the last state of each progress bar."""
    lines = content[-LOG_BYTES:].decode(errors="replace").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
