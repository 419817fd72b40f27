"""Names the files of a workspace, and reads and writes its JSON files with their format number."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.records import Slot

FORMAT = 3

MARKER = "workspace.json"
SPEC = "spec.yaml"
MANIFEST = "sweep.json"
ROWS = "trials.jsonl"
STATUS = "status.json"


def log_name(slot: Slot) -> str:
    """Return the path of a failed trial's log, relative to its sweep's folder."""
    return f"logs/{slot.id}.log"


def read_versioned(path: Path) -> dict[str, Any]:
    """Return a JSON file's content without its format number. A later release's file is refused."""
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError(f"{path} is damaged")
    storage.check_format(content.pop("format", None), FORMAT, path)
    return content


def write_versioned(path: Path, content: Mapping[str, Any], durable: bool = True) -> None:
    """Write a JSON file atomically, with the format number."""
    storage.write(path, json.dumps({"format": FORMAT, **content}), durable)


def read_or_empty(path: Path) -> dict[str, Any]:
    """Return a JSON file's content, or nothing if it is missing or damaged. Use it for what a launch writes anew."""
    try:
        return read_versioned(path)
    except (OSError, ValueError):
        return {}
