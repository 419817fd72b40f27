"""The files that a command's results depend on: its scripts, what they import, and the configuration beside them."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sweeper import storage
from sweeper.objectives import imports

SCRIPTS = (
    ".py",
    ".sh",
    ".bash",
    ".r",
    ".jl",
    ".js",
    ".mjs",
    ".ts",
    ".rb",
    ".pl",
    ".lua",
    ".m",
    ".awk",
    ".jar",
    ".ipynb",
)
CONFIGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
FOLDERS = ("conf", "config", "configs")
_SETTINGS = re.compile(r"conf|cfg|param|setting|args|option", re.I)
_OUTPUT = re.compile(r"result|metric|score|output|\bout\b|\blogs?\b|pred|history|summary|lock", re.I)
_SWEEP = re.compile(rb"(?m)^(\{?\s*[\"']?(program|objective)[\"']?|command(\.\w+)?|grid|without|seeds)\s*:")


def _file(folder: Path, word: str) -> Path | None:
    with suppress(OSError, ValueError):
        if (path := Path(os.path.normpath(folder / storage.expanded(word)))).is_file():
            return path
    return None


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.stat().st_size < 1e6 else ""


def _scripts(words: Sequence[str], folder: Path, roots: Sequence[Path], found: dict[Path, None]) -> None:
    """What a shell script names is followed too."""
    for before, word in zip(["", *words], words):
        if before == "-m" and re.fullmatch(r"[\w.]+", word):
            named = {**imports.module_files([*word.split("."), "__main__"], roots)}
        else:
            path = _file(folder, word.rpartition("=")[2])
            program = path and not before and "/" in word and path.is_relative_to(folder) and path.parent.name != "bin"
            named = {path: path.parent} if path and (path.suffix.lower() in SCRIPTS or program) else {}
        for path in (path for path in reversed(named) if path not in found and not imports.installed(path)):
            found[path] = None
            if path.suffix == ".py":
                found |= dict.fromkeys(imports.neighbours({path: named[path]}, roots, Path.read_bytes))
            else:
                mentioned = ["", *re.findall(r"[\w./-]+", _text(path))]
                for base in (folder, path.parent):
                    _scripts([word.lstrip("/") or "." for word in mentioned], base, roots, found)


def _configs(scripts: Sequence[Path], words: Sequence[str], folder: Path) -> Iterable[Path]:
    """JSON beside a script is as likely its output, so that counts only if it is named like settings, or is read."""
    code = "\n".join(map(_text, scripts))
    for word in (*words, *re.findall(r"[\w./-]+\.(?:ya?ml|toml|ini|cfg|gin)\b", code)):
        if (path := _file(folder, word.rpartition("=")[2])) and path.suffix in (*CONFIGS, ".json"):
            yield from [path] * (not _OUTPUT.search(path.name))
    declared = re.findall(r"""config[_-](?:path|dir)[ =]+["']?([\w./-]+)""", f"{code} {' '.join(words)}")
    for beside in dict.fromkeys([script.parent for script in scripts[:1]] or [folder]):
        for path in sorted(path for path in beside.iterdir() if path.is_file() and not path.name.startswith(".")):
            lines = [line for line in code.splitlines() if path.name in line] if path.suffix == ".json" else []
            read = bool(lines) and not any(
                re.search(r"""["'][wax]b?["']|write|dump|save|out""", line) for line in lines
            )
            wanted = path.suffix in CONFIGS or (path.suffix == ".json" and (read or _SETTINGS.search(path.name)))
            yield from [path] * bool(wanted and (_SETTINGS.search(path.name) or not _OUTPUT.search(path.name)))
        for name in dict.fromkeys([*FOLDERS, *declared]):
            if (inner := Path(os.path.normpath(beside / name))).is_dir():
                # Where the configuration lies among other things, a run's outputs may lie there too.
                members = inner.glob("*") if beside.is_relative_to(inner) else storage.members(inner)
                kinds = CONFIGS if beside.is_relative_to(inner) else (*CONFIGS, ".json")
                yield from sorted(path for path in members if path.suffix in kinds and path.is_file())


def keyed(words: Sequence[str], folder: Path, search_path: str) -> list[Path]:
    """The first is the script, if there is one. Sweeps' own files are left out, or adding a seed would rerun all."""
    roots = [folder, *(folder / entry for entry in search_path.split(os.pathsep) if entry), folder / "src"]
    found: dict[Path, None] = {}
    _scripts(words, folder, [root for root in roots if not imports.installed(root)], found)
    configs = (path for path in _configs(list(found), words, folder) if not _SWEEP.search(path.read_bytes()))
    return list(found | dict.fromkeys(configs))
