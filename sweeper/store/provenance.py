"""A record of what made a sweep: its code, the git commit, the packages and the hashes of its input files."""

import functools
import importlib.metadata
import platform
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeper import credentials, storage
from sweeper.store.formats import read_or_empty, write_versioned

FILE = "provenance.json"


def launches(folder: Path) -> list[dict[str, Any]]:
    """Return the recorded launches of a sweep, the oldest first."""
    return list(read_or_empty(folder / FILE).get("launches", []))


def record_launch(
    folder: Path,
    code: Mapping[str, bytes],
    project: Path,
    inputs: Mapping[Path, str],
    hardware: str,
    accepted: Sequence[str] = (),
) -> dict[str, str]:
    """Copy the code into a sweep's folder, and record the launch unless it is like the one before.

    `code` holds files by name, `project` is where git is asked, and `inputs` holds each input file's hash. The
    changes to the `accepted` files were declared harmless. Return what each trial's record should say of its origin.
    """
    code_hash = storage.digest({name: storage.bytes_digest(content) for name, content in code.items()})[:12]
    for name, content in code.items():
        text = credentials.hidden(content.decode(errors="surrogateescape"), is_code=name.endswith(".py"))
        storage.write(folder / "code" / code_hash / name, text.encode(errors="surrogateescape"), durable=False)
    git = _git_state(project)
    launch: dict[str, Any] = {
        "code": f"code/{code_hash}" if code else None,
        "git": git,
        "files": {str(path): digest for path, digest in inputs.items()},
        "python": platform.python_version(),
        "platform": platform.platform(),
        "hardware": hardware,
        "packages": _packages(),
    }
    if accepted:
        launch["accepted"] = list(accepted)
    earlier = launches(folder)
    is_like_last = bool(earlier) and launch.items() <= earlier[-1].items()
    if not is_like_last:
        began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        write_versioned(folder / FILE, {"launches": [*earlier, {"began": began, **launch}]})

    origin = {}
    if code:
        origin["code"] = code_hash
    if git:
        origin["commit"] = git["commit"]
    return origin


def _git_state(folder: Path) -> dict[str, Any] | None:
    """Return a folder's commit and whether tracked files differ from it, or None if git cannot tell."""
    try:
        commit = _git(folder, "rev-parse", "HEAD")
        changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
    except (OSError, subprocess.SubprocessError):
        return None
    return {"commit": commit, "edited": bool(changes)}


def _git(folder: Path, *arguments: str) -> str:
    """Run git in a folder, and return what it printed."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip()


@functools.cache
def _packages() -> dict[str, str]:
    """Return each installed package's version. Of one that is installed twice, that first on the path counts."""
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        versions.setdefault(str(metadata["Name"]), metadata["Version"])
    return dict(sorted(versions.items()))
