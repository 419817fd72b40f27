"""Labelled text that is published in no table: labels at the start of each line, or a folder for each class."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.data import tables
from sweeper.fewshot.data.tables import Columns

_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+?),?(?!\S)(?: ,(?!\S))?")
_TREC = re.compile(r"([A-Z]+:[a-z]+)\s+(\S.*)")
_LITTER = ("thumbs.db", "desktop.ini")
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")
MOST = 0.9  # of a file's lines


def _lines(text: str) -> list[str]:
    return [line.strip() for line in re.split(r"\r\n?|\n", text) if line.strip()]


def _mostly(flags: list[bool]) -> bool:
    return sum(flags) > MOST * len(flags)


def by_line(text: str) -> Columns | None:
    """fastText's `__label__a __label__b text`, or TREC's `COARSE:fine text`. A line without a label has none."""
    sample = _lines(text[:100_000])[: tables.SAMPLE_ROWS]
    if _mostly([bool(_FASTTEXT.search(line)) for line in sample]):
        lines = _lines(text)
        return {"text": [_FASTTEXT.sub(" ", line) for line in lines], "label": list(map(_FASTTEXT.findall, lines))}
    if _mostly([bool(_TREC.fullmatch(line)) for line in sample]):
        rows = [found.groups() if (found := _TREC.fullmatch(line)) else ("", line) for line in _lines(text)]
        labels = [label for label, _ in rows]
        return {"text": [row[1] for row in rows], "label": labels, "coarse": [one.partition(":")[0] for one in labels]}
    return None


def of_lines(path: Path) -> Columns | None:
    if path.name.lower().removesuffix(".gz").endswith(tuple({*tables.ENDINGS} - {".txt"})):
        return None
    with suppress(Refusal):  # reading it as a table says what is wrong
        return by_line(tables.read_text(path))
    return None


def holds_labels(path: Path) -> bool:
    """Whether a .txt file is labelled lines or a spreadsheet's export, rather than prose."""
    with suppress(OSError, Refusal):
        return path.is_file() and _holds_labels(path, storage.content_digest(path))
    return False


@functools.lru_cache(maxsize=64)
def _holds_labels(path: Path, _content: str) -> bool:
    text = tables.read_text(path)[:100_000]
    lines = _lines(text)[: tables.SAMPLE_ROWS]
    cells = [{tables.canonical(cell.strip('"')) for cell in re.split("[\t,;|]", line)} for line in lines[:20]]
    headed = any(row & {*tables.TEXT_NAMES} and row & {*tables.LABEL_NAMES} for row in cells)
    return headed or _mostly(["\t" in line for line in lines]) or by_line(text) is not None


def by_folder(path: Path) -> Columns | None:
    """`class/file`, or `split/class/file`: each file is one text."""
    files = [(file, file.relative_to(path).parts) for file in storage.members(path)]
    files = [(file, parts) for file, parts in files if parts[1:] and file.name.lower() not in _LITTER]
    tops, deep = {parts[0] for _, parts in files}, {parts[0] for _, parts in files if parts[2:]}
    split = bool(deep) and all(map(tables.split_named, tops))
    if not split and (splits := sorted(top for top in deep if tables.split_named(top, whole=True))):
        others = sorted(top for top in tops if not tables.split_named(top))
        raise Refusal(f"{path} holds splits ({splits[0]}) and other folders ({others[0]}). Move or rename one of them.")
    inside = [(file, parts) for file, parts in files if parts[1 + split :]]
    if not inside:
        return None
    columns: Columns = {"text": [tables.read_text(file) for file, _ in inside]}
    columns["label"] = [parts[split] * (parts[split].lower() not in _UNLABELLED) for _, parts in inside]
    return columns | ({"split": [parts[0] for _, parts in inside]} if split else {})
