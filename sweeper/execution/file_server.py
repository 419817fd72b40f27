"""The driver's files, for workers on other nodes. No shared disk is needed."""

from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper import storage

CHUNK_BYTES = 32 << 20


class FileServer:
    """An actor on the driver's node that hands out files."""

    def list_files(self, path: Path) -> list[Path]:
        """Return the files in a folder, or the file itself, or nothing if the path does not exist."""
        if path.is_dir():
            return storage.members(path)
        return [path] if path.exists() else []

    def read(self, path: Path, offset: int) -> bytes:
        """Return the chunk of a file that starts at an offset."""
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)


def start_file_server() -> Any:
    """Start a file server on this node, and return its handle."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(FileServer)
    return actor.options(num_cpus=0, scheduling_strategy=here, max_restarts=-1, max_task_retries=3).remote()


def download(server: Any, path: Path, folder: Path) -> Path:
    """Copy a file or folder of the driver's to its place below a local folder, and return that place."""
    for member in ray.get(server.list_files.remote(path)):
        with storage.replacing(storage.below(folder, member), durable=False) as file:
            while chunk := ray.get(server.read.remote(member, file.tell())):
                file.write(chunk)
    return storage.below(folder, path)
