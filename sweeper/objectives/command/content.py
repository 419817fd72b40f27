"""Which files can change a result, and what of their content can: a comment, a README or a plot cannot."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath

import yaml

from sweeper import credentials, storage
from sweeper.records import FOLDER_LINE

SCRIPTS = (".py", ".sh", ".bash", ".r", ".R", ".jl", ".js", ".mjs", ".ts", ".rb", ".pl", ".lua", ".m", ".awk")
CONFIGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
MODELS = (".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".weights.h5", ".pkl", ".joblib", ".pth.tar", "model.bin")
MAX_SOURCE_BYTES = 1e6  # A larger file is data, whatever its name.

_FOR_READERS = (".md", ".rst", ".tex", ".bib", ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".eps", ".gif", ".html",
                ".pptx", ".docx", ".ipynb", ".log", ".out", ".err")  # fmt: skip
_README = re.compile(r"(?i)(readme|licen[cs]e|copying|changelog|contributing|citation)(\.(md|rst|txt|cff))?")
_FOLDER_FOR_READERS = re.compile(r"(?i)docs?|fig(ure)?s?|plots?|paper|notes|notebooks?|reports?|results?|logs?|assets")
_PYTHON_PARTS = re.compile(
    r"""(?P<text>\"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\"|'''(?:[^'\\]++|\\.|'(?!''))*+'''
    |"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')
    |(?P<comments>[#\r\n](?:(?<=\#)[^\n]*+)?(?:[ \t]*+(?:\#[^\n]*+)?\r?\n)*+)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*+(#(?!!)[^\n]*+)?\n")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def is_source(name: str) -> bool:
    """Return whether a file is named like code or configuration."""
    return name.endswith((*SCRIPTS, *CONFIGS, ".json")) or credentials.is_credential_file(os.path.split(name)[1])


def is_readme(name: str) -> bool:
    """Return whether a file is a README, a licence or the like."""
    return bool(_README.fullmatch(name.rpartition("/")[2]))


def is_output_of_a_launch(data: bytes) -> bool:
    """Return whether a file holds what a launch printed, as text or with `--json`."""
    start = data[:2000]
    return f"\n{FOLDER_LINE}".encode() in start or bool(re.match(rb'\{"status": "\w+", "dir": ', start))


def may_be_for_readers(relative: str) -> bool:
    """Return whether a file is a document, a plot or a log at the top of a project or in a folder named for those."""
    if not relative.lower().endswith(_FOR_READERS):
        return False
    folders = PurePath(relative).parts[:-1]
    return not folders or bool(_FOLDER_FOR_READERS.fullmatch(folders[0]))


def is_mentioned(relative: str, is_in_code: Callable[[str], bool]) -> bool:
    """Return whether code may read a file: it has the file's name, its ending after a pattern, or its folder's name."""
    path = PurePath(relative)
    endings = [f"{before}{path.suffix}" for before in "*}\"'"]
    folders = [f"{before}{part}{after}" for part in path.parts[:-1] for before in "\"'/" for after in "\"'/"]
    return any(map(is_in_code, (*endings, *folders))) or (is_in_code(path.suffix) and is_in_code(path.name))


def without_comments(name: str, text: str) -> str:
    """Return the code or configuration in a file, without its comments and empty lines where its language is known."""
    if name.endswith(".py"):
        parts = _PYTHON_PARTS.split(f"\n{text}\n")  # These are code, a text or None, comments or None, code, and so on.
        triples = zip(parts[::3], parts[1::3], parts[2::3])
        return "".join(code + quoted if quoted else code.rstrip(" \t") + "\n" for code, quoted, _ in triples)
    if name.endswith((".yaml", ".yml")):
        with suppress(yaml.YAMLError):
            directives = re.findall(r"(?m)^#\s*@.*", text)  # such as Hydra's `# @package _global_`
            return "\n".join([*directives, *map(_yaml_event, yaml.parse(text, _YAML_LOADER))])
    elif name.endswith(".toml"):
        with suppress(tomllib.TOMLDecodeError):
            return json.dumps(tomllib.loads(text), default=str)
    elif name.endswith((".sh", ".bash", ".r", ".R", ".jl", ".gin", ".ini", ".cfg")):
        has_text_over_lines = "<<" in text or any(
            line.count('"') % 2 for line in _COMMENT_LINE.sub("", text).split("\n")
        )
        if not has_text_over_lines:
            return _COMMENT_LINE.sub("", text)
    return text


def _yaml_event(event: yaml.Event) -> str:
    """Return what one step of reading a YAML file means, in a line."""
    parts = [getattr(event, part, None) for part in ("anchor", "tag", "value")]
    return f"{type(event).__name__} {bool(getattr(event, 'style', None))} {parts!r}"


def source_digest(code: str, secrets: set[str]) -> str:
    """Return the hash of code without its comments. The credentials in it are left out, so that they can be renewed."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= credentials.SHORTEST:
            code = code.replace(secret, credentials.MASK)
    return storage.bytes_digest(code.encode(errors="surrogateescape"))
