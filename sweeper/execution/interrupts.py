"""Ctrl-C and SIGTERM, taken at a moment when stopping is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    def __init__(self) -> None:
        self.asked = False
        self._immediate = False

    def _handle(self, *_: Any) -> None:
        again, self.asked = self.asked, True
        if self._immediate or again:
            raise KeyboardInterrupt

    def install(self) -> None:
        """Call again after `ray.init`, which sets a handler of its own."""
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                signal.signal(number, self._handle)

    def check(self) -> None:
        if self.asked:
            raise KeyboardInterrupt

    @contextmanager
    def immediately(self) -> Iterator[None]:
        """Around work that may be cut off anywhere."""
        self._immediate = True
        try:
            self.check()
            yield
        finally:
            self._immediate = False

    @contextmanager
    def installed(self) -> Iterator["Interrupts"]:
        before = {number: signal.getsignal(number) for number in _SIGNALS}
        self.install()
        try:
            yield self
        finally:
            if threading.current_thread() is threading.main_thread():
                for number, handler in before.items():
                    signal.signal(number, handler or signal.SIG_DFL)
