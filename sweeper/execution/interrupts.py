"""Ctrl-C and SIGTERM, taken at a moment when stopping is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _can_handle_signals() -> bool:
    """Return whether this is the main thread, the only one that Python lets set a signal handler."""
    return threading.current_thread() is threading.main_thread()


class Interrupts:
    """Notes the first signal, for `check` to raise later. A second signal raises `KeyboardInterrupt` at once."""

    def __init__(self) -> None:
        self.asked = False
        """This is true once a signal has arrived."""
        self._immediate = False

    def _handle(self, *_: Any) -> None:
        """Note a signal, and raise if it should not wait."""
        is_repeated = self.asked
        self.asked = True
        if self._immediate or is_repeated:
            raise KeyboardInterrupt

    def install(self) -> None:
        """Set the signal handlers. Call this again after `ray.init`, which sets one of its own."""
        if _can_handle_signals():
            for number in _SIGNALS:
                signal.signal(number, self._handle)

    def check(self) -> None:
        """Raise `KeyboardInterrupt` if a signal has arrived."""
        if self.asked:
            raise KeyboardInterrupt

    @contextmanager
    def immediately(self) -> Iterator[None]:
        """Let the first signal raise at once, around work that may be cut off anywhere."""
        self._immediate = True
        try:
            self.check()
            yield
        finally:
            self._immediate = False

    @contextmanager
    def installed(self) -> Iterator["Interrupts"]:
        """Set the signal handlers, and put the earlier ones back afterwards."""
        earlier = {number: signal.getsignal(number) for number in _SIGNALS}
        self.install()
        try:
            yield self
        finally:
            if _can_handle_signals():
                for number, handler in earlier.items():
                    signal.signal(number, handler or signal.SIG_DFL)
