"""The files that a command's results depend on: its scripts, what they import, and the configuration beside them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sweeper import storage
from sweeper.objectives import imports

SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".rb", ".pl", ".lua", ".m", ".awk", ".jar",
           ".ipynb")  # fmt: skip
CONFIGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
FOLDERS = ("conf", "config", "configs")
COMPUTED_IMPORT = re.compile(r"\b(import_module|__import__|spec_from_file_location)\(")
_SETTINGS = re.compile(r"conf|cfg|param|setting|args|option", re.I)
_OUTPUT = re.compile(
    r"(?<![a-z])((result|metric|score|output|log|pred)s?|out|predictions|history|summary|lock)(?![a-z])", re.I
)
_WRITES = re.compile(r"""["'][wax]b?["']|write|dump|save|\bout""")
_CONFIG_NAME = re.compile(r"[\w./-]+\.(?:ya?ml|toml|ini|cfg|gin)\b")
_QUOTED = re.compile(r"""["']([\w./-]+)(?=["'{%])""")


def file_named(folder: Path, word: str) -> Path | None:
    with suppress(OSError, ValueError):
        if (path := Path(os.path.normpath(folder / storage.expanded(word)))).is_file():
            return path
    return None


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.stat().st_size < 1e6 else ""


@dataclass
class Finder:
    folder: Path
    """Where the command runs."""
    roots: list[Path]
    """Where Python looks for modules."""
    found: dict[Path, None] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path, search_path: str) -> "Finder":
        roots = [folder, *(folder / entry for entry in search_path.split(os.pathsep) if entry), folder / "src"]
        return cls(folder, [root for root in roots if not imports.installed(root)])

    def of_command(self, words: Sequence[str], is_sweep: Callable[[Path], bool]) -> list[Path]:
        """The first is the script, if there is one. Sweeps' own files are left out, or a new seed would rerun all."""
        self._scripts(words, self.folder)
        scripts = list(self.found)
        code = "\n".join(map(_text, scripts))
        self.roots += [script.parent for script in scripts[:1]]
        for before, word in zip(["", *words], words):
            self._named_config(word.rpartition("=")[2], f"{before * before.startswith('-')} {word}")
        for name in _CONFIG_NAME.findall(code):
            self._named_config(name, name)
        for path in self._beside(scripts, code, words):
            if not is_sweep(path):
                self._config(path)
        return list(self.found)

    def of_value(self, name: str, value: str) -> list[Path]:
        """The script, module or configuration that a parameter names, and what that names in turn."""
        if path := file_named(self.folder, value):
            self._scripts([value] * (path.suffix.lower() in SCRIPTS), self.folder)
            self._named_config(value, f"{name} {value}")
        elif re.fullmatch(r"\w+([.:]\w+)+", value):
            self._modules(imports.module_files(re.split("[.:]", value), self.roots))
        return list(self.found)

    def _scripts(self, words: Sequence[str], folder: Path) -> None:
        """What a shell script names is followed too."""
        for before, word in zip(["", *words], words):
            if before == "-m" and re.fullmatch(r"[\w.]+", word):
                self._modules(imports.module_files([*word.split("."), "__main__"], self.roots))
            elif (path := file_named(folder, word.rpartition("=")[2])) is None:
                continue
            elif path.suffix == ".py":
                self._modules({path: path.parent})
            elif path not in self.found and not imports.installed(path):
                program = not before and "/" in word and path.is_relative_to(folder) and path.parent.name != "bin"
                if path.suffix.lower() in SCRIPTS or program:
                    self.found[path] = None
                    mentioned = re.findall(r"[\w./-]+", re.sub(r"\$\w+/", " ", _text(path)))
                    for base in (folder, path.parent, path.parent.parent):
                        self._scripts([".", *(word.lstrip("/") or "." for word in mentioned)], base)

    def _modules(self, files: imports.Files) -> None:
        """Code that changes `sys.path`, or imports by a computed name, is taken to mean any folder that it names."""
        new = {path: files[path] for path in reversed(files) if path not in self.found and not imports.installed(path)}
        for path, root in imports.neighbours(new, self.roots, Path.read_bytes).items():
            if path in self.found:
                continue
            self.found[path] = None
            names = dict.fromkeys(_QUOTED.findall(code := _text(path)))
            if "sys.path" in code:
                bases = (self.folder, *path.parents[:3])
                named = (Path(os.path.normpath(base / name.lstrip("/"))) for base in bases for name in (".", *names))
                self.roots += [one for one in dict.fromkeys(named) if os.path.isdir(one)]  # noqa: PTH112
                self._modules(imports.neighbours({path: root}, self.roots, Path.read_bytes))
            for name in names if COMPUTED_IMPORT.search(code) else ():
                parts = [part for part in re.split("[./]", name) if part]
                self._modules(imports.module_files(parts, [root, *self.roots]))
                for base in (root, *self.roots) if parts else ():
                    self._modules(dict.fromkeys(sorted(base.joinpath(*parts).glob("*.py"), reverse=True), base))

    def _named_config(self, name: str, context: str) -> None:
        path = file_named(self.folder, name)
        if path and path.suffix in (*CONFIGS, ".json") and (_SETTINGS.search(context) or not _OUTPUT.search(context)):
            self._config(path)

    def _config(self, path: Path) -> None:
        """With the files that it includes, and the modules that it names, as Hydra's `_target_` does."""
        if path in self.found:
            return
        self.found[path] = None
        for name in _CONFIG_NAME.findall(text := _text(path)):
            included = file_named(path.parent, name) or file_named(self.folder, name)
            if included and not _OUTPUT.search(included.name):
                self._config(included)
        for name in dict.fromkeys(re.findall(r"""[:=] *["']?([A-Za-z_]\w*(?:\.\w+)+)""", text)):
            self._modules(imports.module_files(name.split("."), self.roots))

    def _beside(self, scripts: Sequence[Path], code: str, words: Sequence[str]) -> Iterable[Path]:
        """JSON beside a script may be its output: it counts if read, or if named like settings and not written."""
        declared = re.findall(r"""config[_-](?:path|dir)[ =]+["']?([\w./-]+)""", f"{code} {' '.join(words)}")
        beside = scripts[0].parent if scripts else self.folder
        for path in sorted(path for path in beside.iterdir() if path.is_file() and not path.name.startswith(".")):
            writes = [bool(_WRITES.search(line)) for line in code.splitlines() if path.name in line]
            settings = bool(_SETTINGS.search(path.name))
            wanted = path.suffix in CONFIGS or (path.suffix == ".json" and (not all(writes) if writes else settings))
            yield from [path] * (wanted and (settings or not _OUTPUT.search(path.name)))
        for name in dict.fromkeys([*FOLDERS, *declared]):
            if (inner := Path(os.path.normpath(beside / name))).is_dir():
                # Where the configuration lies among other things, a run's outputs may lie there too.
                members = inner.glob("*") if beside.is_relative_to(inner) else storage.members(inner)
                kinds = CONFIGS if beside.is_relative_to(inner) else (*CONFIGS, ".json")
                yield from sorted(path for path in members if path.suffix in kinds and path.is_file())
