"""Downloading public files once, checked against their checksums."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.errors import Refusal

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def data_folder() -> Path:
    """Return the folder in which users put the files that they fetched themselves."""
    chosen = os.environ.get("SWEEPER_DATA")
    return storage.expanded(chosen).resolve() if chosen else _download_folder()


def _download_folder() -> Path:
    """Return the folder that downloads go to."""
    return storage.cache_dir() / "data"


def _find(name: str) -> Path | None:
    """Return the file if it is on this machine, gzipped or not. It is used as it is: checksums only guard downloads."""
    for folder in (data_folder(), _download_folder()):
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return path
    return None


def fetch(name: str, source: Mapping[str, Any], alternative: str = "") -> Path:
    """Return the path of a public file, and download it first if it is missing.

    `source` has a `url`, a checksum as `sha256`, `md5` or `git_blob`, and for a zip archive the `member` to take.
    `alternative` is a sentence that tells the user how to do without the file.
    """
    if found := _find(name):
        return found
    # Imported late, so that machines that only train need neither.
    import aiohttp
    import pooch

    def download(url: str, partial: str, _registry: object) -> None:
        if "member" in source:
            _extract_member(url, source["member"], Path(partial))
        else:
            pooch.HTTPDownloader(progressbar=True, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)(
                url, partial, None
            )
        if "git_blob" in source:
            _check_git_blob(Path(partial), source["git_blob"])

    target = _download_folder() / name
    try:
        pooch.retrieve(source["url"], _known_hash(source), target.name, target.parent, downloader=download)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile, aiohttp.ClientError) as error:
        wanted = f"{source['member']} from {source['url']}" if "member" in source else source["url"]
        raise Refusal(
            f"Could not download {name} ({_cause(error)}).\nGet {wanted} and put it at {data_folder() / name}, or set "
            f"SWEEPER_DATA to a folder that holds {name}. {alternative}".strip()
        ) from None
    return target


def _known_hash(source: Mapping[str, Any]) -> str | None:
    """Return the source's checksum as pooch takes it, or None for a Git object id, which pooch does not know."""
    if "git_blob" in source:
        return None
    algorithm = "md5" if "md5" in source else "sha256"
    return f"{algorithm}:{source[algorithm]}"


def _check_git_blob(path: Path, expected: str) -> None:
    """Raise unless `git hash-object` would give the file the expected id."""
    content = path.read_bytes()
    if hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() != expected:
        raise ValueError("The file does not match the known hash.")


def _extract_member(url: str, member: str, target: Path) -> None:
    """Copy one member out of a remote zip archive. HTTP range requests spare downloading the others."""
    import fsspec

    remote = fsspec.open(url, block_size=8 * _CHUNK_BYTES, client_kwargs={"trust_env": True})
    with remote as file, zipfile.ZipFile(file) as archive, target.open("wb") as output:
        shutil.copyfileobj(archive.open(member), output, _CHUNK_BYTES)


def _cause(error: Exception) -> str:
    """Return why a download failed, in a few words."""
    import requests

    if isinstance(error, requests.ConnectionError):
        return "no connection"
    if isinstance(error, FileNotFoundError):  # fsspec raises this for a missing file and a missing network alike
        return "no connection, or no such file"
    if "does not match the known hash" in str(error):
        return "its checksum is not the expected one"
    return str(error).partition(" for url")[0]
