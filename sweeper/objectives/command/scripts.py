"""The scripts that a command runs, and what they import. They are read to learn how they take their options."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from sweeper import storage
from sweeper.objectives import imports
from sweeper.objectives.command.content import MAX_SOURCE_BYTES, SCRIPTS

_QUOTED = re.compile(r"""["']([\w./-]{1,200})["']""")


def scripts_of(words: Sequence[str], folder: Path, search_path: Sequence[Path]) -> list[Path]:
    """Return the scripts that a command names, those that its shell scripts name, and the modules that they import."""
    finder = _Finder(folder, [root for root in (folder, *search_path) if not imports.installed(root)])
    finder.add_scripts(words, folder)
    return list(finder.found)


def editable_installs(program: str | None) -> list[Path]:
    """Return the folders from which a program's Python environment imports packages that `pip install -e` put there."""
    prefixes = [Path(program).parent.parent] if program else []
    prefixes.append(Path(os.environ.get("VIRTUAL_ENV") or sys.prefix))
    found = []
    for packages in (folder for prefix in prefixes for folder in prefix.glob("lib/python*/site-packages")):
        for listed in packages.glob("*.pth"):
            found += [Path(line) for line in listed.read_text(errors="replace").splitlines() if line.startswith("/")]
        for finder in packages.glob("__editable__*finder.py"):
            mapping = re.search(r"(?m)^MAPPING\b.*", finder.read_text(errors="replace"))
            found += [Path(path).parent for path in re.findall(r"'(/[^']+)'", mapping[0] if mapping else "")]
    return [folder for folder in dict.fromkeys(found) if folder.is_dir() and not imports.installed(folder)]


class _Finder:
    """Follows the names in a command's words, and in the files found so far."""

    def __init__(self, folder: Path, roots: list[Path]) -> None:
        self.found: dict[Path, None] = {}
        self._folder = folder
        self._roots = roots
        """Python looks for modules in these folders."""

    def add_scripts(self, words: Sequence[str], folder: Path) -> None:
        """Add the scripts and modules that some words name as seen from a folder."""
        for previous, word in zip(["", *words], words):
            if previous == "-m" and re.fullmatch(r"[\w.]+", word):
                self._add_modules(imports.module_files([*word.split("."), "__main__"], self._roots))
                continue
            path = Path(os.path.normpath(folder / storage.expanded(word.rpartition("=")[2])))
            if path in self.found or not os.path.isfile(path) or imports.installed(path):  # noqa: PTH113
                continue
            is_program = not previous and "/" in word and path.parent.name != "bin"
            if path.suffix == ".py":
                self._add_modules({path: path.parent})
            elif (path.suffix in SCRIPTS or is_program) and path.stat().st_size < MAX_SOURCE_BYTES:
                self._add_other_script(path, folder)

    def _add_other_script(self, path: Path, folder: Path) -> None:
        """Add a script that is not Python, such as a shell's, and the scripts that it names."""
        self.found[path] = None
        without_variables = re.sub(r"\$\w+/", " ", path.read_text(errors="replace"))
        words = [word.lstrip("/") or "." for word in re.findall(r"[\w./-]+", without_variables)]
        for base in (folder, path.parent, path.parent.parent):
            self.add_scripts([".", *words], base)  # The dot keeps the first word from counting as a program.

    def _add_modules(self, files: imports.Files) -> None:
        """Add Python files and those that they import."""
        new = {path: files[path] for path in reversed(files) if path not in self.found and not imports.installed(path)}
        for path, root in imports.with_imports(new, self._roots, Path.read_bytes).items():
            if path in self.found:
                continue
            self.found[path] = None
            code = path.read_text(errors="replace")
            if "sys.path" in code:
                self._add_roots(path, _QUOTED.findall(code))
                self._add_modules(imports.with_imports({path: root}, self._roots, Path.read_bytes))

    def _add_roots(self, path: Path, quoted: Sequence[str]) -> None:
        """Search for modules in every folder that a file which changes `sys.path` could mean."""
        candidates = []
        for base in (self._folder, *path.parents[:3]):
            candidates += [Path(os.path.normpath(base / name)) for name in (".", *quoted)]
            candidates += [Path(os.path.normpath(base / name.lstrip("/"))) for name in quoted]
        folders = [folder for folder in dict.fromkeys(candidates) if os.path.isdir(folder)]  # noqa: PTH112
        self._roots += [folder for folder in folders if not imports.installed(folder)]
