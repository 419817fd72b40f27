"""The scores in what a program prints: lines of text, JSON and Python dicts, and tables with a header."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sweeper.objectives.command import lines
from sweeper.objectives.command.lines import BLANK, NUMBER, STEPS, Record

MAX_DICT_LINES = 500
MAX_DICT_CHARACTERS = 200_000
MAX_ROW_CHARACTERS = 2000
MAX_SOURCE_CHARACTERS = 160

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]|\x08")
_MINUS_SIGN = re.compile(r"−|(?<![\w.%])–(?=\.?\d)")
_WARNING = re.compile(r"(\[rank\d+\]:)?\[?[WEF]\d{3,4} \d\d:\d\d:\d\d")  # as torch's and TensorFlow's C++ log them
# What a progress bar shows depends on the clock. A line may go on after one, where both streams share a pipe.
_END_OF_BAR = re.compile(r"\[\d++:\d\d(?=[^\[\]]{0,60}(?:/s|s/))[^\[\]]*+\]")
_PROGRESS_BAR = re.compile(r"\d(it/s|s/it),|\d%\||\d:\d\d:\d\d • |^\s*+(\d++)/(?!\2 )\d++ (━|\[[=>.])")
_LOGGER_PREFIX = re.compile(
    r"""^[^={]{0,120}?\b(?:INFO|DEBUG|WARNING)\b\]?
    (?::[\w.]++:|\s++[-|]\s[\w.:<>]++\s[-|]\s|\|[\w.:]++\]\s[^>]{0,30}>>)?""",
    re.VERBOSE,
)
_SOURCE_LINE = re.compile(r"(?<![\w/-])[\w/-]++\.(?:py|cpp|cc):\d++")
_FOLD = re.compile(
    r"(?i)\W*+(?:(?:training|starting|running)\s(?:on\s|for\s)?)?fold\W{0,3}(\d++)(?:\s?(?:/|of)\s?\d++)?\W*+"
)
_BLOCK_HEADING = re.compile(r"([\w -]{1,40}):")
_WRAPPED_NUMBER = re.compile(rf"\b(?:tensor|array|np\.\w++)\(({NUMBER})(?:, [^()]*+)?\)")
_CELL_NUMBER = re.compile(rf"(?i)\*?(?P<number>{NUMBER})\*?\ ?%?(?:\ ?(?:±|\+/-).*)?|(?P<comma>\d++,\d++)")
_COUNT = re.compile(r"(\d++)/\d++")
_BARS = re.compile(r"[|│┃]")
_SEPARATORS: tuple[Callable[[str], list[str]], ...] = (
    lambda line: _BARS.split(line.strip("|│┃")),
    lambda line: line.split("\t"),
    lambda line: line.split(";"),
    lambda line: line.split(","),
    lambda line: re.split(r"\s{2,}+", line),
    str.split,
)


def cell_value(text: str) -> float | None:
    """Return the number in a table's cell, such as `0.81`, `81%` or `0,81`, or None if it holds anything else."""
    match = _CELL_NUMBER.fullmatch(_WRAPPED_NUMBER.sub(r"\1", _MINUS_SIGN.sub("-", text.strip())))
    if match is None:
        return None
    return float(match["number"]) if match["number"] else lines.decimal_comma(match["comma"])


def records_in(content: Mapping[Any, Any]) -> list[Record]:
    """Return the record that a JSON object or a dict is, or one for each epoch if it is a history such as Keras's."""
    record = Record()
    lists: dict[str, list[float]] = {}
    _collect(content, "", record.scores, lists)
    has_epochs = any("loss" in name.lower() or name.lower().removesuffix("s") in STEPS for name in lists)
    history = []
    if has_epochs and len(lists) > 1 and len({len(values) for values in lists.values()}) == 1:
        history = [Record(dict(zip(lists, values))) for values in zip(*lists.values())]
    else:
        record.unreadable = dict.fromkeys(lists, "a list of several values")
    record.unreadable |= {str(name): BLANK for name, value in content.items() if value is None}
    stated = [str(content.get(key)) for key in ("split", "phase", "stage", "mode")]
    if split := next((text for text in stated if text.isalpha() and lines.names_a_split(text)), None):
        record.scores = {with_split(split, name): value for name, value in record.scores.items()}
    if "fold" in record.scores:
        words = ["fold", f"{record.scores.pop('fold'):g}"]
        record.scores = {qualified(words, name): value for name, value in record.scores.items()}
    return [*history, record]


