"""The actor through which workers reach the driver. It lives on the driver's node, and imports little."""

import time
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.records import Slot

CHUNK = 32 << 20

Message = tuple[Slot, str, Any]


class Mailbox:
    """It holds messages until the driver collects them, and hands out files."""

    def __init__(self) -> None:
        self.messages: list[Message] = []

    def post(self, messages: list[Message]) -> float:
        """Returns when they arrived."""
        self.messages += messages
        return time.monotonic()

    def collect(self) -> tuple[list[Message], float]:
        """With the time up to which all have now been collected."""
        messages, self.messages = self.messages, []
        return messages, time.monotonic()

    def listing(self, path: Path) -> list[Path]:
        return storage.members(path) if path.is_dir() else [path] * path.exists()

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)
