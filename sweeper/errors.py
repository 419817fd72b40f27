"""The error a user's mistake raises, and help with wording it."""

import difflib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Refusal(Exception):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests what was meant by `name`."""
    names = sorted(set(known))
    close = difflib.get_close_matches(name, names, n=1) or [n for n in names if n.endswith(f".{name}")]
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(names[:40])}." if names else ""


def explain(error: "ValidationError", prefix: str = "") -> Refusal:
    """Turn pydantic's findings into one line a key."""
    lines: dict[str, str] = {}
    for found in error.errors():
        key = prefix + ".".join(str(part) for part in found["loc"])
        message = found["msg"].removeprefix("Value error, ")
        if found["type"] == "literal_error":
            options = re.findall(r"'([^']*)'", found["ctx"]["expected"])
            message = f"unknown name. {nearest(str(found['input']), options)}"
        shown = "" if isinstance(found["input"], dict) else f"={found['input']}"
        lines.setdefault(key, f"{key}{shown}: {message[0].lower()}{message[1:]}" if key else message)
    return Refusal("\n".join(lines.values()))


def failure_kind(error: str) -> str:
    """Errors that differ only in their numbers are alike."""
    return re.sub(r"[\d.]+", "", error)


def redact(text: str) -> str:
    """Hide the credentials of every URI in `text`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    return re.sub(r"(?i)([?&](?:\w*token|\w*password|\w*secret|\w*key|sig\w*)=)[^&\s]+", r"\1***", text)


def cause(error: BaseException) -> str:
    """A library's error as one short line that is safe to show."""
    return redact(str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
