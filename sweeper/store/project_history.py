"""The states that a command's files have had in a workspace, and the changes that were accepted as harmless."""

from collections.abc import Mapping
from pathlib import Path

from sweeper.objectives.command.project import Accepted, Digests
from sweeper.store.formats import read_or_empty, write_versioned

FOLDER = "projects"
MAX_STATES = 4

State = dict[str, Digests]
"""This holds the hashes of each part of a project."""


class ProjectHistory:
    """The record of one command."""

    def __init__(self, workspace: Path, command_key: str) -> None:
        self._path = workspace / FOLDER / f"{command_key}.json"
        content = read_or_empty(self._path)
        self.states: list[State] = content.get("states", [])
        """The latest comes first."""
        self.accepted: Accepted = content.get("accepted", {})

    def record(self, state: State, accepted: Mapping[str, dict[str, dict[str, str]]]) -> None:
        """Note the state that a launch begins with, and what it accepts. Call this under the workspace's lock."""
        states = [state, *(earlier for earlier in self.states if earlier != state)][:MAX_STATES]
        if states != self.states or accepted != self.accepted:
            write_versioned(self._path, {"states": states, "accepted": self.accepted | dict(accepted)})
