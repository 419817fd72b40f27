"""Recognising tokens, keys and passwords, so that trials can have them and nothing that is stored or shown does."""

import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

MASK = "***"
SHORTEST = 6  # Hiding a shorter text wherever it occurs would garble logs.
PLACEHOLDER = re.compile(r"\{secret:(\w+)\}")
"""In a spec, this stands for the credential in the environment variable that it names."""

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CREDENTIAL_NAME = re.compile(
    r"(^|_)((api|access|secret|private|auth|account|subscription|license|wandb|openai|anthropic|aws|azure|gemini|google"
    r"|cohere|mistral|groq|hf|comet|neptune)_?key(_id)?|pass(word|wd|phrase)|secret|credentials?|authorization"
    r"|(hf|hub|huggingface|auth|access|api|bearer|session|refresh|github|gitlab|gh|slack|bot|tracking)_?token)$"
)
_MAYBE_CREDENTIAL_NAME = re.compile(r"(^|_)(token|pat|pwd)$|^_*(auth|pass)$")  # as in `pad_token` too
_RANDOM_KEY = re.compile(r"(?i)(?=.*[a-z0-9]{16})(?=.*\d)[\w+/=-]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""A bare `key` mostly names an object in a bucket or a field, so only a value of this form is a credential there."""
_FILE_ENDING = re.compile(r"\.[a-z]{1,8}$")
_ABOUT_PASSWORDS = re.compile(r"(?i).*[a-z][ _.-]?(password|secret)")
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z]*+([ _'-][A-Za-z][a-z]*+)*+[.?!]?")
_CREDENTIAL_FILE = re.compile(
    r"(?i)\.env(\..*)?|.*\.(env|pem|key|p12|pfx)|\.?(netrc|pgpass|pypirc|npmrc|git-credentials)|id_(rsa|ed25519|ecdsa)"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|api[_-]?keys?|token|service[_-]account|kaggle)"
    r"(\.(ya?ml|json|toml|ini|cfg|txt))?"
)
_KNOWN_FORMS = re.compile(
    r"(?<![\w-])(hf_[A-Za-z0-9]{20,}|sk-(?=[\w-]{0,200}\d)[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|wandb_v1_\w{20,})"
    r"|Bearer ([\w.~+/=-]{8,})"
    r"|://[^/\s:@]*+:([^/\s]+)@"
    r"|://([\w-]{20,}+)@"
    r"|://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})"
    r"|[?&](?i:\w{0,30}(?:token|password|secret|key)|sig\w{0,30})=([^&\s'\"]+)"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)["']?\]?(?:[ \t]*+[:=][ \t]*+|(?P<space>[ \t]++))"""
    r"""(?=(?P<quote>["'])(?P<quoted>[^"'\n]{1,4096}+)(?P=quote)|(?P<bare>[^\s"',;]{1,4096}+))"""
)
_HINT = re.compile(r"(?i)key|token|pass|secret|credential|auth|pwd|pat\b")
_HINTS_IN_A_LINE = ("key", "token", "pass", "secret", "credential", "auth", "pwd", "_pat", "://", "hf_", "sk-", "ghp_",
                    "gho_", "ghu_", "ghs_", "ghr_", "glpat-", "xox", "akia", "asia", "aiza", "wandb_v1", "bearer",
                    "?sig", "&sig")  # fmt: skip
_NOT_A_VALUE = re.compile(
    r"""(?i:true|false|null|none)
    | [*<{%(\[].*                                     # a mask, or a template's field
    | \$([{(].*|([A-Z0-9_]+|[a-z0-9_]+)(\W.*)?)       # a shell's variable
    | [\w.]+[(\[](.*[)\](\[])?                        # a call or an index
    | [~.]+/.* | /([A-Za-z][a-z0-9._-]*(/.*)?)?       # a path
    | (?i:.*\.(json|ya?ml|txt|pem))""",
    re.VERBOSE,
)

_known: set[str] = set()
"""These are the credentials that this process has come across."""


def is_credential(name: str, value: Any) -> bool:
    """Return whether a setting or a variable holds a credential, rather than nothing or a reference to one."""
    if not isinstance(value, str) or not value or _NOT_A_VALUE.fullmatch(value):
        return False
    words = re.sub(r"[^a-z0-9]+", "_", _CAMEL_HUMP.sub("_", name).lower())
    if _CREDENTIAL_NAME.search(words):
        return True
    if words.strip("_") == "key":
        return bool(_RANDOM_KEY.fullmatch(value))
    looks_random = len(value) >= 12 and re.search(r"\d", value) and re.fullmatch(r"[\w.:+/=-]+", value)
    return bool(looks_random and _MAYBE_CREDENTIAL_NAME.search(words) and not _FILE_ENDING.search(value))


def is_credential_file(name: str) -> bool:
    """Return whether a file is named like one that holds credentials, such as `secrets.yaml` or `.env`."""
    return bool(_CREDENTIAL_FILE.fullmatch(name))


def found_in(text: str, is_code: bool = False) -> dict[str, str]:
    """Return the credentials in a text, each with the name that it is assigned to, or "" if its form gave it away.

    In code, a value without quotes is an expression and no credential.
    """
    found = {}
    text = PLACEHOLDER.sub(MASK, text)
    text = _lines_with_hints(text)
    for match in _KNOWN_FORMS.finditer(text):
        value = match[match.lastindex or 0]
        if not _NOT_A_VALUE.fullmatch(value):
            found[value] = ""
    for match in _ASSIGNMENT.finditer(text):
        name = match["name"]
        if not _HINT.search(name) or (match["space"] and not name.startswith("--")):
            continue
        value = match["quoted"] or ("" if is_code else match["bare"])
        if not value.startswith("--") and value != "Bearer" and is_credential(name, value):
            found[value] = name
    return found


def _lines_with_hints(text: str) -> str:
    """Return the lines of a text that may hold a credential. Searching only those is many times quicker."""
    lower = text.lower()
    if len(lower) != len(text):
        return text
    lines = {}
    for hint in _HINTS_IN_A_LINE:
        end = 0
        while (place := lower.find(hint, end)) >= 0:
            start = lower.rfind("\n", 0, place) + 1
            end = lower.find("\n", place) % (len(lower) + 1)
            lines[start] = text[start:end]
    return "\n".join(lines[start] for start in sorted(lines))


def found_in_file(name: str, text: str) -> set[str]:
    """Return the credentials in a file, which are left out of its hash and erased from whatever trials write.

    In a file that is named for them, any long word with a digit is one. In any other, plain words under a name such as
    `forgot_password` are more likely a label. They count as data, and are masked only in the stored copy of the file.
    """
    assigned = found_in(text, is_code=name.endswith(".py"))
    if not is_credential_file(name):
        return {value for value, key in assigned.items() if not _may_be_a_label(key, value)}
    found = set(assigned)
    if not name.startswith(".env"):  # That names its values, and may hold settings too.
        found.update(word for word in re.findall(r"[\w+/.-]{16,}", text) if re.search(r"\d", word) and word[0] != "/")
    return found


def _may_be_a_label(name: str, value: str) -> bool:
    """Return whether a name only ends in "password" or "secret", and its value is plain words."""
    return bool(_ABOUT_PASSWORDS.fullmatch(name) and _PLAIN_WORDS.fullmatch(value))


def remember(values: Iterable[str]) -> None:
    """Have `hidden` and `erase_from` hide these credentials too."""
    _known.update(values)


def _all_known() -> list[str]:
    """Return the remembered credentials and those in environment variables, the longest first."""
    in_variables = {value for name, value in os.environ.items() if _HINT.search(name) and is_credential(name, value)}
    return sorted((value for value in _known | in_variables if _is_distinctive(value)), key=len, reverse=True)


def _is_distinctive(value: str) -> bool:
    """Return whether a credential is unlikely to occur by chance, as a short one, a word or a number would."""
    is_plain = value.isdigit() or (value.isalpha() and value.islower())
    return len(value) >= (2 * SHORTEST if is_plain else SHORTEST)


def hidden(text: str, is_code: bool = False) -> str:
    """Return a text with a mask in place of each credential that is known or can be recognised."""
    for value in _all_known():
        text = text.replace(value, MASK)
    for value in sorted(found_in(text, is_code), key=len, reverse=True):
        if _is_distinctive(value):
            text = text.replace(value, MASK)
        else:  # It is hidden only where it is assigned.
            text = re.sub(rf"""((?i:key|token|pass\w*|secret)["']?[ :=]+["']?){re.escape(value)}""", rf"\1{MASK}", text)
    return text


def erase_from(files: Iterable[Path]) -> list[Path]:
    """Overwrite the known credentials in files, and return the files that had any.

    Each becomes as many asterisks, which leaves a pickle or a model readable.
    """
    values = [value.encode(errors="replace") for value in _all_known()]
    if not values:
        return []
    changed = []
    for path in files:
        if path.is_symlink() or not path.is_file() or not path.stat().st_size:
            continue
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            present = [value for value in values if content.find(value) >= 0]
        if present:
            _overwrite(path, present)
            changed.append(path)
    return changed


def _overwrite(path: Path, values: list[bytes]) -> None:
    """Replace a file by a copy without the values. The file itself may be a hard link to one of the user's."""
    copy = path.with_name(f".{path.name}.erased")
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for value in values:
            while (start := content.find(value, 0)) >= 0:
                content[start : start + len(value)] = b"*" * len(value)
    copy.replace(path)


def concealed(value: Any, secrets: Mapping[str, str]) -> Any:
    """Return a value with `{secret:NAME}` in place of each of these credentials, at any depth."""

    def conceal(text: str) -> str:
        for name in sorted(secrets, key=lambda name: -len(secrets[name])):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secrets[name])}(?![A-Za-z0-9])", f"{{secret:{name}}}", text)
        return text

    return _with_texts_changed(value, conceal)


def revealed(value: Any, secrets: Mapping[str, str]) -> Any:
    """Return a value with the credential in place of each `{secret:NAME}`, at any depth."""
    return _with_texts_changed(value, lambda text: PLACEHOLDER.sub(lambda match: secrets.get(match[1], match[0]), text))


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """Return a value with a function applied to each text in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return type(value)({key: _with_texts_changed(part, change) for key, part in value.items()})
    if type(value) in (list, tuple):
        return type(value)(_with_texts_changed(part, change) for part in value)
    return value
