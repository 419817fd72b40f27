"""The names and format versions of what a workspace stores."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.records import Slot

FORMAT = 1
MANIFEST_FORMAT = 2
MARKER = "workspace.json"
MANIFEST, ROWS, STATUS = "sweep.json", "trials.jsonl", "status.json"


def log_name(slot: Slot) -> str:
    return f"logs/{slot.id}.log"


def _format(path: Path) -> int:
    return MANIFEST_FORMAT if path.name == MANIFEST else FORMAT


def read_versioned(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError(f"{path} is damaged")
    storage.check_format(content.pop("format", None), _format(path), path)
    return content


def write_versioned(path: Path, content: Mapping[str, Any], durable: bool = True) -> None:
    storage.write(path, json.dumps({"format": _format(path), **content}), durable)


def read_or_empty(path: Path) -> dict[str, Any]:
    """For files that the next launch writes again."""
    try:
        return read_versioned(path)
    except (OSError, ValueError):
        return {}
