"""Files between the driver and workers that do not share its storage. Only one chunk of a file is ever in memory."""

import shutil
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper import codec, storage
from sweeper.execution import spool
from sweeper.store.ledger import remove

CHUNK_BYTES = 4 << 20
SERVER_THREADS = 4


class FileServer:
    """An actor on the driver's node that hands out files, and takes files into the driver's spool."""

    def __init__(self, drivers_spool: Path) -> None:
        self._spool = drivers_spool

    def list_files(self, path: Path) -> list[Path]:
        """Return the files in a folder, or the file itself, or nothing if the path does not exist."""
        return _files_at(path)

    def stamp(self, path: Path) -> str:
        """Return the stamp of a file or folder, as the driver sees it."""
        return _stamp(path)

    def read(self, path: Path, offset: int) -> bytes:
        """Return the chunk of a file that starts at an offset. A file that has been deleted ends there."""
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except FileNotFoundError:
            return b""

    def create(self) -> Path:
        """Create an empty file in the spool, and return its path."""
        path = spool.new_path(self._spool)
        path.touch()
        return path

    def write(self, name: str, offset: int, chunk: bytes) -> None:
        """Write a chunk of a file in the spool. If that fails, as on a full disk, delete the file."""
        path = self._spool / name
        try:
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(chunk)
        except OSError:
            path.unlink(missing_ok=True)
            raise

    def pack_folder(self, folder: Path) -> Path | None:
        """Pack a trial's folder into a file in the spool, and return that. Return None if there is no such folder."""
        return _pack(folder, spool.new_path(self._spool)) if folder.is_dir() else None

    def unpack_folder(self, name: str, folder: Path) -> None:
        """Replace a trial's folder with the one that a file in the spool holds."""
        _unpack(self._spool / name, folder)

    def remove(self, path: Path) -> None:
        """Delete a packed folder that a worker has fetched, or a folder that its trial has removed."""
        remove(path)


def start_file_server(drivers_spool: Path) -> Any:
    """Start a file server on this node, and return its handle."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(FileServer)
    options = {"num_cpus": 0, "scheduling_strategy": here, "max_restarts": -1, "max_task_retries": 3}
    return actor.options(**options, max_concurrency=SERVER_THREADS).remote(drivers_spool)


def is_shared(server: Any, path: Path) -> bool:
    """Return whether this node finds at a path the very files that the driver finds there."""
    return path.exists() and _stamp(path) == _get(server.stamp.remote(path))


def download(server: Any, path: Path, folder: Path) -> Path:
    """Copy a file or folder of the driver's to its place below a local folder, and return that place."""
    for member in _get(server.list_files.remote(path)):
        with storage.replacing(storage.below(folder, member), durable=False) as file:
            while chunk := _get(server.read.remote(member, file.tell())):
                file.write(chunk)
    return storage.below(folder, path)


def upload(server: Any, path: Path) -> Path:
    """Move a local file into the driver's spool, and return its path there."""
    with path.open("rb") as file:
        path.unlink()
        uploaded: Path = _get(server.create.remote())
        while chunk := file.read(CHUNK_BYTES):
            _get(server.write.remote(uploaded.name, file.tell() - len(chunk), chunk))
    return uploaded


def download_folder(server: Any, folder: Path, copy: Path) -> None:
    """Make `copy` equal to a trial's folder at the driver's, with its links, modes and times."""
    remove(copy)
    if packed := _get(server.pack_folder.remote(folder)):
        _unpack(download(server, packed, copy.parent), copy)
        _get(server.remove.remote(packed))


def upload_folder(server: Any, copy: Path, folder: Path) -> None:
    """Replace a trial's folder at the driver's with a local copy, and delete that."""
    if not copy.is_dir():
        _get(server.remove.remote(folder))
        return
    packed = upload(server, _pack(copy, spool.new_path(copy.parent)))
    _get(server.unpack_folder.remote(packed.name, folder))
    remove(copy)


def _pack(folder: Path, packed: Path) -> Path:
    """Pack a folder into a file, and return the file."""
    with storage.replacing(packed, durable=False) as file:
        codec.write(folder, file)
    return packed


def _unpack(packed: Path, folder: Path) -> None:
    """Replace a folder with the one that a file holds, and delete the file."""
    staging = packed.with_suffix(".unpacked")
    with packed.open("rb") as file:
        packed.unlink()
        unpacked = codec.read(file, staging)
    remove(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(unpacked, folder)
    remove(staging)


def _get(reference: Any) -> Any:
    """Return the result of a call to the server, or raise what the call raised there."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


def _files_at(path: Path) -> list[Path]:
    """Return the files in a folder, or the file itself, or nothing if the path does not exist."""
    if path.is_dir():
        return storage.members(path)
    return [path] if path.exists() else []


def _stamp(path: Path) -> str:
    """Return a hash of the names, sizes and times of the files at a path."""
    stats = {str(file): file.stat() for file in _files_at(path)}
    return storage.digest({name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()})
