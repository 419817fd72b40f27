"""What a Hydra app's configuration says about how to call it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sweeper.errors import Refusal

_MAIN = re.compile(r"hydra\.main|from hydra import .*\bmain\b")
_PATH_IN_CODE = re.compile(r"""(?:config_path["']?\s*[=:]\s*|hydra\.main\(\s*)["']([^"']*)["']""")
_PATH_OPTIONS = ("--config-path", "-cp", "--config-dir", "-cd")
_MULTIRUN = re.compile(r"(?i)\bmode\W{1,4}multirun")


def uses_hydra(scripts: Mapping[Path, str]) -> bool:
    """Return whether one of the scripts, which are given with their code, is a Hydra app."""
    return any(_MAIN.search(code) for code in scripts.values())


@dataclass(frozen=True)
class HydraApp:
    """The config groups of an app, and whether it would run a sweep of its own."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    """Each group has the names of its options."""
    in_defaults: frozenset[str] = frozenset()
    """A defaults list has these groups already."""
    is_multirun: bool = False

    @classmethod
    def of(
        cls, words: Sequence[str], folder: Path, scripts: Mapping[Path, str], sources: Mapping[Path, str]
    ) -> "HydraApp":
        """Read an app's configuration from the project's `sources`. Refuse a command that asks for several jobs."""
        after_script = words[next((index for index, word in enumerate(words) if word.endswith(".py")), len(words)) :]
        if "--multirun" in words or "-m" in after_script or any(map(_MULTIRUN.search, words)):
            raise Refusal(
                "command: with --multirun, one trial would run several jobs. Remove it, and give the values to "
                "sweeper instead, as in lr=0.1,0.01."
            )
        groups: dict[str, list[str]] = {}
        primary = []
        is_multirun = False
        for top in _config_folders(words, folder, scripts):
            for path, text in sources.items():
                if path.suffix in (".yaml", ".yml") and path.is_relative_to(top):
                    is_multirun |= bool(_MULTIRUN.search(text))
                    if path.parent == top:
                        primary.append(text)
                    else:
                        groups.setdefault(path.parent.relative_to(top).as_posix(), []).append(path.stem)
        listed = re.findall(r"(?m)(?:^\s*-|[\[,])\s*(?:optional |override )?([\w/]+)\s*:", "\n".join(primary))
        return cls({group: sorted(set(names)) for group, names in groups.items()}, frozenset(listed), is_multirun)

    def prefix_to_add(self, name: str) -> str:
        """Return the prefix with which the app takes a key whether or not its configuration has it."""
        group = name.partition("@")[0]
        if group not in self.groups:
            return "++"
        return "" if name in self.in_defaults else "+"


def _config_folders(words: Sequence[str], folder: Path, scripts: Mapping[Path, str]) -> list[Path]:
    """Return the folders that Hydra looks in, by the command's options and the scripts' calls."""
    mains = [path for path, code in scripts.items() if _MAIN.search(code)]
    homes = [path.parent for path in mains] or [folder]
    parts = [part for word in words for part in word.split("=", 1)]
    names = [value for option, value in itertools.pairwise(parts) if option in _PATH_OPTIONS]
    names += [name for path in mains for name in _PATH_IN_CODE.findall(scripts[path])]
    names = names or ["conf", "config", "configs"]
    return list(dict.fromkeys((base / name).resolve() for name in names for base in (*homes, folder)))
