"""What made a sweep: its code, the git commit, the packages and the hashes of its files."""

import functools
import importlib.metadata
import platform
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.store.formats import read_or_empty, write_versioned

FILE = "provenance.json"


def _git(folder: Path) -> dict[str, Any] | None:
    def ask(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip()

    with suppress(OSError, subprocess.SubprocessError):
        return {
            "commit": ask("rev-parse", "HEAD"),
            "edited": bool(ask("status", "--porcelain", "--untracked-files=no")),
        }
    return None


@functools.cache
def _packages() -> dict[str, str]:
    found = [distribution.metadata for distribution in importlib.metadata.distributions()]
    return dict(sorted({str(about["Name"]): about["Version"] for about in reversed(found)}.items()))


def launches(folder: Path) -> list[dict[str, Any]]:
    return list(read_or_empty(folder / FILE).get("launches", []))


def keep(
    folder: Path, code: Mapping[str, bytes], project: Path, inputs: Mapping[Path, str], hardware: str
) -> dict[str, str]:
    """Note a launch, unless it is like the one before. Returns what each trial's record should say of it."""
    name = storage.digest({name: storage.bytes_digest(content) for name, content in code.items()})[:12]
    for file, content in code.items():
        storage.write(folder / "code" / name / file, content, durable=False)
    git = _git(project)
    launch = {
        "code": f"code/{name}" if code else None,
        "git": git,
        "files": {str(path): digest for path, digest in inputs.items()},
        "python": platform.python_version(),
        "platform": platform.platform(),
        "hardware": hardware,
        "packages": _packages(),
    }
    earlier = launches(folder)
    if not earlier or not launch.items() <= earlier[-1].items():
        began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        write_versioned(folder / FILE, {"launches": [*earlier, {"began": began, **launch}]})
    return ({"code": name} if code else {}) | ({"commit": git["commit"]} if git else {})
