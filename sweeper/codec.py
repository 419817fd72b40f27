"""Nested data with arrays and tensors, as bytes and without pickle.

The bytes are a magic line with the format version, a CRC-32 of the rest, the header's length, a JSON header and raw
buffers. Equal values give equal bytes, so packed data can be hashed.
"""

import importlib
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

MAGIC = b"sweeper-pack 1\n"
_CHECKSUM = struct.Struct("<I")
_HEADER_LENGTH = struct.Struct("<Q")
_BODY_START = len(MAGIC) + _CHECKSUM.size


class Damaged(ValueError):
    """The bytes are not what `pack` wrote."""


def pack(value: Any) -> bytes:
    """Encode numbers, strings, bytes, NumPy arrays, torch tensors, and lists, tuples and dicts of them."""
    buffers: list[Any] = []
    tree = _encode(value, buffers)
    header = json.dumps({"tree": tree, "sizes": [len(buffer) for buffer in buffers]}).encode()
    body = [_HEADER_LENGTH.pack(len(header)), header, *buffers]
    checksum = 0
    for part in body:
        checksum = zlib.crc32(part, checksum)
    return b"".join([MAGIC, _CHECKSUM.pack(checksum), *body])


def intact(data: bytes) -> bool:
    """Return whether the bytes have the magic line and match their checksum."""
    checksum = zlib.crc32(memoryview(data)[_BODY_START:])
    return data.startswith(MAGIC + _CHECKSUM.pack(checksum))


def unpack(data: bytes) -> Any:
    """Return the value that `pack` encoded. Raises `Damaged` if the bytes have changed."""
    if not intact(data):
        raise Damaged("stored data is damaged")
    (header_length,) = _HEADER_LENGTH.unpack_from(data, _BODY_START)
    header_start = _BODY_START + _HEADER_LENGTH.size
    position = header_start + header_length
    header = json.loads(data[header_start:position])
    buffers = []
    for size in header["sizes"]:
        buffers.append(memoryview(data)[position : position + size])
        position += size
    return _decode(header["tree"], buffers)


def _encode(item: Any, buffers: list[Any]) -> Any:
    """Return an item as JSON data. Raw bytes are appended to `buffers`, and referred to by their index."""
    if isinstance(item, np.generic):
        return _encode(item.item(), buffers)
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, list):
        return [_encode(part, buffers) for part in item]
    if isinstance(item, tuple):
        return {"tuple": [_encode(part, buffers) for part in item]}
    if isinstance(item, Mapping):
        return {"dict": [[_encode(key, buffers), _encode(part, buffers)] for key, part in item.items()]}

    index = len(buffers)
    if isinstance(item, bytes | bytearray):
        buffers.append(item)
        return {"bytes": index}
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        buffers.append(item.tobytes())
        return {"array": index, "dtype": item.dtype.str, "shape": item.shape}
    if _is_tensor(item):
        torch = importlib.import_module("torch")
        flat = item.detach().cpu().contiguous().reshape(-1)
        buffers.append(flat.view(torch.uint8).numpy())  # as bytes, since NumPy lacks types such as bfloat16
        return {"tensor": index, "dtype": str(item.dtype).removeprefix("torch."), "shape": list(item.shape)}
    raise TypeError(
        f"cannot store a {type(item).__name__}; use numbers, strings, bytes, arrays, tensors, lists and dicts"
    )


def _is_tensor(item: Any) -> bool:
    """Return whether an item is a torch tensor, without importing torch, which takes seconds."""
    return hasattr(item, "detach") and hasattr(item, "untyped_storage")


def _decode(item: Any, buffers: list[memoryview]) -> Any:
    """Return the value for which `_encode` gave this item."""
    if isinstance(item, list):
        return [_decode(part, buffers) for part in item]
    if not isinstance(item, dict):
        return item
    if "tuple" in item:
        return tuple(_decode(part, buffers) for part in item["tuple"])
    if "dict" in item:
        return {_decode(key, buffers): _decode(part, buffers) for key, part in item["dict"]}
    if "bytes" in item:
        return bytes(buffers[item["bytes"]])
    if "array" in item:
        return np.frombuffer(buffers[item["array"]], item["dtype"]).reshape(item["shape"]).copy()
    torch = importlib.import_module("torch")
    tensor = torch.empty(item["shape"], dtype=getattr(torch, item["dtype"]))
    tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(buffers[item["tensor"]], np.uint8)
    return tensor
