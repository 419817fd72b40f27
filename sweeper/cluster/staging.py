"""Fill the folder that a Ray job is given: sweeper, the spec, and exactly the files that the spec needs."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from sweeper import catalog, storage
from sweeper.cluster.connection import copy_package
from sweeper.errors import Refusal
from sweeper.plan.cells import Plan
from sweeper.store.formats import MARKER

MIB = 1024**2
MAX_UPLOAD_MIB = 100  # the limit of Ray's Jobs API


def stage(plan: Plan, folder: Path) -> None:
    """Copy what the sweep needs into `folder`, and write a `spec.yaml` there whose paths point into it."""
    copy_package(folder)
    _copy_search_spaces(folder)
    spec = _InputFiles(plan, folder).relocated("", plan.spec_content())
    spec |= _stage_command(plan, folder)
    spec |= _stage_code(plan, folder)
    (folder / "spec.yaml").write_text(catalog.dump_yaml(spec), encoding="utf-8")
    _check_size(folder)


class _InputFiles:
    """Copies the files that a spec names to `files/` in the job's folder, each one once."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan = plan
        self._folder = folder
        self._copies: dict[Path, str] = {}

    def relocated(self, key: str, value: Any) -> Any:
        """Return the value of the spec's `key`, with every path in it replaced by that of its copy."""
        if isinstance(value, dict):
            return {name: self.relocated(name, part) for name, part in value.items()}
        if isinstance(value, list):
            return [self.relocated(key, part) for part in value]
        if isinstance(value, str) and (key in self._plan.spec.files or self._plan.objective.may_name_file(key, value)):
            return self._relocated_path(value)
        return value

    def _relocated_path(self, text: str) -> str:
        """Copy the file that `text` names, as in `/data/a.csv` or `/code/model.py:Class`, and return its new name.

        Text that names no file on this machine is returned as it is.
        """
        path = Path(re.sub(r"(?<=\.py):\w+$", "", text))
        if not (path.is_absolute() and path.exists()):
            return text
        if path not in self._copies:
            self._copies[path] = f"files/{len(self._copies)}/{path.name}"
            _copy(path, self._folder / self._copies[path])
        after_path = text[len(str(path)) :]
        return self._copies[path] + after_path


def _copy_search_spaces(folder: Path) -> None:
    """Copy the user's own `./search_spaces`, if there is one."""
    own = Path.cwd() / "search_spaces"
    if own.is_dir() and own != catalog.BUILT_IN:
        _copy(own, folder / "search_spaces")


def _stage_command(plan: Plan, folder: Path) -> dict[str, Any]:
    """Copy the files that a command is keyed by to `project/`, and return the spec's keys that change with that."""
    command = plan.source.command
    if command is None:
        return {}
    top = Path(os.path.commonpath([command.folder, *(path.parent for path in command.keyed.values())]))
    for path in command.keyed.values():
        _copy(path, folder / "project" / path.relative_to(top))
    working_folder = "project" / command.folder.relative_to(top)
    storage.write(folder / working_folder / ".here", "", durable=False)  # Ray does not send an empty folder
    file_parameters = [name for name in plan.spec.files if name in plan.cells[0].given]
    other_files = [name for name in command.keyed if name not in file_parameters]
    return {
        "command.cwd": str(working_folder),
        "command": shlex.join(command.portable()),
        "files": file_parameters + other_files,
    }


def _stage_code(plan: Plan, folder: Path) -> dict[str, Any]:
    """Write the user's Python files as they were keyed, and return the spec's keys that change with that."""
    source = plan.source
    for file, name in reversed(source.code.names().items()):  # of two files with one name, the first is written last
        storage.write(folder / name, source.code.read(file), durable=False)
    if source.path and not source.module:
        return {"objective": source.name}
    return {}


def _copy(source: Path, target: Path) -> None:
    """Copy a file or a folder. Hidden files in a folder, such as `.env` and `.git`, and workspaces stay behind."""
    if source.name == ".env":
        raise Refusal(f"{source} is never sent to a cluster. Pass what the job needs with --env NAME.")
    for file in _files_to_send(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _files_to_send(source: Path) -> list[Path]:
    """Return `source` if it is a file, or else the files below it that are neither hidden nor in a workspace."""
    if not source.is_dir():
        return [source]
    workspaces = [marker.parent for marker in source.rglob(MARKER)]
    return [file for file in storage.members(source) if not any(map(file.is_relative_to, workspaces))]


def _check_size(folder: Path) -> None:
    """Refuse a job's folder that is too large for Ray to upload."""
    size_mib = sum(file.stat().st_size for file in storage.members(folder)) / MIB
    if size_mib > MAX_UPLOAD_MIB:
        raise Refusal(
            f"The job's files are {size_mib:.0f} MiB, and Ray takes {MAX_UPLOAD_MIB}. Put the data on the "
            "head node, and launch there or through `ray job submit`."
        )
