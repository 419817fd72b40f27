"""Loads the objective that the settings name: a Python function, or a command."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeper import catalog
from sweeper.config import wandb
from sweeper.config.draft import Draft
from sweeper.config.sources import Setting, Sources
from sweeper.config.spec import BUILT_IN_OBJECTIVE, OWN_KEYS, SECTIONS
from sweeper.config.values import as_list
from sweeper.errors import Refusal
from sweeper.objectives import own_mlflow, snapshot
from sweeper.objectives.command.objective import Command
from sweeper.objectives.source import Source
from sweeper.storage import expanded
from sweeper.trial import Objective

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


def load_command(draft: Draft) -> tuple[Source, Objective]:
    """Return the objective that runs the command. It runs in the folder of the file that names it."""
    origin = draft.origins.get("command.cwd", draft.origins["command"])
    folder = (origin / expanded(str(draft.settings.get("command.cwd", ".")))).resolve()
    listed = as_list(draft.settings.get("files", []))
    own_files = []
    for name in map(str, listed):
        if not draft.declares(name):
            own_files += _find_files(name, folder)
    command = Command.of(draft.settings | {"files": listed}, folder, own_files, _is_sweep_file)
    source = Source.of_command(command)
    return source, source.load()


def _find_files(name: str, folder: Path) -> list[Path]:
    """Return the file or folder of this name, or else those that match it as a pattern."""
    path = Path(os.path.normpath(folder / expanded(name)))
    if path.exists():
        return [path]
    matching = [] if name.startswith("/") else sorted(folder.glob(name))
    if not matching:
        raise Refusal(f"files: {name} is no parameter, and there is no such file in {folder}.")
    return matching


def _is_sweep_file(path: Path) -> bool:
    """Return whether a file describes a sweep. A program's own configuration may share some of the keys, not all."""
    if path.suffix not in (".yaml", ".yml"):
        return False
    try:
        content = catalog.read_yaml(path)
    except Refusal:
        return False
    if wandb.is_wandb(content):
        return True
    return len(content) > 0 and content.keys() <= {*OWN_KEYS, *SECTIONS, "defaults", "presets"}
