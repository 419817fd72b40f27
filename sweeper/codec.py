"""Nested data with arrays and tensors, as bytes and without pickle.

Layout: a magic line with the format version, a CRC-32 of the rest, the header's length, a JSON header, raw buffers.
Equal values give equal bytes, so packed data can be hashed.
"""

import importlib
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

MAGIC = b"sweeper-pack 1\n"


class Damaged(ValueError):
    """The bytes are not what `pack` wrote."""


def pack(value: Any) -> bytes:
    """Encode numbers, strings, bytes, NumPy arrays, torch tensors, and lists, tuples and dicts of them."""
    buffers: list[Any] = []

    def buffer(data: Any) -> int:
        buffers.append(data)
        return len(buffers) - 1

    def encode(item: Any) -> Any:
        if isinstance(item, np.generic):
            return encode(item.item())
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, list):
            return [encode(part) for part in item]
        if isinstance(item, tuple):
            return {"tuple": [encode(part) for part in item]}
        if isinstance(item, Mapping):
            return {"dict": [[encode(key), encode(part)] for key, part in item.items()]}
        if isinstance(item, bytes | bytearray):
            return {"bytes": buffer(item)}
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            return {"array": buffer(item.tobytes()), "dtype": item.dtype.str, "shape": item.shape}
        if hasattr(item, "detach") and hasattr(item, "untyped_storage"):
            raw = item.detach().cpu().contiguous().reshape(-1).view(importlib.import_module("torch").uint8).numpy()
            return {"tensor": buffer(raw), "dtype": str(item.dtype).removeprefix("torch."), "shape": list(item.shape)}
        raise TypeError(
            f"cannot store a {type(item).__name__}; use numbers, strings, bytes, arrays, tensors, lists and dicts"
        )

    tree = encode(value)
    header = json.dumps({"tree": tree, "sizes": [len(data) for data in buffers]}).encode()
    parts = [struct.pack("<Q", len(header)), header, *buffers]
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return b"".join([MAGIC, struct.pack("<I", crc), *parts])


def intact(data: bytes) -> bool:
    start = len(MAGIC) + 4
    return data.startswith(MAGIC) and data[len(MAGIC) : start] == struct.pack(
        "<I", zlib.crc32(memoryview(data)[start:])
    )


def unpack(data: bytes) -> Any:
    if not intact(data):
        raise Damaged("stored data is damaged")
    view = memoryview(data)[len(MAGIC) + 4 :]
    end = 8 + struct.unpack("<Q", view[:8])[0]
    header = json.loads(bytes(view[8:end]))
    buffers = []
    for size in header["sizes"]:
        buffers.append(view[end : end + size])
        end += size

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return [decode(part) for part in item]
        if not isinstance(item, dict):
            return item
        if "tuple" in item:
            return tuple(decode(part) for part in item["tuple"])
        if "dict" in item:
            return {decode(key): decode(part) for key, part in item["dict"]}
        if "bytes" in item:
            return bytes(buffers[item["bytes"]])
        if "array" in item:
            return np.frombuffer(buffers[item["array"]], item["dtype"]).reshape(item["shape"]).copy()
        torch = importlib.import_module("torch")
        tensor = torch.empty(item["shape"], dtype=getattr(torch, item["dtype"]))
        tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(buffers[item["tensor"]], np.uint8)
        return tensor

    return decode(header["tree"])