def with_split(split: str, name: str) -> str:
    """Return a score's name with a split before it, unless it is a counter or names a split itself."""
    return name if name in STEPS or lines.names_a_split(name) else f"{split}_{name}".lower()


def _collect(content: Mapping[Any, Any], prefix: str, numbers: dict[str, float], lists: dict[str, list[float]]) -> None:
    """Add the numbers and the lists of numbers in a mapping. Nested names are joined with slashes."""
    for key, value in content.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            _collect(value, f"{name}/", numbers, lists)
            continue
        items = value if isinstance(value, list | tuple) else [value]
        values = [number for item in items if (number := _as_number(item)) is not None]
        if len(values) == len(items) == 1:
            numbers[name] = values[0]
        elif values and len(values) == len(items):
            lists[name] = values


def _as_number(value: Any) -> float | None:
    """Return a number, also one that is written as text, or None for any other value."""
    if isinstance(value, str):
        return cell_value(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and not abs(value) > 1e308:
        return float(value)
    return value if isinstance(value, float) else None


def _parsed_dict(text: str) -> Mapping[Any, Any] | None:
    """Return the JSON object or the Python dict that a text is, or None."""
    if len(text) > MAX_DICT_CHARACTERS:
        return None
    content = None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        plain = re.sub(r"(?<=[ \[])(-?(?:nan|inf))(?=[,\]}])", r"'\1'", _WRAPPED_NUMBER.sub(r"\1", text))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = ast.literal_eval(plain)
    return content if isinstance(content, dict) else None


class PrintedScores:
    """Reads one stream of a program's output. It remembers the latest heading and the header of the latest table."""

    def __init__(self) -> None:
        self._split: str | None = None
        self._fold: list[str] = []
        self._block: list[str] = []
        """These are the words of a heading such as `Teacher:`, which holds for the indented lines below it."""
        self._headers: list[tuple[Callable[[str], list[str]], list[str]]] = []
        """These are the ways in which the latest header can be cut into columns, each with the columns' names."""
        self._open_dict: list[str] = []
        """These are the lines so far of a dict that is printed over several."""
        self._open_braces = 0
        self._is_in_bar = False
        """A progress bar may go on in further lines, far to the right."""

    def read(self, line: str) -> list[Record]:
        """Take in a line, and return the records that it completes."""
        line = _MINUS_SIGN.sub("-", _TERMINAL_CODE.sub("", line)).rstrip()
        *bars, line = _END_OF_BAR.split(line)
        if bars and not line:
            return []
        self._is_in_bar = bool(_PROGRESS_BAR.search(line)) or (self._is_in_bar and line.startswith(" " * 20))
        if self._is_in_bar or _WARNING.match(line) or line.startswith("wandb:"):
            return []
        records = []
        if self._open_dict and not line.startswith((" ", "\t", "}", '"')):
            records = self.finish()
        if not self._open_dict:
            if not line.startswith((" ", "\t")):
                self._block = []
            line = _SOURCE_LINE.sub("", _LOGGER_PREFIX.sub("", line)).strip()
        self._open_braces = max(0, self._open_braces + line.count("{") - line.count("}"))
        self._open_dict.append(line)
        if not self._open_braces or len(self._open_dict) > MAX_DICT_LINES:
            records += self.finish()
        return records

    def finish(self) -> list[Record]:
        """Return the records of the lines that are held back."""
        held, self._open_dict = self._open_dict, []
        self._open_braces = 0
        text = "\n".join(held)
        start, end = text.find("{"), text.rfind("}") + 1
        content = _parsed_dict(text[start:end]) if 0 <= start < end else None
        if content is not None:
            return self._qualified(text, self._read_dict(text[:start], content, text[end:]))
        return [record for line in held for record in self._qualified(line, self._read_text(line))]

    def _qualified(self, text: str, records: list[Record]) -> list[Record]:
        """Return the records of a text with that as their source, and with the headings above it in their names."""
        above = [*self._fold, *self._block]
        for record in records:
            record.source = " ".join(text[:MAX_SOURCE_CHARACTERS].split())
            if above:
                record.scores = {qualified(above, name): value for name, value in record.scores.items()}
                record.unreadable = {qualified(above, name): what for name, what in record.unreadable.items()}
        return records

    def _read_dict(self, before: str, content: Mapping[Any, Any], after: str) -> list[Record]:
        """Return the records of a dict, with the counters and the label that stand around it."""
        records = records_in(content)
        last = records[-1]
        # A score in the dict's place shows how the words before it qualify its names.
        around = lines.read_line(f"{before} \u00aa=0 {after}", self._split).scores
        qualifier = next((name for name in around if name.endswith("\u00aa")), "\u00aa")
        around.pop(qualifier, None)
        prefix = qualifier.removesuffix("\u00aa")
        scores = {}
        for name, value in last.scores.items():
            is_qualified = name in STEPS or (lines.names_a_split(name) and lines.names_a_split(prefix))
            scores[name if is_qualified else prefix + name] = value
        last.scores = around | scores
        return records

    def _read_text(self, line: str) -> list[Record]:
        """Return the record of a line that holds no dict."""
        if not line:
            self._split = None
            return []
        if fold := _FOLD.fullmatch(line[:MAX_SOURCE_CHARACTERS]):
            self._fold = ["fold", fold[1]]
            return []
        if record := self._read_row(line):
            return [record]
        record = lines.read_line(line, self._split)
        if self._split and any(name in record.scores for name in STEPS[:2]):  # A new epoch ends a heading's reach.
            self._split = None
            record = lines.read_line(line)
        if record.scores or record.unreadable:
            return [record]
        if split := lines.split_announced_by(line):
            self._split = split
        elif heading := _BLOCK_HEADING.fullmatch(line):
            self._block = lines.label_words(heading[1], or_all=False)[-lines.MAX_LABEL_WORDS :]
            if any(word.lower() in STEPS for word in self._block):
                self._block = []
        elif len(line) < MAX_ROW_CHARACTERS:
            self._note_header(line)
        return []

    def _note_header(self, line: str) -> None:
        """Remember a line if it may head a table: it has several columns without numbers, and one is a score."""
        if re.search(r"[:=]", line):
            return
        headers = []
        for separate in _SEPARATORS:
            cells = [cell.strip() for cell in separate(line)]
            names = [lines.joined(words) if (words := lines.label_words(cell)) else "" for cell in cells]
            is_header = any(lines.is_named_like_a_score(name) or name.lower() in STEPS for name in names)
            if len(cells) > 1 and is_header and all(cell_value(cell) is None for cell in cells):
                headers.append((separate, names))
        # Prose such as "saved the best loss" does not displace a table whose rows may go on.
        self._headers = [*headers, *self._headers][: 4 * len(_SEPARATORS)]

    def _read_row(self, line: str) -> Record | None:
        """Return the record of a table's row, or None if the line is none."""
        if len(line) > MAX_ROW_CHARACTERS or "=" in line or ": " in line:
            return None
        for separate, names in self._headers:
            cells = [cell.strip() for cell in separate(line)]
            if record := self._row_under(names, cells):
                return record
        cells = [cell.strip() for cell in _SEPARATORS[0](line)]
        if len(cells) == 2 and cell_value(cells[0]) is None:  # as in Lightning's table of test scores
            record = lines.read_line(": ".join(cells), self._split)
            return record if record.scores else None
        return None

    def _row_under(self, names: list[str], cells: list[str]) -> Record | None:
        """Return a row's scores by the names of their columns. Words that label the row go before each name."""
        if len(cells) == len(names) + 1 and names[0].lower() not in STEPS:  # The column of labels has no heading.
            names = ["label", *names]
        if len(cells) != len(names):
            return None
        scores: dict[str, float] = {}
        label: list[str] = []
        for name, cell in zip(names, cells):
            count = _COUNT.fullmatch(cell)
            value = float(count[1]) if count and name.lower() in STEPS else cell_value(cell)
            if name.lower() in ("", "label", "class", "fold") or (value is None and re.match(r"[^\W\d]", cell)):
                if lines.is_named_like_a_score(cell):  # This is a line such as "epoch 3 loss 0.5".
                    return None
                label += lines.label_words(cell) if scores.keys() <= set(STEPS) else []
            elif value is not None:
                scores[name.lower() if name.lower() in STEPS else name] = value
        if len(scores) * 2 < len(cells) or any(word.lower() in STEPS for word in label):
            return None
        if self._split and not any(map(lines.names_a_split, [*label, *names])):
            label.insert(0, self._split)
        return Record({qualified(label, name): value for name, value in scores.items()})


def qualified(words: list[str], name: str) -> str:
    """Return a name with some words before it, unless it is a counter's."""
    return name if name in STEPS or not words else lines.joined([*words, name])
