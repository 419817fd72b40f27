"""The files that a command's results depend on: its scripts, what they import, and the configuration beside them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sweeper import storage
from sweeper.objectives import imports

SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".rb", ".pl", ".lua", ".m", ".awk", ".jar",
           ".ipynb")  # fmt: skip
CONFIGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
CONFIG_FOLDERS = ("conf", "config", "configs")
MAX_TEXT_BYTES = 1e6
COMPUTED_IMPORT = re.compile(r"\b(import_module|__import__|spec_from_file_location)\(")
_NAMED_LIKE_SETTINGS = re.compile(r"conf|cfg|param|setting|args|option", re.I)
_NAMED_LIKE_OUTPUT = re.compile(
    r"(?<![a-z])((result|metric|score|output|log|pred)s?|out|predictions|history|summary|lock)(?![a-z])", re.I
)
_WRITES = re.compile(r"""["'][wax]b?["']|write|dump|save|\bout""")
_CONFIG_NAME = re.compile(r"[\w./-]+\.(?:ya?ml|toml|ini|cfg|gin)\b")
_CONFIG_FOLDER_NAME = re.compile(r"""config[_-](?:path|dir)[ =]+["']?([\w./-]+)""")
_DOTTED_VALUE = re.compile(r"""[:=] *["']?([A-Za-z_]\w*(?:\.\w+)+)""")
_QUOTED = re.compile(r"""["']([\w./-]+)(?=["'{%])""")


def file_named(folder: Path, word: str) -> Path | None:
    """Return the file that a word names as seen from a folder, or None if it names none."""
    with suppress(OSError, ValueError):
        path = Path(os.path.normpath(folder / storage.expanded(word)))
        if path.is_file():
            return path
    return None


def _text(path: Path) -> str:
    """Return a file's text, to be searched for names. A large file counts as empty."""
    return path.read_bytes().decode(errors="replace") if path.stat().st_size < MAX_TEXT_BYTES else ""


def _may_be_input(name: str) -> bool:
    """Return whether a name sounds like settings, or at least not like a program's output."""
    return bool(_NAMED_LIKE_SETTINGS.search(name)) or not _NAMED_LIKE_OUTPUT.search(name)


@dataclass
class Finder:
    """Collect the files of a command, by following the names in its words and in the files found so far."""

    folder: Path
    """The command runs in this folder."""
    roots: list[Path]
    """Python looks for modules in these folders."""
    found: dict[Path, None] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path, search_path: str) -> "Finder":
        """Return a finder for a command that runs in a folder, with `search_path` as its PYTHONPATH."""
        roots = [folder, *(folder / entry for entry in search_path.split(os.pathsep) if entry), folder / "src"]
        return cls(folder, [root for root in roots if not imports.installed(root)])

    def of_command(self, words: Sequence[str], is_sweep: Callable[[Path], bool]) -> list[Path]:
        """Return a command's files, its script first. Sweeps' own files are left out, or a new seed would rerun all."""
        self._add_scripts(words, self.folder)
        scripts = list(self.found)
        code = "\n".join(map(_text, scripts))
        if scripts:
            self.roots.append(scripts[0].parent)
        for previous, word in zip(["", *words], words):
            flag = previous if previous.startswith("-") else ""
            self._add_named_config(word.rpartition("=")[2], context=f"{flag} {word}")
        for name in _CONFIG_NAME.findall(code):
            self._add_named_config(name, context=name)
        home = scripts[0].parent if scripts else self.folder
        for path in [*_configs_in(home, code), *_configs_below(home, f"{code} {' '.join(words)}")]:
            if not is_sweep(path):
                self._add_config(path)
        return list(self.found)

    def of_value(self, name: str, value: str) -> list[Path]:
        """Return the script, module or configuration that a parameter's value names, and what that names in turn."""
        if path := file_named(self.folder, value):
            if path.suffix.lower() in SCRIPTS:
                self._add_scripts([value], self.folder)
            self._add_named_config(value, context=f"{name} {value}")
        elif re.fullmatch(r"\w+([.:]\w+)+", value):
            self._add_modules(imports.module_files(re.split("[.:]", value), self.roots))
        return list(self.found)

    def _add_scripts(self, words: Sequence[str], folder: Path) -> None:
        """Add the scripts and modules that some words name as seen from a folder."""
        for previous, word in zip(["", *words], words):
            if previous == "-m" and re.fullmatch(r"[\w.]+", word):
                self._add_modules(imports.module_files([*word.split("."), "__main__"], self.roots))
                continue
            path = file_named(folder, word.rpartition("=")[2])
            if path is None:
                continue
            if path.suffix == ".py":
                self._add_modules({path: path.parent})
            elif path not in self.found and not imports.installed(path):
                is_program = not previous and "/" in word and path.is_relative_to(folder) and path.parent.name != "bin"
                if path.suffix.lower() in SCRIPTS or is_program:
                    self._add_other_script(path, folder)

    def _add_other_script(self, path: Path, folder: Path) -> None:
        """Add a script that is not Python, such as a shell's, and the scripts that it names."""
        self.found[path] = None
        without_variables = re.sub(r"\$\w+/", " ", _text(path))
        words = [word.lstrip("/") or "." for word in re.findall(r"[\w./-]+", without_variables)]
        for base in (folder, path.parent, path.parent.parent):
            self._add_scripts([".", *words], base)  # the dot keeps the first word from counting as a program

    def _add_modules(self, files: imports.Files) -> None:
        """Add Python files and those that they import."""
        new = {path: files[path] for path in reversed(files) if path not in self.found and not imports.installed(path)}
        for path, root in imports.with_imports(new, self.roots, Path.read_bytes).items():
            if path in self.found:
                continue
            self.found[path] = None
            code = _text(path)
            quoted = list(dict.fromkeys(_QUOTED.findall(code)))
            if "sys.path" in code:
                self._add_roots(path, quoted)
                self._add_modules(imports.with_imports({path: root}, self.roots, Path.read_bytes))
            if COMPUTED_IMPORT.search(code):
                for name in quoted:
                    self._add_computed_import(name, root)

    def _add_roots(self, path: Path, quoted: Sequence[str]) -> None:
        """Search for modules in every folder that a file which changes `sys.path` could mean."""
        candidates = []
        for base in (self.folder, *path.parents[:3]):
            candidates += [Path(os.path.normpath(base / name.lstrip("/"))) for name in (".", *quoted)]
        # Unlike Path.is_dir, this does not raise for a name that is too long.
        self.roots += [folder for folder in dict.fromkeys(candidates) if os.path.isdir(folder)]  # noqa: PTH112

    def _add_computed_import(self, name: str, root: Path) -> None:
        """Add the module that a quoted text could name, or all modules of the folder that it could name."""
        parts = [part for part in re.split("[./]", name) if part]
        if not parts:
            return
        self._add_modules(imports.module_files(parts, [root, *self.roots]))
        for base in (root, *self.roots):
            modules = sorted(base.joinpath(*parts).glob("*.py"), reverse=True)
            self._add_modules(dict.fromkeys(modules, base))

    def _add_named_config(self, name: str, context: str) -> None:
        """Add the configuration file that a word names, unless the words around it sound like output."""
        path = file_named(self.folder, name)
        if path and path.suffix in (*CONFIGS, ".json") and _may_be_input(context):
            self._add_config(path)

    def _add_config(self, path: Path) -> None:
        """Add a configuration file, the files that it includes, and the modules that it names, as `_target_` does."""
        if path in self.found:
            return
        self.found[path] = None
        text = _text(path)
        for name in _CONFIG_NAME.findall(text):
            included = file_named(path.parent, name) or file_named(self.folder, name)
            if included and not _NAMED_LIKE_OUTPUT.search(included.name):
                self._add_config(included)
        for name in dict.fromkeys(_DOTTED_VALUE.findall(text)):
            self._add_modules(imports.module_files(name.split("."), self.roots))


