"""Scores and curves, from what a program prints or writes anyway."""

import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper.direction import Direction

STEPS = ("epoch", "step", "global_step", "iter", "iteration")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_SPLIT = "train|training|val|valid|validation|dev|eval|test"
_PAIR = re.compile(
    rf"""(?<![\w./@-])(?:(?P<heading>{_SPLIT})(?:\ set)?(?:[\]:,]|\ [|-])(?!\s*{_NUMBER}(?![a-z]))
    |(?P<best>best\ )?(?:(?P<split>{_SPLIT})\ )?(?P<name>[a-z][\w./@-]*)["']?(?P<mark>\s*[=:]\s*|\s+)
    (?:["'\[]|tensor\(|np\.float\d+\()?(?P<number>{_NUMBER})(?![\w:-]|\.\d|,\d{{3}}\b)(?P<unit>/\d|%)?)""",
    re.I | re.X,
)
_HAS_SPLIT = re.compile(rf"(?<![a-z])({_SPLIT})(?![a-z])", re.I)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WARNING = re.compile(r"^(\[rank\d+\]:)?\[?[WEF]\d{3,4} \d\d:\d\d:\d\d")  # as torch's and TensorFlow's C++ log them
_SOURCE_LINE = re.compile(r"[\w./-]+\.(py|cpp|cc|cu|h):\d+")
_PROGRESS_BAR = re.compile(r"\[\d+:\d\d[^\]]*(it/s|s/it)\b|\d%\|")  # what a bar shows depends on the clock


def numbers_in(content: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the numbers of a JSON object. Nested names are joined with slashes."""
    found: dict[str, float] = {}
    for name, value in content.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{name}/")
        elif isinstance(value, int | float | str) and not isinstance(value, bool):
            with suppress(ValueError):
                found[f"{prefix}{name}"] = float(value)
    return found


def _with_split(split: str | None, name: str) -> str:
    """Return a score's name with its line's split before it, unless it names a split or is not named like a score."""
    if split is not None and Direction.by_name(name) and not _HAS_SPLIT.search(name):
        return f"{split}_{name}".lower()
    return name


def printed(line: str) -> dict[str, float]:
    """Return the step and the scores in a printed line.

    It may read `epoch 3 val_acc=0.81`, `Val loss: 0.5` or `[val] acc=0.8`, or hold JSON or a Python dict.
    """
    line = _SOURCE_LINE.sub("", _TERMINAL_CODE.sub("", line))
    with suppress(ValueError, RecursionError):
        start = line.index("{")
        content = json.loads(line[start:])
        return printed(line[:start]) | _scores_in_json(content)
    if _PROGRESS_BAR.search(line) or _WARNING.match(line):
        return {}
    return _scores_in_text(line)


def _scores_in_json(content: Mapping[str, Any]) -> dict[str, float]:
    """Return the numbers of a printed JSON object, named after the split that it states, if any."""
    stated = [str(content.get(key)) for key in ("split", "phase", "stage", "mode")]
    split = next((text for text in stated if _HAS_SPLIT.fullmatch(text)), None)
    return {_with_split(split, name): value for name, value in numbers_in(content).items()}


def _scores_in_text(line: str) -> dict[str, float]:
    """Return the pairs of a name and a number in a line. A split holds for the scores that follow it."""
    found = {}
    split = None
    for pair in _PAIR.finditer(line):
        split = pair["heading"] or pair["split"] or split
        name = pair["name"]
        if name is None:
            continue
        if name.lower() in STEPS:
            found[name.lower()] = float(pair["number"])
        elif _is_score(pair):
            name = f"{split}_{name}".lower() if pair["split"] else _with_split(split, name)
            if pair["best"]:
                name = f"best_{name}".lower()
            found[name] = float(pair["number"])
    return found


def _is_score(pair: re.Match[str]) -> bool:
    """Return whether a name and a number are a score. After a mere space, it must be named and look like one."""
    if pair["unit"] not in (None, "%"):  # a fraction, such as 9876/10000
        return False
    if pair["mark"].strip():
        return True
    is_whole_number = pair["number"].isdigit() and not pair["unit"]
    return Direction.by_name(pair["name"]) is not None and not is_whole_number


def written(path: Path) -> list[dict[str, float]]:
    """Return the records of a JSON file: one, a list, one a line, or the state of a Hugging Face `Trainer`."""
    content = path.read_bytes()
    try:
        records = json.loads(content)
    except ValueError:
        records = [json.loads(line) for line in content.splitlines() if line.strip()]
    if isinstance(records, dict):
        records = records.get("log_history") or [records]
    if not isinstance(records, list):
        return []
    return [numbers_in(record) for record in records if isinstance(record, dict)]


class Curves:
    """Turn records into the points of curves. Where a step is missing or does not rise, the next number is used."""

    def __init__(self, ignored: Collection[str]) -> None:
        """`ignored` are the names of what the program was given, and may echo."""
        self.ignored = {*ignored, *STEPS, "seed"}
        self.last: dict[str, float] = {}
        """This holds the latest value of each score."""
        self._steps: dict[str, int] = {}
        self._seen_with_step: set[str] = set()

    def add(self, record: Mapping[str, float]) -> tuple[int, dict[str, float]] | None:
        """Take in a record, and return its step and scores if it is a point.

        A score that comes without a step, after it has come with one, is a summary and no point.
        """
        scores = {name: value for name, value in record.items() if name not in self.ignored}
        self.last |= scores
        given = next((record[name] for name in STEPS if name in record), None)
        if given is None:
            scores = {name: value for name, value in scores.items() if name not in self._seen_with_step}
        else:
            self._seen_with_step |= scores.keys()
        if not scores:
            return None
        least = max(self._steps.get(name, -1) for name in scores) + 1
        step = max(least, int(given)) if given is not None and math.isfinite(given) else least
        self._steps |= dict.fromkeys(scores, step)
        return step, scores
