"""The folder that a job is given: sweeper, the spec, and exactly the files that the spec needs."""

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

MAX_UPLOAD = 100 * 1024**2  # the Jobs API's


def _copy(source: Path, target: Path) -> None:
    """Hidden files, such as .env and .git, and workspaces stay behind."""
    if source.name == ".env":
        raise Refusal(f"{source} is never sent to a cluster. Pass what the job needs with --env NAME.")
    workspaces = [marker.parent for marker in source.rglob(MARKER)] if source.is_dir() else []
    for file in storage.members(source) if source.is_dir() else [source]:
        if not any(file.is_relative_to(workspace) for workspace in workspaces):
            (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def stage(plan: Plan, folder: Path) -> None:
    """Writes `spec.yaml` there, with paths that point into the folder."""
    copy_package(folder)
    if (own := Path.cwd() / "search_spaces").is_dir() and own != catalog.BUILT_IN:
        _copy(own, folder / "search_spaces")
    moved: dict[str, str] = {}

    def relocate(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: relocate(name, part) for name, part in value.items()}
        if isinstance(value, list):
            return [relocate(key, part) for part in value]
        if not isinstance(value, str) or not (key in plan.spec.files or plan.objective.may_name_file(key, value)):
            return value
        path = Path(re.sub(r"(?<=\.py):\w+$", "", value))
        if not path.is_absolute() or not path.exists():
            return value
        if str(path) not in moved:
            moved[str(path)] = f"files/{len(moved)}/{path.name}"
            _copy(path, folder / moved[str(path)])
        return moved[str(path)] + value[len(str(path)) :]

    content = relocate("", plan.spec_content())
    if command := plan.source.command:
        top = Path(os.path.commonpath([command.folder, *(path.parent for path in command.keyed.values())]))
        for path in command.keyed.values():
            _copy(path, folder / "project" / path.relative_to(top))
        content["command.cwd"] = str("project" / command.folder.relative_to(top))
        storage.write(folder / content["command.cwd"] / ".here", "", durable=False)  # an empty folder is not sent
        content["command"] = shlex.join(command.portable())
        named = [name for name in plan.spec.files if name in plan.cells[0].given]
        content["files"] = [*named, *(name for name in command.keyed if name not in named)]
    source = plan.source
    for file, name in reversed(source.code.names().items()):
        storage.write(folder / name, source.code.read(file), durable=False)
    if source.path and not source.module:
        content["objective"] = source.name
    (folder / "spec.yaml").write_text(catalog.dump_yaml(content), encoding="utf-8")
    size = sum(file.stat().st_size for file in storage.members(folder))
    if size > MAX_UPLOAD:
        raise Refusal(
            f"The job's files are {size / 1024**2:.0f} MiB, and Ray takes {MAX_UPLOAD // 1024**2}. Put the data on the "
            "head node, and launch there or through `ray job submit`."
        )
