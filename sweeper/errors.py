"""The error that a user's mistake raises, and helpers for wording messages."""

import difflib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sweeper import credentials

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_CHOICES_SHOWN = 40
MAX_CAUSE_LENGTH = 300


class Refusal(Exception):
    """The input cannot be used. The message names the cause and the remedy, and is shown without a traceback."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests which of the `known` names was meant by `name`, or else lists them."""
    names = sorted(set(known))
    if not names:
        return ""
    similar = difflib.get_close_matches(name, names, n=1)
    if not similar:
        similar = [candidate for candidate in names if candidate.endswith(f".{name}")]
    if similar:
        return f"Did you mean {similar[0]}?"
    return f"Choose from: {', '.join(names[:MAX_CHOICES_SHOWN])}."


def explain(error: "ValidationError", prefix: str = "") -> Refusal:
    """Turn pydantic's validation error into a refusal with one line for each offending key."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        key = prefix + ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            options = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
            message = f"unknown name. {nearest(str(problem['input']), options)}"
        if key:
            setting = key if isinstance(problem["input"], dict) else f"{key}={problem['input']}"
            message = f"{setting}: {message[0].lower()}{message[1:]}"
        lines.setdefault(key, message)
    return Refusal("\n".join(lines.values()))


def failure_kind(error: str) -> str:
    """Return an error message without its numbers, so that errors that differ only in those compare equal."""
    return re.sub(r"[\d.]+", "", error)


def redact(text: str) -> str:
    """Hide the credentials in `text`: those of every URI, and all that are known or can be recognised."""
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", credentials.hidden(text))
    return re.sub(r"(?i)([?&](?:\w*token|\w*password|\w*secret|\w*key|sig\w*)=)[^&\s]+", r"\1***", text)


def cause(error: BaseException) -> str:
    """Return a library's error as one short line without credentials."""
    message = redact(str(error).strip() or type(error).__name__)
    return message.splitlines()[0][:MAX_CAUSE_LENGTH].rstrip(".")


def printable(text: str) -> str:
    """Replace the control characters in `text`, so that printing it cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
