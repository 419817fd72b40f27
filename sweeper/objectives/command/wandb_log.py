"""Running a program's W&B calls offline, and following what they log.

W&B appends a run's records to a `.wandb` file in LevelDB's log format, as protocol buffers. They are read here by their
field numbers, since the library may be installed only in the program's own environment.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from sweeper.objectives.command.lines import Record
from sweeper.objectives.command.printed import records_in

_BLOCK_BYTES = 32768
_HEADER = struct.Struct("<IHB")  # a checksum, the length and the kind of a chunk; the file's own header is as long
_WHOLE_CHUNK = 1
_LAST_CHUNK = 4
_HISTORY = 2
_SUMMARY = 3
_ITEM = 1
_KEY = 1
_NESTED_KEY = 2
_FROM_HISTORY = 3
_VALUE = 16


def offline_variables(params: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Return the variables under which W&B sends nothing, logs into a folder, and has the trial's configuration."""
    nested: dict[str, Any] = {}
    for name, value in params.items():
        *groups, last = name.split(".")
        holder = nested
        for group in groups:
            holder = holder.setdefault(group, {})
        holder[last] = value
    folder.mkdir(parents=True, exist_ok=True)
    _write_config(folder / "config.yaml", nested)
    return {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        "WANDB_DIR": str(folder),
        "WANDB_DATA_DIR": str(folder),
        "WANDB_SWEEP_ID": "sweeper",
        "WANDB_SWEEP_PARAM_PATH": str(folder / "config.yaml"),
        "WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL": "0.2",
        "SWEEPER_PARAMS": json.dumps(nested),
    }


def _write_config(path: Path, values: Mapping[str, Any]) -> None:
    """Write the file in which a W&B agent hands a run its configuration."""
    content = {name: {"value": value} for name, value in json.loads(json.dumps(values)).items()}
    path.write_text(yaml.safe_dump({"wandb_version": 1, **content}), encoding="utf-8")


class WandbLog:
    """Follows the runs that a program logs below a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}

    def new_records(self) -> Iterator[tuple[Record, bool]]:
        """Yield what has been logged since the last call, each with whether it is the summary and so no point."""
        for line in self._new_lines(self._folder / "stand_in.jsonl"):
            values, is_summary = json.loads(line)
            for record in records_in(values):
                record.source = "W&B"
                yield record, is_summary
        for path in sorted(self._folder.glob("wandb/*run-*/*.wandb")):
            for content in self._new_entries(path):
                fields = _fields(content)
                for kind in (_HISTORY, _SUMMARY):
                    for message in fields.get(kind, ()):
                        for record in records_in(_values(message, kind)):
                            record.source = "W&B"
                            yield record, kind == _SUMMARY

    def _new_lines(self, path: Path) -> list[bytes]:
        """Return the whole lines that the stand-in has added to its file."""
        if not path.exists():
            return []
        with path.open("rb") as file:
            file.seek(self._offsets.get(path, 0))
            lines = [line for line in file if line.endswith(b"\n")]
        self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, lines))
        return lines

    def _new_entries(self, path: Path) -> Iterator[bytes]:
        """Yield the entries that a file has gained. One that is still being written is left for the next call."""
        with path.open("rb") as file:
            file.seek(self._offsets.get(path, _HEADER.size))
            entry = b""
            while True:
                left_in_block = -file.tell() % _BLOCK_BYTES
                if left_in_block < _HEADER.size:
                    file.seek(left_in_block, 1)
                header = file.read(_HEADER.size)
                if len(header) < _HEADER.size:
                    return
                _, length, kind = _HEADER.unpack(header)
                chunk = file.read(length)
                if len(chunk) < length:
                    return
                entry += chunk
                if kind in (_WHOLE_CHUNK, _LAST_CHUNK):
                    self._offsets[path] = file.tell()
                    yield entry
                    entry = b""


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Return the values of a protocol buffer by their field numbers."""
    from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped]

    fields: dict[int, list[Any]] = {}
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _values(message: bytes, kind: int) -> dict[str, Any]:
    """Return what the program itself put into a row of the history or into the summary."""
    values = {}
    for item in map(_fields, _fields(message).get(_ITEM, ())):
        keys = [key.decode(errors="replace") for key in item.get(_NESTED_KEY) or item.get(_KEY, [])]
        is_copy = kind == _SUMMARY and any(item.get(_FROM_HISTORY, ()))
        if keys and _VALUE in item and not is_copy:
            values["/".join(keys)] = json.loads(item[_VALUE][0])
    media = tuple(name.removesuffix("_type") for name in values if name.endswith("/_type"))
    own = {name: value for name, value in values.items() if not name.startswith(("_", *media))}
    own = {name: value for name, value in own.items() if not (isinstance(value, dict) and "_type" in value)}
    return {"step": values["_step"], **own} if "_step" in values else own
