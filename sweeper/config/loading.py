"""Loads the objective that the settings name: a Python function, or a command."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.config import wandb
from sweeper.config.draft import Draft
from sweeper.config.overrides import Axis, Override
from sweeper.config.paths import workspace_location
from sweeper.config.sources import Setting, Sources
from sweeper.config.spec import BUILT_IN_OBJECTIVE, OWN_KEYS, SECTIONS
from sweeper.config.values import as_list
from sweeper.errors import Refusal
from sweeper.objectives import own_mlflow, snapshot
from sweeper.objectives.command.objective import Command
from sweeper.objectives.command.project import Surroundings
from sweeper.objectives.command.template import Template
from sweeper.objectives.source import Source
from sweeper.storage import expanded, local_workspace
from sweeper.trial import Objective

_KEY_OF_A_SWEEP = re.compile(
    rb"\b(command|objective|grid|rows|without|search|space|seeds|parameters|presets)\b[\w.\"']*:|\bparams:[\s\S]*\bmetric"
)

Function = Callable[..., Any] | Objective


def load_function(sources: Sources, preset: str | None, function: Function | None) -> tuple[Source, Objective] | None:
    """Load the function that was given in Python, or import the named one. Return None if a command is to run."""
    named = sources.look_up("objective", preset)
    if sources.look_up("command", preset):
        if function or named:
            raise Refusal("Give an objective or a command, not both. A parameter of that name goes as params.command.")
        return None
    for key in OWN_KEYS:
        if key.startswith("command.") and sources.look_up(key, preset):
            raise Refusal(f'{key} needs a command, such as command="python train.py".')
    if function:
        source = Source.of_callable(function, snapshot.current())
        return source, source.load()
    mlflow_enabled = sources.look_up("mlflow.enabled", preset)
    is_tracked = mlflow_enabled is None or bool(mlflow_enabled.value)
    return _import_function(named or Setting(BUILT_IN_OBJECTIVE, Path.cwd()), is_tracked)


def _import_function(named: Setting, is_tracked: bool) -> tuple[Source, Objective]:
    """Import the objective `file.py:function` or `module:function`, and take a snapshot of its code."""
    source = Source.of(str(named.value), named.origin, snapshot.current())
    with own_mlflow.during_import(source.is_user_code and is_tracked):
        objective = source.load()
    # Importing it may have put more of the user's folders on the path, whose files belong in its key.
    source = Source.of(str(named.value), named.origin, snapshot.current())
    for file in source.code.files:
        source.code.unkeyed_imports.pop(str(file), None)
    return source, objective


def load_command(draft: Draft, typed: Mapping[str, Override], secrets: Mapping[str, str]) -> Source:
    """Return the source of the command. It runs in a copy of the folder of the file that names it."""
    settings = draft.settings
    origin = draft.origins.get("command.cwd", draft.origins["command"])
    folder = (origin / expanded(str(settings.get("command.cwd", ".")))).resolve()
    if not folder.is_dir():
        raise Refusal(f"command.cwd: there is no folder {folder}.")
    added = [key.removeprefix("params.") for key, override in typed.items() if override.adds and key not in OWN_KEYS]
    settings["command.adds"] = list(dict.fromkeys([*as_list(settings.get("command.adds", [])), *added]))
    listed = [name for name in map(str, as_list(settings.get("files", []))) if not draft.declares(name)]
    for name in listed:
        _find_files("files", name, folder)
    shared = as_list(settings.get("command.shared", []))
    shared = [str(path) for name in shared for path in _find_files("command.shared", str(name), folder)]
    workspace = _paths_of_workspace(local_workspace(workspace_location(draft)), folder)
    command = Command.of(settings, Surroundings(folder, shared, workspace, _is_sweep_file), listed, secrets)
    if command.program.style == "hydra":
        command = _with_hydra_overrides(command, draft, typed)
    return Source.of_command(command)


def _with_hydra_overrides(command: Command, draft: Draft, typed: Mapping[str, Override]) -> Command:
    """Apply each `glob()` to the app's own group, and hand the app each `~key` that is not the sweep's to remove."""
    for key, override in typed.items():
        if isinstance(override.value, Axis) and override.value.pattern:
            options = command.program.hydra.groups.get(key.partition("@")[0], [])
            draft.grid[key] = override.value.pattern.filter(options)
            if not draft.grid[key]:
                raise Refusal(
                    f"{key}={override.text} matches none of the app's options: {', '.join(options) or 'none'}."
                )
        elif override.deletes and key not in OWN_KEYS and key not in draft.declared_in_files | draft.optional:
            draft.settings["command"] += f" {shlex.quote(f'~{key}')}"
            draft.optional.add(key)
    template = Template.of(draft.settings["command"])
    return replace(command, program=replace(command.program, template=template))


def _paths_of_workspace(workspace: Path, folder: Path) -> list[str]:
    """Return the workspace, or its own files if it is the very folder of the project or lies around it."""
    if not folder.is_relative_to(workspace):
        return [str(workspace)]
    databases = [f"{name}.db{ending}" for name in ("mlflow", "optuna") for ending in ("", "-journal", "-wal", "-shm")]
    names = ("workspace.json", ".ledger.lock", "ledger", "versions", "projects", "mlartifacts", *databases)
    return [str(workspace / name) for name in names]


def _find_files(key: str, name: str, folder: Path) -> list[Path]:
    """Return the file or folder of this name, or else those that match it as a pattern."""
    path = Path(os.path.normpath(folder / expanded(name)))
    if path.exists():
        return [path]
    matching = [] if name.startswith("/") else sorted(folder.glob(name))
    if not matching:
        raise Refusal(f"{key}: {name}: there is no such file or folder in {folder}.")
    return matching


def _is_sweep_file(path: Path) -> bool:
    """Return whether a file describes a sweep. A program's own configuration may share some of the keys, not all."""
    if path.suffix not in (".yaml", ".yml"):
        return False
    try:
        if not _KEY_OF_A_SWEEP.search(path.read_bytes()):  # This spares reading a project's many other files slowly.
            return False
        content = catalog.read_yaml(path)
    except (Refusal, OSError):
        return False
    if wandb.is_wandb(content):
        return True
    return len(content) > 0 and content.keys() <= {*OWN_KEYS, *SECTIONS, "defaults", "presets"}
