"""Content hashes, atomic writes and the per-user cache."""

import functools
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sweeper.errors import Refusal


def digest(value: Any) -> str:
    """A hash of JSON-like data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def bytes_digest(content: bytes) -> str:
    """What `content_digest` gives for a file that holds it."""
    return hashlib.sha256(content).hexdigest()[:32]


def below(folder: Path, path: Path) -> Path:
    """Another machine's absolute path, inside a folder of this one."""
    return folder / path.relative_to(path.anchor)


def expanded(path: str | Path) -> Path:
    """`Path.expanduser` raises on `~typo.csv`; this leaves it for a "no such file" to explain."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def members(folder: Path) -> list[Path]:
    """The files that count as a folder's content: all but hidden ones and bytecode."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(p.startswith(".") or p == "__pycache__" for p in path.relative_to(folder).parts)
    )


def content_digest(path: Path) -> str:
    """A hash of what a file or folder holds, wherever it lies."""
    if path.is_dir():
        return digest({member.relative_to(path).as_posix(): content_digest(member) for member in members(path)})
    stat = path.stat()
    return _file_digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _file_digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file so that readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def check_format(found: Any, supported: int, path: Path) -> None:
    """Refuse, by name, what a later release wrote."""
    if isinstance(found, int) and found > supported:
        raise Refusal(f"{path} has format {found}, but this sweeper reads up to format {supported}. Upgrade sweeper.")


def cache_dir() -> Path:
    """Where downloads and prepared data are kept. Anything in it can be deleted and will be made again."""
    if chosen := os.environ.get("SWEEPER_CACHE"):
        return expanded(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sweeper"


def is_address(place: object) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.:-]*://", str(place)))


def local_workspace(out: str | Path) -> Path:
    """The folder itself, or for an address the one that stands in for it on this machine."""
    return cache_dir() / "workspaces" / digest(str(out).rstrip("/"))[:12] if is_address(out) else expanded(out)
