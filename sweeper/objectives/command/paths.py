"""The paths that a command's words and scripts name, and whether they are the user's or the machine's."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sweeper import storage
from sweeper.objectives import imports
from sweeper.objectives.command import content
from sweeper.objectives.command.listing import is_below

MAX_MATCHES = 20
"""If a pattern matches more files than this, their common folder is keyed instead."""

_OF_THE_SYSTEM = re.compile(
    r"/(dev(?!/shm/.)|proc|sys|run|etc|s?bin|lib\w*|usr(/local)?/(s?bin|lib\w*|cuda[^/]*))(/|$)"
)
_SPELT_PATH = re.compile(r"""(?<![\w:/.})\]*<-])(?:\.\./|~/|/)[\w.@+-][\w.@+/-]*+""")
_ORDINARY_VARIABLES = ("PWD", "OLDPWD", "HOME", "PATH", "PYTHONPATH", "TMPDIR", "VIRTUAL_ENV", "_")


def absolute(folder: Path, word: str) -> str:
    """Return the path that a word would name as seen from a folder."""
    return os.path.normpath(folder / storage.expanded(word))


def is_too_wide(path: str) -> bool:
    """Return whether a folder is the home or the temporary folder, or lies above one."""
    return any(is_below(os.path.realpath(wide), path) for wide in (Path.home(), tempfile.gettempdir(), "/tmp"))


def belongs_to_machine(path: str) -> bool:
    """Return whether a path is the system's, an environment's or a download cache's, which all trials share."""
    file = Path(path)
    is_program = file.parent.name == "bin" and file.suffix not in content.SCRIPTS and os.access(file, os.X_OK)
    is_cached = is_below(path, os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    is_downloaded = is_cached and bool({"huggingface", "torch"} & set(file.parts))
    return (
        is_program or is_downloaded or bool(_OF_THE_SYSTEM.match(path)) or imports.installed(file) or is_too_wide(path)
    )


def project_roots(folder: Path, scripts: Sequence[Path]) -> list[str]:
    """Return the project's folders: the command's, or the git repository around it, and those of scripts elsewhere."""
    starts = [folder]
    if scripts and not is_too_wide(str(scripts[0].parent)):
        starts.append(scripts[0].parent)
    roots = []
    for start in starts:
        above = [parent for parent in (start, *start.parents) if not is_too_wide(str(parent))]
        roots.append(str(next((parent for parent in above if (parent / ".git").exists()), start)))
    return [root for root in dict.fromkeys(roots) if not any(is_below(root, other) for other in set(roots) - {root})]


def package_of(script: Path) -> Path:
    """Return the outermost Python package that a file lies in, or else the file."""
    while (script.parent / "__init__.py").is_file() and script.parent != script:
        script = script.parent
    return script


def named_by(folder: Path, word: str) -> list[str]:
    """Return the existing paths that a word names. `data/corpus` names `data/corpus.en` if there is nothing else."""
    if not word or "\0" in word or len(word) > 4096:
        return []
    path = absolute(folder, word)
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    if "/" not in word and not glob.has_magic(word):
        return []
    pattern = absolute(Path(glob.escape(str(folder))), word)
    matches = sorted(glob.glob(pattern if glob.has_magic(word) else f"{pattern}.*", recursive=True))  # noqa: PTH207
    return [os.path.commonpath(matches)] if len(matches) > MAX_MATCHES else matches


def leads_to(root: str, code: str) -> bool:
    """Return whether code spells out a folder's path, or the name of a variable that holds a path in it."""
    home = str(Path.home())
    spellings = [root, f"~{root.removeprefix(home)}"] if is_below(root, home) else [root]
    for name, value in os.environ.items():
        if name not in _ORDINARY_VARIABLES and is_below(value, root):
            spellings.append(name)
    return any(re.search(rf"{re.escape(spelling)}(?![\w-])", code) for spelling in spellings)


def spelt_in(file: str, code: str, folder: Path) -> Iterator[tuple[str, bool]]:
    """Yield each existing path that a file's code spells out, and whether it is spelt relative to the folder."""
    for word in dict.fromkeys(_SPELT_PATH.findall(code)):
        path = absolute(folder, word)
        is_relative = word.startswith(".")
        is_temporary = not is_relative and file.endswith(content.SCRIPTS) and is_below(path, "/tmp")
        is_specific = is_relative or path.count("/") > 1  # A lone `/data` is mostly the end of a longer path.
        if is_specific and not is_temporary and not is_below(str(folder), path) and os.path.exists(path):  # noqa: PTH110
            yield path, is_relative
