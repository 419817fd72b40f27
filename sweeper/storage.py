"""Content hashes, atomic writes and the per-user cache."""

import functools
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from sweeper.errors import Refusal

DIGEST_LENGTH = 32


def digest(value: Any) -> str:
    """Return a hash of JSON-like data that does not depend on the order of keys."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(content: bytes) -> str:
    """Return a hash of bytes. It equals `content_digest` of a file that holds them."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def content_digest(path: Path) -> str:
    """Return a hash of what a file or folder holds, wherever it lies."""
    if path.is_dir():
        return digest({member.relative_to(path).as_posix(): content_digest(member) for member in members(path)})
    stat = path.stat()
    return _file_digest(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@functools.lru_cache(maxsize=4096)
def _file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    """Return a hash of a file. `stamp` only keeps the cache from answering for a file that has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def members(folder: Path) -> list[Path]:
    """Return the files that count as a folder's content: all but hidden ones and bytecode. Links are followed."""
    return sorted(_files_below(folder, ())) if folder.is_dir() else []


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield a folder's files. `above` are the real places of its parents, to which a link must not lead back."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    with suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            with suppress(OSError):  # A link may lead to itself.
                if entry.is_dir():
                    yield from _files_below(Path(entry.path), (*above, real))
                elif entry.is_file():
                    yield Path(entry.path)


def below(folder: Path, path: Path) -> Path:
    """Return an absolute path as it would be with `folder` as the root: `/a/b` becomes `folder/a/b`."""
    return folder / path.relative_to(path.anchor)


def expanded(path: str | Path) -> Path:
    """Return a path with `~` expanded. Unlike `Path.expanduser`, this does not raise for `~typo.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a file for writing, such that readers see the old content or the new, never a part.

    If `durable`, the content is on the disk before it replaces the old, and so survives a power cut.
    """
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
    """Write a whole file atomically, as `replacing` does. Text is written as UTF-8."""
    with replacing(path, durable) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def check_format(found: Any, supported: int, path: Path) -> None:
    """Refuse a file whose format is later than this release reads."""
    if isinstance(found, int) and found > supported:
        raise Refusal(f"{path} has format {found}, but this sweeper reads up to format {supported}. Upgrade sweeper.")


def cache_dir() -> Path:
    """Return the folder of downloads and prepared data. Anything in it can be deleted, and will be made again."""
    if chosen := os.environ.get("SWEEPER_CACHE"):
        return expanded(chosen).resolve()
    return platformdirs.user_cache_path("sweeper")


def is_address(place: object) -> bool:
    """Return whether a place is a URL, such as `s3://bucket/sweeps`, rather than a path."""
    return bool(re.match(r"[A-Za-z][\w+.:-]*://", str(place)))


def local_workspace(out: str | Path) -> Path:
    """Return a workspace's folder on this machine. For an address, that is its copy in the cache."""
    if is_address(out):
        return cache_dir() / "workspaces" / digest(str(out).rstrip("/"))[:12]
    return expanded(out)
