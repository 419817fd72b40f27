"""The scores in one printed line. Each is named by all the words of its label, so that no two are merged.

The line is cut into tokens and read once from left to right, which takes time in proportion to its length.
"""

import functools
import re
from dataclasses import dataclass, field

from sweeper.direction import Direction

STEPS = ("epoch", "ep", "round", "step", "global_step", "iter", "iteration", "batch", "episode", "generation")
"""These count a training's progress. Where a record has several, the first is its step."""
NUMBER = r"[-+]?(?:(?:\d++(?:\.\d++|\.(?![\w.]))?|\.\d++)(?:e[-+]?\d++)?|nan\b|inf(?:inity)?\b)"
MAX_LABEL_WORDS = 6
BLANK = "blank"
"""Among a record's unreadable names, this marks one that is given without a value."""
BLANK_WORDS = ("", "na", "n/a", "none", "null", "-")
LARGEST_SPREAD = 0.25
"""In `0.81 (0.02)` the second number is taken for a spread if it is at most this share of the first."""

_SPLIT = re.compile(r"(?i)(?<![a-z])(train|training|val|valid|validation|dev|eval|test|testing)(?![a-z])")
_SPLIT_IN_HEADING = {"validating": "val", "evaluating": "eval", "evaluation": "eval"}
_FILLERS = {"a", "an", "the", "of", "on", "in", "at", "for", "to", "from", "is", "was", "are", "were", "has", "have",
            "with", "and", "by", "after", "over", "got", "achieved", "reached", "set", "data", "dataset", "split",
            "phase", "stage", "mode", "final", "last", "current", "finished", "done", "result", "results", "metrics",
            "scores", "running", "start", "starting", "performance", "network", "images", "samples", "examples",
            "info"}  # fmt: skip
"""These words never tell one score from another."""
_SAYS_WHICH = ("fold", "class", "top", "k", "task", "split", "phase", "stage", "mode")  # as `fold=2` does
_ABOUT_THE_LINE = ("lr", "time", "elapsed", "eta", "seed")  # These belong to no split.
_TOKEN = re.compile(
    rf"""(?P<list>(?<=[:=\s(])(?:array\(|tensor\()?[\[(]\s*+{NUMBER}(?:[,\s]++{NUMBER})++,?\s*+[\])]
        | {NUMBER}(?:,(?=[-\d]*+\.){NUMBER})++)
    | (?P<wrapper>(?:tensor|array|Tensor|(?:np\.)?float\d++)\(\[?|\[%\])
    | (?P<fraction>(?P<part>\d++(?:\.0++)?)\ ?/\ ?(?P<whole>\d++)(?![\w./]))
    | (?P<comma>[-+]?\d++,\d++(?:e[-+]?\d++)?(?![\w:]|[.,]\d))
    | (?P<number>{NUMBER}(?![\w/]|[.,:-]\d)(?P<percent>\ ?%)?)
    | (?P<word>[^\W\d](?:[\w/@]|[.-](?=\w)|(?<=\.5):(?=0?\.95\b))*+(?P<call>\((?=\w++=))?)
    | (?P<counted>\d++-[a-z]++)
    | (?P<other>\d(?:[\w/]|[.,:-](?=\d))*+)
    | (?P<mark>[:=]++|->)
    | (?P<close>\])
    | (?P<stop>[,;|{{}}│┃±]|\.\s|\s-++\s|\+/?-)""",
    re.IGNORECASE | re.VERBOSE,
)
_OF_A_SPLIT = r"(?:(?:on|for|in)\ (?:the\ )?|\()(?:train|val|dev|eval|test)\w*+(?:\ set|\ data)?\)?"
_SECOND_VALUE = re.compile(
    rf"""\ *+(?:{_OF_A_SPLIT})?\ *+(?:,|/|and|vs\.?|(?P<arrow>-+>|=>|→)|(?P<bracket>\())?\ *+
    (?P<number>-?\d*+\.\d++(?:e[-+]?\d++)?|\d++(?=\ ?%))(?P<percent>\ ?%)?
    (?(bracket)\)|(?=$|[,;|)\t]|\.(?!\d)|\ \ |\ {_OF_A_SPLIT}))""",
    re.IGNORECASE | re.VERBOSE,
)
"""This matches a number that follows a score's value, and has neither a label nor a unit of its own."""
_BRACKETED_QUALIFIER = re.compile(r"@\[([^\[\]]{1,80}+)\](?=\ *+[=:])")  # as in COCO's `AP @[ IoU=0.50 ] = 0.585`


