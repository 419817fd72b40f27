"""What frozen layers make of each text: computed once, and kept in memory and in the cache folder."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout

from sweeper import codec, locks, storage
from sweeper.fewshot.data.corpus import Ints

BLOCK = 512
"""This many texts are encoded and stored together."""
LEAST_ANNOUNCED = 4
"""The user is told of the progress if at least this many blocks are to be encoded."""
PROGRESS_SECONDS = 10.0

Encode = Callable[[list[str]], Any]
"""A function that returns an array for each text."""


def cached_on_disk(path: Path, compute: Callable[[], Any], wait: bool = True) -> Any:
    """Return the value stored at `path`, or compute and store it.

    If another worker is computing it, this waits for the result, or raises `filelock.Timeout` when `wait` is false.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with locks.lock_at(path.with_suffix(".lock"), blocking=wait):
        with suppress(OSError, codec.Damaged):
            return codec.unpack(path.read_bytes())
        value = compute()
        with suppress(OSError):  # a full cache costs time, not the trial
            storage.write(path, codec.pack(value), durable=False)
        return value


class Blocks:
    """The encodings of a list of texts, computed when they are first needed.

    Texts are encoded in fixed blocks, so that a result's last digits do not depend on which trial asked first.
    """

    def __init__(self, name: str, identity: list[Any], texts: list[str], own_block: Ints | None = None) -> None:
        """`identity` is all that an encoding depends on besides its text. The texts `own_block` form one block."""
        self.name = name
        self.identity = identity
        self.texts = texts
        self.block_of = np.arange(len(texts)) // BLOCK
        if own_block is not None:
            self.block_of[own_block] = -1
        self.encodings: dict[int, np.ndarray] = {}
        self.loaded_blocks: set[int] = set()

    def rows(self, texts: Ints, encode: Encode, notify: Callable[[str], None]) -> list[np.ndarray]:
        """Return the encoding of each of the texts."""
        self.fill(texts, encode, notify)
        return [self.encodings[text] for text in texts.tolist()]

    def cached(self, texts: list[str], encode: Encode, wait: bool = True) -> Any:
        """Return `encode(texts)`, from the cache folder if it is there."""
        path = storage.cache_dir() / "encoded" / storage.digest([*self.identity, texts])
        return cached_on_disk(path, lambda: encode(texts), wait)

    def fill(self, texts: Ints, encode: Encode, notify: Callable[[str], None]) -> None:
        """Load or encode every block that holds one of the texts, and tell `notify` how a long encoding is going."""
        missing = sorted(set(np.unique(self.block_of[texts]).tolist()) - self.loaded_blocks)
        if not missing:
            return
        total = int(np.isin(self.block_of, missing).sum())
        known_before = len(self.encodings)
        last_notified = -math.inf

        def encode_and_notify(block_texts: list[str]) -> Any:
            nonlocal last_notified
            if len(missing) >= LEAST_ANNOUNCED and time.monotonic() - last_notified >= PROGRESS_SECONDS:
                done = len(self.encodings) - known_before
                notify(f"Encoding {total:,} texts with {self.name}, once: {done / total:.0%} done.")
                last_notified = time.monotonic()
            return encode(block_texts)

        # Workers share the work: each first takes the blocks that no other is encoding.
        in_other_hands = []
        for block in missing:
            try:
                self._load(block, encode_and_notify, wait=False)
            except Timeout:
                in_other_hands.append(block)
        for block in in_other_hands:
            self._load(block, encode_and_notify, wait=True)

    def _load(self, block: int, encode: Encode, wait: bool) -> None:
        """Bring one block's encodings into memory."""
        members = np.flatnonzero(self.block_of == block).tolist()
        self.encodings.update(zip(members, self.cached([self.texts[text] for text in members], encode, wait)))
        self.loaded_blocks.add(block)
