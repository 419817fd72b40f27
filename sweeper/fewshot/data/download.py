"""Fetching public files once, checked against their sums."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import requests
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.storage import expanded

TIMEOUT = (5, 60)
CHUNK = 1 << 20


def data_folder() -> Path:
    chosen = os.environ.get("SWEEPER_DATA")
    return expanded(chosen).resolve() if chosen else storage.cache_dir() / "data"


def present(name: str) -> Path | None:
    """A file that is already there is used as it is; sums guard downloads."""
    folders = (data_folder(), storage.cache_dir() / "data")
    return next((p for folder in folders for p in (folder / name, folder / f"{name}.gz") if p.is_file()), None)


def fetch(name: str, source: Mapping[str, Any], alternative: str = "") -> Path:
    """`source` has a `url`, a `sha256`, `md5` or `git_blob` sum, and for a zip archive the `member` to take."""
    if found := present(name):
        return found
    target = storage.cache_dir() / "data" / name
    try:
        if "member" in source:
            with zipfile.ZipFile(io.BufferedReader(_RemoteFile(source["url"]), 8 * CHUNK)) as archive:
                member = archive.open(source["member"])
                size = archive.getinfo(source["member"]).file_size
                _save(iter(lambda: member.read(CHUNK), b""), size, target, source)
        else:
            with requests.get(
                source["url"], stream=True, timeout=TIMEOUT, headers={"Accept-Encoding": "identity"}
            ) as reply:
                reply.raise_for_status()
                _save(reply.iter_content(CHUNK), int(reply.headers.get("Content-Length", 0)), target, source)
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        cause = "no connection" if isinstance(error, requests.ConnectionError) else str(error).partition(" for url")[0]
        what = f"{source['member']} from {source['url']}" if "member" in source else source["url"]
        raise Refusal(
            f"Could not download {name} ({cause}).\nGet {what} and put it at {data_folder() / name}, or set "
            f"SWEEPER_DATA to a folder that holds {name}. {alternative}".strip()
        ) from None
    return target


def _save(chunks: Iterable[bytes], size: int, target: Path, source: Mapping[str, Any]) -> None:
    kind = next(kind for kind in ("sha256", "md5", "git_blob") if kind in source)
    total = hashlib.sha1(b"blob %d\0" % size) if kind == "git_blob" else hashlib.new(kind)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with storage.replacing(target) as file, Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task(target.name, total=size or None)
        for chunk in chunks:
            file.write(chunk)
            total.update(chunk)
            progress.advance(bar, len(chunk))
        if total.hexdigest() != source[kind]:
            raise OSError("its checksum is not the expected one")


class _RemoteFile(io.RawIOBase):
    """A file read by HTTP ranges, so that one member of a large archive can be taken alone."""

    def __init__(self, url: str) -> None:
        reply = requests.head(url, allow_redirects=True, timeout=TIMEOUT)
        reply.raise_for_status()
        self.url, self.size, self.position = reply.url, int(reply.headers["Content-Length"]), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        if end <= self.position:
            return 0
        headers = {"Range": f"bytes={self.position}-{end - 1}"}
        with requests.get(self.url, headers=headers, timeout=TIMEOUT, stream=True) as reply:
            if reply.status_code != 206:
                raise OSError(f"the server answered a ranged read with {reply.status_code}")
            content = reply.content
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)
