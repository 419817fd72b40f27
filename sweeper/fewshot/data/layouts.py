"""Labelled text that is not published as a table, but as lines that carry their labels."""

import functools
import re
from pathlib import Path

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.data import files
from sweeper.fewshot.data.headers import HEADER_ROWS, SAMPLE_ROWS
from sweeper.fewshot.data.names import LABEL_NAMES, TEXT_NAMES, Columns, canonical

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?!\S)(?: ,(?!\S))?")
_TREC_LINE = re.compile(r"([A-Z]+:[a-z]+)\s+(\S.*)")
_LABEL_AT_AN_END = re.compile(r"^[\w-]+[;|]|[;|] ?[\w-]+$")
"""A comma tells nothing here, since every line of a file may well start with a greeting."""
_SAMPLE_CHARACTERS = 100_000


def all_lines(text: str) -> list[str]:
    """Return the lines up to the last that is not blank. Only a line feed or a carriage return ends one."""
    return re.split(r"\r\n?|\n", text.rstrip())


def _lines(text: str) -> list[str]:
    """Return the lines that are not blank, stripped."""
    return [line.strip() for line in all_lines(text) if line.strip()]


def _first_lines(text: str) -> list[str]:
    """Return the lines by which a file's layout is judged."""
    return _lines(text[:_SAMPLE_CHARACTERS])[:SAMPLE_ROWS]


def _mostly(flags: list[bool]) -> bool:
    """Return whether more than nine in ten are true."""
    return sum(flags) > 0.9 * len(flags)


def labelled_lines(text: str) -> Columns | None:
    """Return the columns of fastText's or TREC's lines, or None if the text has neither layout."""
    sample = _first_lines(text)
    if _mostly([bool(_FASTTEXT_LABEL.search(line)) for line in sample]):
        return _read_fasttext(_lines(text))
    if _mostly([bool(_TREC_LINE.fullmatch(line)) for line in sample]):
        return _read_trec(_lines(text))
    return None


def _read_fasttext(lines: list[str]) -> Columns:
    """Read lines such as `__label__a __label__b some text`."""
    return {
        "text": [_FASTTEXT_LABEL.sub(" ", line) for line in lines],
        "label": [_FASTTEXT_LABEL.findall(line) for line in lines],
    }


def _read_trec(lines: list[str]) -> Columns:
    """Read lines such as `NUM:date When was it?`. The part before the colon is the column `coarse`."""
    columns: Columns = {"text": [], "label": [], "coarse": []}
    for line in lines:
        match = _TREC_LINE.fullmatch(line)
        label, text = match.groups() if match else ("", line)
        columns["text"].append(text)
        columns["label"].append(label)
        columns["coarse"].append(label.partition(":")[0])
    return columns


def holds_labels(path: Path, encoding: str | None = None) -> bool:
    """Return whether a .txt file holds labelled lines or a spreadsheet's export, rather than prose."""
    try:
        return path.is_file() and _holds_labels(path, encoding, storage.content_digest(path))
    except (OSError, Refusal):  # reading the file will say what is wrong with it
        return False


@functools.lru_cache(maxsize=64)
def _holds_labels(path: Path, encoding: str | None, _content_digest: str) -> bool:
    """Judge each version of a file once, since every cell of a sweep asks."""
    text = files.read_text(path, encoding)[:_SAMPLE_CHARACTERS]
    lines = _first_lines(text)
    has_header = any(_names_text_and_label(line) for line in lines[:HEADER_ROWS])
    has_columns = _mostly(["\t" in line or bool(_LABEL_AT_AN_END.search(line)) for line in lines])
    return has_header or has_columns or labelled_lines(text) is not None


def _names_text_and_label(line: str) -> bool:
    """Return whether a line is a header that names both a text and a label column."""
    cells = {canonical(cell.strip('"')) for cell in re.split("[\t,;|]", line)}
    return not cells.isdisjoint(TEXT_NAMES) and not cells.isdisjoint(LABEL_NAMES)
