"""What frozen layers make of each text: computed once, and kept in memory and in the cache."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sweeper import codec, storage
from sweeper.fewshot.data.corpus import Ints

BLOCK = 512
LEAST_ANNOUNCED = 4  # blocks
PROGRESS_SECONDS = 10.0

Encode = Callable[[list[str]], Any]


def remembered(path: Path, compute: Callable[[], Any], wait: bool = True) -> Any:
    """Another worker may be computing the same; without `wait`, that raises `Timeout`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock"), blocking=wait):
        try:
            return codec.unpack(path.read_bytes())
        except (OSError, codec.Damaged):
            value = compute()
            with suppress(OSError):  # a full cache costs time, not the trial
                storage.write(path, codec.pack(value), durable=False)
            return value


class Blocks:
    """Texts are encoded in fixed blocks, so that a result's last digits do not depend on which trial asked first."""

    def __init__(self, name: str, identity: list[Any], texts: list[str], apart: Ints | None = None) -> None:
        """`identity` is all that a result depends on besides its text. The texts `apart` get a block of their own."""
        self.name, self.identity, self.texts = name, identity, texts
        self.block_of = np.arange(len(texts)) // BLOCK
        if apart is not None:
            self.block_of[apart] = -1
        self.found: dict[int, np.ndarray] = {}
        self.filled: set[int] = set()

    def cached(self, texts: list[str], encode: Encode, wait: bool = True) -> Any:
        """`encode` returns an array for each text."""
        path = storage.cache_dir() / "encoded" / storage.digest([*self.identity, texts])
        return remembered(path, lambda: encode(texts), wait)

    def fill(self, texts: Ints, encode: Encode, notify: Callable[[str], None]) -> None:
        missing = sorted(set(np.unique(self.block_of[texts]).tolist()) - self.filled)
        if not missing:
            return
        total, done, shown = np.isin(self.block_of, missing).sum(), 0, -np.inf

        def announcing(some: list[str]) -> Any:
            nonlocal shown
            if len(missing) >= LEAST_ANNOUNCED and time.monotonic() - shown >= PROGRESS_SECONDS:
                notify(f"Encoding {total:,} texts with {self.name}, once: {done / total:.0%} done.")
                shown = time.monotonic()
            return encode(some)

        for wait in (False, True):  # first whatever no other worker has in hand
            for block in (block for block in missing if block not in self.filled):
                members = np.flatnonzero(self.block_of == block).tolist()
                with suppress(Timeout):
                    self.found |= zip(members, self.cached([self.texts[text] for text in members], announcing, wait))
                    self.filled.add(block)
                    done += len(members)

    def rows(self, texts: Ints, encode: Encode, notify: Callable[[str], None]) -> list[np.ndarray]:
        self.fill(texts, encode, notify)
        return [self.found[text] for text in texts.tolist()]