def _configs_in(home: Path, code: str) -> Iterator[Path]:
    """Yield the configuration files that lie directly in a script's folder."""
    for path in sorted(home.iterdir()):
        if not path.is_file() or path.name.startswith(".") or not _may_be_input(path.name):
            continue
        if path.suffix in CONFIGS or (path.suffix == ".json" and _is_read(path.name, code)):
            yield path


def _is_read(name: str, code: str) -> bool:
    """Return whether some code seems to read a file. One that it never names counts if it is named like settings."""
    lines = [line for line in code.splitlines() if name in line]
    if not lines:
        return bool(_NAMED_LIKE_SETTINGS.search(name))
    return any(not _WRITES.search(line) for line in lines)


def _configs_below(home: Path, text: str) -> Iterator[Path]:
    """Yield the files of the usual configuration folders beside a script, and of those that `text` declares."""
    for name in dict.fromkeys([*CONFIG_FOLDERS, *_CONFIG_FOLDER_NAME.findall(text)]):
        folder = Path(os.path.normpath(home / name))
        if not folder.is_dir():
            continue
        if home.is_relative_to(folder):  # it holds the script too, and so perhaps the script's outputs
            yield from sorted(path for path in folder.glob("*") if path.suffix in CONFIGS and path.is_file())
        else:
            yield from (path for path in storage.members(folder) if path.suffix in (*CONFIGS, ".json"))
