"""A command as it was written, and the words that it becomes for one trial. No shell takes part."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from sweeper.errors import Refusal, nearest
from sweeper.objectives.command.options import Options

OWN = ("seed", "dir")
_PLACE = re.compile(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_][\w./-]*)\}")
_OPERATORS = {"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1"}
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")


def places(text: str) -> list[str]:
    return [name for name in _PLACE.findall(text) if name]


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value) if isinstance(value, dict) else str(value)


def filled(text: str, values: Mapping[str, Any]) -> str:
    def fill(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0][0]
        value = values[found[1]]
        return ",".join(map(text_of, value)) if isinstance(value, list | tuple) else text_of(value)

    return _PLACE.sub(fill, text)


def hydra_text(value: Any) -> str:
    """In Hydra's grammar. Text is quoted unless Hydra would read it as text anyway."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_text(part)}" for key, part in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value) if value is None or isinstance(value, bool) else repr(value)
    if re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_/.-]*", value) and value.lower() not in (
        "true",
        "false",
        "null",
        "inf",
        "nan",
    ):
        return value
    escaped = re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", value)  # OmegaConf would interpolate it
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + "\\'" * bool(found[2]), escaped) + "'"


@dataclass(frozen=True)
class Template:
    variables: dict[str, str]
    """What stood before the program, as `NAME=value`."""
    words: list[str]

    @classmethod
    def of(cls, line: str) -> "Template":
        try:
            words, variables = shlex.split(line.replace("\\\n", " ")), {}
        except ValueError as error:
            raise Refusal(f"command={line}: {str(error).lower()}.") from None
        while words and re.match(r"[A-Za-z_]\w*=", words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        if not words:
            raise Refusal('command names no program. Write it as command="python train.py".')
        if operator := next((word for word in words if word in _OPERATORS), None):
            raise Refusal(f"command: no shell reads it, so {operator} has no meaning. Put that line in a script.")
        for shell, flag, script in zip(words, words[1:], words[2:]):
            if PurePath(shell).name in _SHELLS and re.fullmatch(r"-\w*c", flag) and places(script):
                name = places(script)[0]
                raise Refusal(f'command: a shell would run the value of {{{name}}}. Give it after the script, as "$0".')
        return cls(variables, words)

    @property
    def placed(self) -> set[str]:
        return {name for text in (*self.words, *self.variables.values()) for name in places(text)}

    def line(self, params: Mapping[str, Any], own: Mapping[str, Any], style: str, options: Options) -> list[str]:
        """`own` holds the trial's seed and folder, which a parameter's text may name too."""
        params = {
            name: re.sub(r"\{(seed|dir)\}", lambda found: str(own[found[1]]), value)
            if isinstance(value, str)
            else value
            for name, value in params.items()
        }
        values = {**params, **own}
        words: list[str] = []
        for name in sorted(self.placed - values.keys()):
            raise Refusal(f"command: {{{name}}} is no parameter. {nearest(name, values)} Write {{{{ for a brace.")
        for word in self.words:
            alone = values[found[1]] if (found := _PLACE.fullmatch(word)) and found[1] else None
            key, _, place = word.partition("=")
            if isinstance(alone, list | tuple):
                words += map(text_of, alone)
            elif style == "hydra" and (found := _PLACE.fullmatch(place)) and found[1] and not key.startswith("-"):
                words.append(f"{key}={hydra_text(values[found[1]])}")
            else:
                words.append(filled(word, values))
        for name in options.ordered(name for name in params if name in OWN or name not in self.placed):
            if style == "hydra":
                words.append(f"{name}={hydra_text(params[name])}")
            else:
                words += options.words(name, params[name], joined=style == "wandb")
        return words
