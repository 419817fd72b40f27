"""All that a worker knows of a command: how to call it, and where it leaves its scores."""

import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.objectives.command.config_file import ConfigFile
from sweeper.objectives.command.hydra_app import HydraApp
from sweeper.objectives.command.options import Options
from sweeper.objectives.command.template import TRIAL_PLACEHOLDERS, Template, hydra_text, with_trial_values

_SHELL = re.compile(r"(^|[/.])(ba|da|k|z)?sh$")
"""This matches a shell such as `/bin/bash`, and a script such as `run.sh`."""


@dataclass(frozen=True)
class Program:
    """A command's settings, and what reading its scripts has shown."""

    template: Template
    style: str
    """This says how parameters are passed: `flags`, `equals`, `hydra` or `none`."""
    folder: Path
    """The command runs in a copy of this folder."""
    options: Options
    hydra: HydraApp
    config: ConfigFile | None
    """Parameters are set in the trial's copy of this file."""
    added: list[str]
    """The program's configuration need not have these parameters."""
    scores: str | None
    """The program writes its scores to this file or folder."""
    items: str | None
    """It writes each test item's score to this file."""
    wanted: list[str]
    """The sweep asks for these scores, and selects on the first."""
    live_source: str | None
    """The script is seen to log its curves to `mlflow` or to `wandb`."""
    uses_wandb: bool
    search_path: list[str]
    """Its Python looks for modules in these folders."""
    shared: list[str]
    """Trials use these paths as they are."""
    secrets: dict[str, str] = field(repr=False)
    """This says what each `{secret:NAME}` stands for."""
    other_secrets: set[str] = field(repr=False)
    """The project's files hold these credentials."""
    scratch: Path
    """The driver has the project's archives in this folder."""

    @property
    def runs_in_shell(self) -> bool:
        """Return whether the command starts a shell, which may go on after one of its steps has crashed."""
        return any(_SHELL.search(word) for word in self.template.words)

    def find(self, name: str, folder: Path) -> str | None:
        """Return a program's path. Where there is no `python` on the PATH, that is the one running sweeper."""
        wanted = folder / storage.expanded(name) if "/" in name else name
        if found := shutil.which(wanted, path=self.template.variables.get("PATH")):
            return str(found)
        return sys.executable if name == "python" else None

    def for_config(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters to set in the configuration file: all that the command line has no place for."""
        if self.config is None:
            return {}
        settings = self.config.values
        unplaced = self._unplaced(params)
        return {name: value for name, value in unplaced.items() if name in settings or not self.options.find(name)}

    def to_append(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that go at the end of the command line."""
        if self.style == "none":
            return {}
        for_config = self.for_config(params)
        return {name: value for name, value in self._unplaced(params).items() if name not in for_config}

    def line(self, params: Mapping[str, Any], of_trial: Mapping[str, Any]) -> list[str]:
        """Return one trial's words. `of_trial` holds its `seed` and `dir`, which a parameter's text may name too."""
        params = with_trial_values(params, of_trial)
        words = self.template.filled_words({**params, **of_trial}, self.style)
        appended = self.to_append(params)
        for name in self.options.ordered(appended):
            if self.style == "hydra":
                prefix = self.hydra.prefix_to_add(name) if name in self.added else ""
                words.append(f"{prefix}{name}={hydra_text(appended[name])}")
            else:
                words += self.options.words(name, appended[name], joined=self.style == "equals")
        if self.hydra.is_multirun:
            words.append("hydra.mode=RUN")
        return words

    def _unplaced(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that have no placeholder in the command."""
        placed = self.template.placed - set(TRIAL_PLACEHOLDERS)
        return {name: value for name, value in params.items() if name not in placed}
