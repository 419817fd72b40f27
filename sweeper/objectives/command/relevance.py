"""Decides which of a project's files may change a command's results, and so are keyed."""

import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sweeper import credentials
from sweeper.objectives.command import content
from sweeper.objectives.command.listing import is_below
from sweeper.objectives.command.tree import Tree

EXPORT_MARKER = "trial.json"

_SAVING_A_PLOT = re.compile(
    r"(?:savefig|imsave|imwrite|save_image|write_image|write_html|ggsave)\("
    r"(?:(?:join|Path|format|str)\([^()\n]*\)|[^()\n])*+"
)
"""This matches a call that saves a plot, up to its end or to the first inner call that does more than build a path."""


class Relevance:
    """Judges the files in the trees of a command that runs these scripts in this folder."""

    def __init__(
        self, folder: Path, trees: Sequence[Tree], scripts: Sequence[Path], is_sweep: Callable[[Path], bool]
    ) -> None:
        self._folder = str(folder)
        code = {path: text for tree in trees for path, text in tree.code.items()}
        specs = {path for path in code if path.endswith((".yaml", ".yml")) and is_sweep(Path(path))}
        reports = {path for tree in trees for path in tree.reports}
        users_code = _users_code(code, leaving_out=specs | reports)
        self._is_in_code = functools.cache(users_code.__contains__)
        exports = self._unread_exports(trees, code, users_code)
        self._sweep_files = reports | _unread_specs(specs, scripts, code) | exports
        """These files describe sweeps, or came out of them."""

    def may_matter(self, path: str, root: str) -> bool:
        """Return whether a file of the project may change a result, though nothing on the command line names it."""
        name = os.path.split(path)[1]
        if content.is_readme(name) or name in (".gitignore", ".gitattributes"):
            return False
        if credentials.is_credential_file(name) and not name.startswith(".env"):  # That may hold settings too.
            return False
        if path in self._sweep_files:  # If these were keyed, raising `seeds` in a spec would rerun every trial.
            return False
        start = self._folder if is_below(path, self._folder) else root
        relative = path[len(start) :].lstrip("/")
        return not content.may_be_for_readers(relative) or content.is_mentioned(relative, self._is_in_code)

    def _unread_exports(self, trees: Sequence[Tree], code: Mapping[str, str], users_code: str) -> set[str]:
        """Return the files of the folders that `sweeper export` has written, unless the user's code names those.

        An export's description never counts, since it names its sweep and so would differ after each launch.
        """
        files: set[str] = set()
        for path, text in code.items():
            export = Path(path).parent
            if not _marks_an_export(path, text) or is_below(self._folder, str(export)):
                continue
            files.add(path)
            if not re.search(_as_a_path(export.name), users_code):
                files.update(file for tree in trees for file in tree.digests if is_below(file, str(export)))
        return files


def counts_when_named(file: str, named: str) -> bool:
    """Return whether a file at or below a named path is keyed. Credentials never are, and a README only by name."""
    name = os.path.split(file)[1]
    return not credentials.is_credential_file(name) and (file == named or not content.is_readme(name))


def _users_code(code: Mapping[str, str], leaving_out: set[str]) -> str:
    """Return the code and configuration in which a file's name may mean that a trial reads that file."""
    texts = [text for path, text in code.items() if path not in leaving_out and Path(path).name != EXPORT_MARKER]
    return _SAVING_A_PLOT.sub("", "\n".join(texts))


def _unread_specs(specs: set[str], scripts: Sequence[Path], code: Mapping[str, str]) -> set[str]:
    """Return those of the files that describe sweeps whose names the command's scripts do not hold."""
    code_of_scripts = "\n".join(code.get(str(script), "") for script in scripts)
    return {path for path in specs if Path(path).name not in code_of_scripts}


def _as_a_path(name: str) -> str:
    """Return a pattern for a folder's name where code or configuration uses it as a path."""
    name = re.escape(name)
    return rf"""{name}/|["'/]{name}["']"""


def _marks_an_export(path: str, text: str) -> bool:
    """Return whether a file is the description that `sweeper export` puts into its folder."""
    if Path(path).name != EXPORT_MARKER:
        return False
    try:
        description = json.loads(text)
    except ValueError:
        return False
    return isinstance(description, dict) and {"format", "sweep", "seed"} <= description.keys()
