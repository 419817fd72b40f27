"""Nested data with arrays and tensors, as bytes and without pickle.

The bytes are a magic line with the format version, a CRC-32 of the rest, the header's length, a JSON header, raw
buffers, and a tar archive if the data holds files. `pack` and `unpack` work in memory, and equal values give equal
bytes, so packed data can be hashed. `write` and `read` work on a file, one array at a time, for data of a model's size.
"""

import importlib
import io
import json
import struct
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

MAGIC = b"sweeper-pack 1\n"
CHUNK_BYTES = 1 << 20
_CHECKSUM = struct.Struct("<I")
_HEADER_LENGTH = struct.Struct("<Q")
_BODY_START = len(MAGIC) + _CHECKSUM.size


class Damaged(ValueError):
    """The bytes are not what `pack` or `write` wrote."""


def pack(value: Any) -> bytes:
    """Encode numbers, strings, bytes, NumPy arrays, torch tensors, and lists, tuples and dicts of them."""
    file = io.BytesIO()
    _Encoder(value, is_state=False).write_to(file)
    return file.getvalue()


def unpack(data: bytes) -> Any:
    """Return the value that `pack` encoded. Raises `Damaged` if the bytes have changed."""
    return read(io.BytesIO(data))


def intact(data: bytes) -> bool:
    """Return whether the bytes have the magic line and match their checksum."""
    return _is_intact(io.BytesIO(data))


def write(value: Any, file: IO[bytes]) -> None:
    """Encode a value into an empty file. Unlike `pack`, this notes tensors' devices and stores what a `Path` holds."""
    _Encoder(value, is_state=True).write_to(file)


def read(file: IO[bytes], folder: Path | None = None) -> Any:
    """Return the value that a file holds. Raises `Damaged` if the file has changed.

    Tensors go back to their device, if this process has it. Files and folders are unpacked below `folder`.
    """
    if not _is_intact(file):
        raise Damaged("stored data is damaged")
    file.seek(_BODY_START)
    (header_length,) = _HEADER_LENGTH.unpack(file.read(_HEADER_LENGTH.size))
    header = json.loads(file.read(header_length))
    value = _Decoder(file, header["sizes"], folder).decode(header["tree"])
    if folder and file.read(1):
        file.seek(-1, io.SEEK_CUR)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            archive.extractall(folder, filter=_with_own_mode)
    return value


def as_read_back(item: Any) -> Any:
    """Return the copy of a value that `write` and then `read` would give, except that a `Path` stays as it is."""
    if isinstance(item, Path):
        return item
    if isinstance(item, list):
        return [as_read_back(part) for part in item]
    if isinstance(item, tuple):
        return tuple(as_read_back(part) for part in item)
    if isinstance(item, Mapping):
        return {as_read_back(key): as_read_back(part) for key, part in item.items()}
    if _is_tensor(item):
        return item.detach().contiguous().clone()
    return unpack(pack(item))


class _Encoder:
    """A value, taken apart into JSON data and the large things that this refers to by their index."""

    def __init__(self, value: Any, is_state: bool) -> None:
        self._is_state = is_state
        self._buffers: list[Any] = []
        self._sizes: list[int] = []
        self._paths: list[Path] = []
        self._tree = self._encode(value)

    def write_to(self, file: IO[bytes]) -> None:
        """Write the value. The checksum comes first in the file, and is filled in last."""
        file.write(MAGIC + _CHECKSUM.pack(0))
        body = _ChecksummedWriter(file)
        header = json.dumps({"tree": self._tree, "sizes": self._sizes}).encode()
        body.write(_HEADER_LENGTH.pack(len(header)) + header)
        for item in self._buffers:
            body.write(_raw_bytes(item))
        if self._paths:
            with tarfile.TarFile(fileobj=body, mode="w", copybufsize=CHUNK_BYTES) as archive:  # type: ignore[arg-type]
                for index, path in enumerate(self._paths):
                    archive.add(path.resolve(), f"{index}/{path.name}")
        file.seek(len(MAGIC))
        file.write(_CHECKSUM.pack(body.checksum))

    def _encode(self, item: Any) -> Any:
        """Return an item as JSON data."""
        if isinstance(item, np.generic):
            return self._encode(item.item())
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, list):
            return [self._encode(part) for part in item]
        if isinstance(item, tuple):
            return {"tuple": [self._encode(part) for part in item]}
        if isinstance(item, Mapping):
            return {"dict": [[self._encode(key), self._encode(part)] for key, part in item.items()]}
        if isinstance(item, bytes | bytearray):
            return {"bytes": self._add_buffer(item, len(item))}
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            return {"array": self._add_buffer(item, item.nbytes), "dtype": item.dtype.str, "shape": item.shape}
        if _is_tensor(item):
            return self._encode_tensor(item)
        if isinstance(item, Path) and self._is_state:
            self._paths.append(item)
            return {"path": f"{len(self._paths) - 1}/{item.name}"}
        raise TypeError(
            f"cannot store a {type(item).__name__}; use numbers, strings, bytes, arrays, tensors, lists and dicts"
        )

    def _encode_tensor(self, tensor: Any) -> dict[str, Any]:
        """Return a tensor as JSON data."""
        index = self._add_buffer(tensor, tensor.numel() * tensor.element_size())
        encoded = {"tensor": index, "dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
        if self._is_state and tensor.device.type != "cpu":
            encoded["device"] = str(tensor.device)
        return encoded

    def _add_buffer(self, item: Any, size: int) -> int:
        """Note an item whose raw bytes are to follow the header, and return its index."""
        self._buffers.append(item)
        self._sizes.append(size)
        return len(self._buffers) - 1


class _ChecksummedWriter:
    """Writes to a file, and keeps the CRC-32 of what it has written."""

    def __init__(self, file: IO[bytes]) -> None:
        self.checksum = 0
        self.tell = file.tell
        self._file = file

    def write(self, data: Any) -> int:
        """Write some bytes."""
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)