@dataclass
class Record:
    """What one line, row or event says."""

    scores: dict[str, float] = field(default_factory=dict)
    """This includes the counters in `STEPS`."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """This maps each name whose value is no single number to a description of that value."""
    source: str = ""
    """This is the line or the file that it was read from."""


@functools.lru_cache(maxsize=4096)
def is_named_like_a_score(word: str) -> bool:
    """Return whether a word is the name of a usual score, such as `loss`, `F1` or `Acc@5`."""
    return Direction.by_name(word) is not None


def names_a_split(text: str) -> bool:
    """Return whether a text has a word such as `train` or `val`."""
    return bool(_SPLIT.search(text))


def split_announced_by(line: str) -> str | None:
    """Return the split that a heading such as `Test results:` or `Validating...` announces, or None for other lines."""
    words = [word for word in re.findall(r"\w+", line[:200].lower()) if word not in _FILLERS and word != "model"]
    named = [word for word in words if _SPLIT.fullmatch(word)]
    implied = [_SPLIT_IN_HEADING[word] for word in words if word in _SPLIT_IN_HEADING]
    if words and len(named) + len(implied) == len(words) and len(named) < 2:
        return (named or implied)[0]
    return None


def joined(words: list[str]) -> str:
    """Return a score's name from the words of its label. A single word stays as it was written."""
    if len(words) == 1:
        return words[0]
    return re.sub(r"(?<=top)[_-](?=\d)", "", "_".join(words).lower()).replace("-", "_")


def label_words(label: str, or_all: bool = True) -> list[str]:
    """Return those words of a label, such as a table's heading, that belong in a name, `or_all` if none does."""
    words = re.findall(r"[\w/@.-]*\w", label)
    return [word for word in words if word.lower() not in _FILLERS] or (words if or_all else [])


def decimal_comma(text: str) -> float | None:
    """Return the value of `0,81`, or None for `1,234`, whose comma may separate thousands."""
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        return None
    return float(text.replace(",", "."))


def read_line(line: str, split: str | None = None) -> Record:
    """Return the counters and scores in a line. `split` is the one that an earlier heading announced."""
    reader = _LineReader(split)
    line = _BRACKETED_QUALIFIER.sub(lambda match: "_".join(re.findall(r"[\w.]+", match[1])), line)
    for token in _TOKEN.finditer(line):
        reader.take(token)
    reader.end_label()
    return reader.record


def _sole_value(token: re.Match[str]) -> float | None:
    """Return the value that a number gives its label, or None if a second number may be meant instead.

    In `0.70 -> 0.82` the second is the value. In `0.81 (0.02)` and `0.81 (81%)` it only describes the first.
    """
    value = float(token[0].rstrip("% "))
    second = _SECOND_VALUE.match(token.string, token.end())
    if second is None or bool(second["percent"]) != bool(token["percent"]):
        return value
    other = float(second["number"])
    if second["arrow"]:
        return other
    is_spread = bool(second["bracket"]) and 0 <= other <= LARGEST_SPREAD * abs(value)
    return value if is_spread or other == value else None


