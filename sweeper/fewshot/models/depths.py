"""A frozen cross-encoder's output at each depth is cached on disk, so that one pass serves every `model.layers`.

An entry also keeps all tokens' states after its deepest layer so far. A deeper cell goes on from there, so no layer is
computed twice, in whatever order the cells run.
"""

import itertools
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from sweeper import codec, locks, storage
from sweeper.fewshot.models.packed import PackedEncoder

MOST_BYTES = 2e9
WRITES_BETWEEN_TRIMS = 200

_writes = itertools.count()


@dataclass
class _Entry:
    """An entry holds what is known so far of one batch of texts."""

    outputs: list[Tensor] = field(default_factory=list)
    """Each layer's output for the tokens that are read is `[B, width]`."""
    states: Tensor | None = None
    """These are all tokens' states after the last of those layers, while there are layers left."""


def output_at(depth: int, encoder: PackedEncoder, pretrained_layers: int, identity: list[Any]) -> Tensor:
    """Return the output of the first `depth` layers, on the CPU. `identity` holds all else that it depends on."""
    key = storage.digest(identity)
    path = _folder() / f"{key}.pack"
    path.parent.mkdir(parents=True, exist_ok=True)
    with locks.lock_at(path.with_name(f"{key[:2]}.lock")):
        entry = _read(path)
        if len(entry.outputs) < depth:
            _deepen(entry, depth, encoder, pretrained_layers)
            _write(path, entry)
    return entry.outputs[depth - 1].clone()  # a view would keep the whole entry in memory


def _deepen(entry: _Entry, depth: int, encoder: PackedEncoder, pretrained_layers: int) -> None:
    """Run the layers that an entry lacks. A layer's digits must not depend on where the network is cut."""
    read = encoder.batch.read
    states = encoder.embed() if entry.states is None else entry.states.to(read.device)
    for index in range(len(entry.outputs), depth):
        if index == pretrained_layers - 1:
            entry.outputs.append(encoder.last_layer(states, index).cpu())
            entry.states = None
        else:
            states = encoder.layer(states, index)
            entry.outputs.append(states.index_select(0, read).cpu())
            entry.states = states


def _folder() -> Path:
    """Return the cache's folder."""
    return storage.cache_dir() / "depths"


def _read(path: Path) -> _Entry:
    """Return a stored entry, or an empty one where it is missing or damaged."""
    try:
        return _Entry(**codec.unpack(path.read_bytes()))
    except (OSError, codec.Damaged):
        return _Entry()


def _write(path: Path, entry: _Entry) -> None:
    """Store an entry if the disk takes it. A full disk only costs time."""
    with suppress(OSError):
        storage.write(path, codec.pack(asdict(entry)), durable=False)
        if next(_writes) % WRITES_BETWEEN_TRIMS == 0:
            trim()


def trim() -> None:
    """Delete the oldest entries until the cache is within its bound."""
    files = [(path.stat(), path) for path in _folder().glob("*.pack")]
    total = 0
    for stat, path in sorted(files, key=lambda file: file[0].st_mtime, reverse=True):
        total += stat.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
