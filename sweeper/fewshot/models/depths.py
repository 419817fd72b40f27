"""An untrained cross-encoder's output at each depth, in the cache, so that one pass serves every `model.layers`."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from filelock import FileLock
from torch import Tensor

from sweeper import codec, storage

MOST_BYTES = 1e9
TRIM_EVERY = 200  # writes

_writes = itertools.count()


def at(depth: int, identity: list[Any], compute: Callable[[], list[Tensor]]) -> Tensor:
    """`compute` gives the output of each layer up to `depth`. It must not depend on how deep the pass goes."""
    key = storage.digest(identity)
    path = storage.cache_dir() / "depths" / f"{key}.pack"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{key[:2]}.lock")):
        with suppress(OSError, codec.Damaged, IndexError):
            found: Tensor = codec.unpack(path.read_bytes())[depth - 1]
            return found
        outputs = compute()
        with suppress(OSError):
            storage.write(path, codec.pack(outputs), durable=False)
            if next(_writes) % TRIM_EVERY == 0:
                _trim()
    return outputs[-1]


def _trim() -> None:
    files = [(path.stat(), path) for path in (storage.cache_dir() / "depths").glob("*.pack")]
    files.sort(key=lambda file: -file[0].st_mtime)
    for total, (_, path) in zip(itertools.accumulate(stat.st_size for stat, _ in files), files):
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