class _LineReader:
    """Collects the words of a label until a value follows."""

    def __init__(self, split: str | None) -> None:
        self.record = Record()
        self._label: list[str] = []
        self._mark = ""
        """This is the `:` or `=` that has followed the label, if one has."""
        self._heading: list[str] = []
        """These words, such as those of `Teacher:` or `[ema]`, hold for the rest of the line."""
        self._split = split
        self._held_out: str | None = None
        """This is the split in an earlier name, such as `val_loss`, which holds for a bare `acc` after it."""
        self._heading_is_used = False
        self._times_named: dict[str, int] = {}

    def take(self, token: re.Match[str]) -> None:
        """Read the next token."""
        kind, text = token.lastgroup, token[0]
        if kind in ("word", "counted"):
            self._take_word(text, is_call=bool(token["call"]))
        elif kind == "mark":
            self._mark = text[-1] if self._label else ""
        elif kind == "number":
            self._take_number(token)
        elif kind == "fraction":
            self._take_fraction(float(token["part"]), float(token["whole"]))
        elif kind == "comma":
            self._take_value(decimal_comma(text), f"{text}, which has two readings")
        elif kind == "list":
            self._take_value(None, "a list of several values")
        elif kind == "close" or (kind == "stop" and self._is_split_alone()):
            self._open_heading()
        elif kind == "stop":
            self.end_label()
        elif kind != "wrapper":
            self._clear()

    def end_label(self) -> None:
        """Drop a label that has got no value. One such as `accuracy 1` ends in its value, which is a whole number."""
        *words, last = self._label or [""]
        if words and last.isdigit() and not self._mark and is_named_like_a_score(words[-1]):
            self._label = words
            self._take_value(float(last))
        self._clear()

    def _clear(self) -> None:
        """Begin a new label."""
        self._label = []
        self._mark = ""

    def _is_split_alone(self) -> bool:
        """Return whether the label is only the name of a split, as in `val | acc 0.8`."""
        return len(self._label) == 1 and bool(_SPLIT.fullmatch(self._label[0]))

    def _open_heading(self) -> None:
        """Make the label hold for the scores that follow."""
        words = [word for word in self._label if word.lower() not in _FILLERS][-MAX_LABEL_WORDS:]
        if words and self._heading_is_used:
            self._heading = []
            self._heading_is_used = False
        for word in words:
            if _SPLIT.fullmatch(word):
                self._split = word
            else:
                self._heading = [*self._heading, word][-MAX_LABEL_WORDS:]
        self._clear()

    def _take_word(self, word: str, is_call: bool) -> None:
        """Add a word to the label. After `name=`, it is a value that is no number."""
        says_which = bool(self._label) and self._label[-1].lower() in _SAYS_WHICH
        if self._mark and says_which:
            self._label = [word]
            self._open_heading()
        elif self._mark and word.lower() in BLANK_WORDS:
            self._take_value(None, BLANK)
        elif self._mark == "=" or is_call:
            self._clear()
        else:
            if self._mark:
                self._open_heading()
            self._label.append(word)
            del self._label[: -3 * MAX_LABEL_WORDS]

    def _take_number(self, token: re.Match[str]) -> None:
        """Read a number as a counter, as a score, or as a word of a label such as `top 5 accuracy`."""
        if not self._label:
            return
        text = token[0].rstrip("% ")
        is_whole = text.isdigit() and not token["percent"]
        if self._label[-1].lower() in STEPS and (is_whole or self._mark or len(self._label) == 1):
            self._take_counter(float(text))
        elif is_whole and self._mark and self._label[-1].lower() in _SAYS_WHICH and len(self._label) == 1:
            self._label.append(text)
            self._open_heading()
        elif is_whole and not self._mark:
            self._take_word(text, is_call=False)
        else:
            self._take_value(_sole_value(token), "followed by a second number, which may be the one that is meant")

    def _take_fraction(self, part: float, whole: float) -> None:
        """Read `3/10` as the third epoch of ten, or `9876/10000` as an accuracy."""
        if self._label and self._label[-1].lower() in STEPS:
            self._take_counter(part)
        elif whole and any(is_named_like_a_score(word) or word.lower() == "correct" for word in self._label):
            self._take_value(part / whole)
        else:
            self._clear()

    def _take_counter(self, value: float) -> None:
        """Note an epoch or a step. `best epoch 3` only refers to one."""
        *before, counter = self._label
        previous = before[-1].lower() if before else ""
        if previous == "best" or (self._mark and is_named_like_a_score(previous)):
            self._take_value(value)
            self._heading = ["best"] if previous == "best" else self._heading
            return
        self.record.scores[counter.lower()] = value
        if not self._mark and any(map(is_named_like_a_score, before)):  # as in `loss after epoch 3: 0.8`
            self._label = before
            return
        self._label = [word for word in before if _SPLIT.fullmatch(word)]
        self._open_heading()

    def _take_value(self, value: float | None, otherwise: str = "") -> None:
        """Give the label its value, or else note what stood there. Without a mark, it must be named like a score."""
        words = [word for word in self._label if word.lower() not in _FILLERS]
        if self._mark:
            words = words or self._label[-1:]
        last_words = [word for word in words if not _SPLIT.fullmatch(word)][-1:]
        is_score = any(map(is_named_like_a_score, last_words))
        if words and (self._mark or is_score):
            name = self._name(words[-MAX_LABEL_WORDS:])
            if value is None:
                self.record.unreadable[name] = otherwise
            else:
                self._add(name, value)
        self._clear()

    def _name(self, words: list[str]) -> str:
        """Return a score's name, with the heading and the split that hold where it stands."""
        if len(words) == 1 and words[0].lower() in _ABOUT_THE_LINE:
            return words[0]
        self._heading_is_used = True
        own_splits = [word for word in words if _SPLIT.fullmatch(word)]
        if own_splits and len(words) > 1:
            self._split = own_splits[0]
        if self._split and not any(map(names_a_split, words)):
            words = [self._split, *words]
        elif self._held_out and is_named_like_a_score(words[-1]) and not any(map(names_a_split, words)):
            words = [self._held_out, *words]
        elif named := _SPLIT.search(words[-1]):
            self._held_out = None if named[0].lower().startswith("train") else named[0]
        return joined([*self._heading, *words])

    def _add(self, name: str, value: float) -> None:
        """Add a score. Several of one name in a line are numbered, since nothing says which of them is meant."""
        scores = self.record.scores
        if scores.get(name) == value:
            return
        count = self._times_named.get(name, 0) + 1
        self._times_named[name] = count
        if name in scores:
            scores[f"{name}_1"] = scores.pop(name)
        scores[name if count == 1 else f"{name}_{count}"] = value