class _Decoder:
    """Rebuilds a value from its JSON data. The buffers lie in the file in the order in which they are needed."""

    def __init__(self, file: Any, sizes: list[int], folder: Path | None) -> None:
        self._file = file
        self._sizes = sizes
        self._folder = folder

    def decode(self, item: Any) -> Any:
        """Return the value that was encoded as this item."""
        if isinstance(item, list):
            return [self.decode(part) for part in item]
        if not isinstance(item, dict):
            return item
        if "tuple" in item:
            return tuple(self.decode(part) for part in item["tuple"])
        if "dict" in item:
            return {self.decode(key): self.decode(part) for key, part in item["dict"]}
        if "bytes" in item:
            return self._file.read(self._sizes[item["bytes"]])
        if "path" in item:
            if self._folder is None:
                raise Damaged("stored data holds files where none are expected")
            return self._folder / item["path"]
        if "array" in item:
            array = np.empty(item["shape"], item["dtype"])
            self._file.readinto(_raw_bytes(array))
            return array
        torch = importlib.import_module("torch")
        tensor = torch.empty(item["shape"], dtype=getattr(torch, item["dtype"]), device="cpu")
        self._file.readinto(_raw_bytes(tensor))
        return tensor.to(_nearest_device(torch, item.get("device", "cpu")))


def _is_intact(file: IO[bytes]) -> bool:
    """Return whether a file has the magic line and matches its checksum."""
    start = file.read(_BODY_START)
    checksum = 0
    while chunk := file.read(CHUNK_BYTES):
        checksum = zlib.crc32(chunk, checksum)
    return start == MAGIC + _CHECKSUM.pack(checksum)


def _raw_bytes(item: Any) -> Any:
    """Return an item's bytes. For a contiguous array, or such a tensor on the CPU, they are a view of its memory."""
    if isinstance(item, np.ndarray):
        return np.ascontiguousarray(item).reshape(-1).view(np.uint8)
    if _is_tensor(item):
        torch = importlib.import_module("torch")
        flat = item.detach().cpu().contiguous().reshape(-1)
        return flat.view(torch.uint8).numpy()  # as bytes, since NumPy lacks types such as bfloat16
    return item


def _is_tensor(item: Any) -> bool:
    """Return whether an item is a torch tensor, without importing torch, which takes seconds."""
    return hasattr(item, "detach") and hasattr(item, "untyped_storage")


def _nearest_device(torch: Any, name: str) -> Any:
    """Return the named device if this process has it, or else the first of its kind, or else the CPU."""
    device = torch.device(name)
    backend: Any = getattr(torch, device.type, None)
    count = backend.device_count() if hasattr(backend, "device_count") else 0
    if not count:
        return "cpu"
    return device if (device.index or 0) < count else device.type


def _with_own_mode(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """Refuse a member of an archive that would land outside the folder, and keep the permissions of any other."""
    return tarfile.tar_filter(member, folder).replace(mode=member.mode & 0o777)
