"""A command as it was written, and the words that it becomes for one trial. No shell takes part."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from sweeper.errors import Refusal, nearest

TRIAL_PLACEHOLDERS = ("seed", "dir")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_][\w./-]*)\}")
_HYDRA_KEYWORDS = ("true", "false", "null", "inf", "nan")
_OPERATORS = {"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1"}
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")


def placeholders(text: str) -> list[str]:
    """Return the names that stand in braces in a text, such as `seed` in `--seed {seed}`."""
    return [name for name in _PLACEHOLDER.findall(text) if name]


def _sole_placeholder(text: str) -> str | None:
    """Return the name if a text is one placeholder and nothing else."""
    match = _PLACEHOLDER.fullmatch(text)
    return match[1] if match else None


def text_of(value: Any) -> str:
    """Return a value as one word of a command line."""
    return json.dumps(value) if isinstance(value, dict) else str(value)


def filled(text: str, values: Mapping[str, Any]) -> str:
    """Return a text with its placeholders replaced by values, and doubled braces by single ones."""

    def fill(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0][0]
        value = values[match[1]]
        return ",".join(map(text_of, value)) if isinstance(value, list | tuple) else text_of(value)

    return _PLACEHOLDER.sub(fill, text)


def hydra_text(value: Any) -> str:
    """Return a value in the grammar of Hydra's overrides. Text is quoted unless Hydra would read it as text anyway."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_text(part)}" for key, part in value.items()) + "}"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return repr(value)
    if re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_/.-]*", value) and value.lower() not in _HYDRA_KEYWORDS:
        return value
    # Backslashes are doubled only where they precede `${`, which OmegaConf would interpolate, or a quote.
    escaped = re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", value)
    escaped = re.sub(r"(\\*)'", r"\1\1\\'", escaped)
    escaped = re.sub(r"(\\+)\Z", r"\1\1", escaped)
    return f"'{escaped}'"


@dataclass(frozen=True)
class Template:
    """A command line whose placeholders have not been filled in."""

    variables: dict[str, str]
    """These environment variables stood before the program, as `NAME=value`."""
    words: list[str]

    @classmethod
    def of(cls, line: str) -> "Template":
        """Split a command line as a shell would, and refuse what only a shell could run."""
        try:
            words = shlex.split(line.replace("\\\n", " "))
        except ValueError as error:
            raise Refusal(f"command={line}: {str(error).lower()}.") from None
        variables = {}
        while words and re.match(r"[A-Za-z_]\w*=", words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        if not words:
            raise Refusal('command names no program. Write it as command="python train.py".')
        if operators := [word for word in words if word in _OPERATORS]:
            raise Refusal(f"command: no shell reads it, so {operators[0]} has no meaning. Put that line in a script.")
        for shell, flag, script in zip(words, words[1:], words[2:]):
            if PurePath(shell).name in _SHELLS and re.fullmatch(r"-\w*c", flag) and placeholders(script):
                name = placeholders(script)[0]
                raise Refusal(f'command: a shell would run the value of {{{name}}}. Give it after the script, as "$0".')
        return cls(variables, words)

    @property
    def placed(self) -> set[str]:
        """Return the names that have a placeholder in the command."""
        return {name for text in (*self.words, *self.variables.values()) for name in placeholders(text)}

    def filled_words(self, values: Mapping[str, Any], style: str) -> list[str]:
        """Return the words with values in place of their placeholders."""
        if unknown := self.placed - values.keys():
            name = min(unknown)
            raise Refusal(f"command: {{{name}}} is no parameter. {nearest(name, values)} Write {{{{ for a brace.")
        return [part for word in self.words for part in _filled_word(word, values, style)]

    def filled_texts(self, values: Mapping[str, Any]) -> list[str]:
        """Return those words and variables that have placeholders, with values in their place."""
        return [filled(text, values) for text in (*self.words, *self.variables.values()) if placeholders(text)]


def with_trial_values(params: Mapping[str, Any], of_trial: Mapping[str, Any]) -> dict[str, Any]:
    """Return parameters with `{seed}` and `{dir}` filled in. A text that is only `{seed}` becomes the number."""
    filled_in = dict(params)
    for name, value in params.items():
        if value == "{seed}":
            filled_in[name] = of_trial["seed"]
        elif isinstance(value, str):
            filled_in[name] = re.sub(r"\{(seed|dir)\}", lambda match: str(of_trial[match[1]]), value)
    return filled_in


def _filled_word(word: str, values: Mapping[str, Any], style: str) -> list[str]:
    """Return what one word of a template becomes. A list that stands alone becomes a word for each item."""
    name = _sole_placeholder(word)
    if name and isinstance(values[name], list | tuple):
        return [text_of(item) for item in values[name]]
    key, _, assigned = word.partition("=")
    name = _sole_placeholder(assigned)
    if name and style == "hydra" and not key.startswith("-"):
        return [f"{key}={hydra_text(values[name])}"]
    return [filled(word, values)]
