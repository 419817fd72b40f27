"""What the user's code prints: it stays off standard output, which carries `--json`, and goes into trials' logs."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any

LOG_BYTES = 50_000


class _Forwarder(io.RawIOBase):
    """A binary stream that writes to a text stream, and that the user's code can wrap or close without harm to it."""

    name = "<stderr>"

    def __init__(self, target: IO[str]) -> None:
        self._target = target

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._target.closed:
            self._target.write(bytes(data).decode(errors="replace"))
            self._target.flush()
        return len(data)

    def fileno(self) -> int:
        return self._target.fileno()

    def isatty(self) -> bool:
        return not self._target.closed and self._target.isatty()

    def close(self) -> None:
        """Stay open, since a logging handler that was set up during an import goes on using this stream."""


@contextmanager
def sent_to_stderr() -> Iterator[None]:
    """Send all that is printed to standard error."""
    stream = io.TextIOWrapper(_Forwarder(sys.stderr), "utf-8", "backslashreplace", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        yield


def as_log(content: bytes) -> str:
    """Return the end of what was printed as text, with only the last state of each progress bar."""
    lines = content[-LOG_BYTES:].decode(errors="replace").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
