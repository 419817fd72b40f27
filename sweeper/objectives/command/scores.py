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
_NOISE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WARNING = re.compile(r"^(\[rank\d+\]:)?\[?[WEF]\d{3,4} \d\d:\d\d:\d\d")  # as torch's and TensorFlow's C++ log them
_PLACE = re.compile(r"[\w./-]+\.(py|cpp|cc|cu|h):\d+")
_BAR = re.compile(r"\[\d+:\d\d[^\]]*(it/s|s/it)\b|\d%\|")  # what a bar shows depends on the clock


def numbers_in(content: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for name, value in content.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{name}/")
        elif isinstance(value, int | float | str) and not isinstance(value, bool):
            with suppress(ValueError):
                found[f"{prefix}{name}"] = float(value)
    return found


def _within(split: Any, name: str) -> str:
    """A split that heads a line holds for the scores on it."""
    holds = isinstance(split, str) and Direction.by_name(name) and not _HAS_SPLIT.search(name)
    return f"{split}_{name}".lower() if holds else name


def printed(line: str) -> dict[str, float]:
    """`epoch 3 val_acc=0.81`, `Val loss: 0.5`, `[val] acc=0.8`, JSON, or a Python dict. After a mere space, only a step
    counts, or a decimal that is named like a score."""
    line = _PLACE.sub("", _NOISE.sub("", line))
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(line[line.index("{") :]), dict):
            said = (str(content.get(key)) for key in ("split", "phase", "stage", "mode"))
            split = next(filter(_HAS_SPLIT.fullmatch, said), None)
            return printed(line[: line.index("{")]) | {_within(split, k): v for k, v in numbers_in(content).items()}
    found, split = {}, None
    for pair in () if _BAR.search(line) or _WARNING.match(line) else _PAIR.finditer(line):
        split, name, number = pair["heading"] or pair["split"] or split, pair["name"], pair["number"]
        if name is None:
            continue
        if name.lower() in STEPS:
            found[name.lower()] = float(number)
        elif pair["unit"] in (None, "%") and (
            pair["mark"].strip() or (Direction.by_name(name) and (pair["unit"] or not number.isdigit()))
        ):
            name = f"{split}_{name}".lower() if pair["split"] else _within(split, name)
            found[f"best_{name}".lower() if pair["best"] else name] = float(number)
    return found


def written(path: Path) -> list[dict[str, float]]:
    """The records of a JSON file: one, a list, one a line, or a Hugging Face `Trainer`'s state."""
    content = path.read_bytes()
    try:
        records = json.loads(content)
    except ValueError:
        records = [json.loads(line) for line in content.splitlines() if line.strip()]
    if isinstance(records, dict):
        records = records.get("log_history") or [records]
    return [numbers_in(record) for record in records if isinstance(record, dict)] if isinstance(records, list) else []


class Curves:
    """Turns records into points. A step that is not a whole, rising number gives way to a count of the reports."""

    def __init__(self, ignored: Collection[str]) -> None:
        """`ignored` are the names of what the program was given, and may echo."""
        self.ignored = {*ignored, *STEPS, "seed"}
        self.last: dict[str, float] = {}
        self._steps: dict[str, int] = {}
        self._numbered: set[str] = set()

    def add(self, record: Mapping[str, float]) -> tuple[int, dict[str, float]] | None:
        """A record without a step, after some with one, is a summary and no point."""
        scores = {name: value for name, value in record.items() if name not in self.ignored}
        self.last |= scores
        given = next((record[name] for name in STEPS if name in record), None)
        if given is None:
            scores = {name: value for name, value in scores.items() if name not in self._numbered}
        else:
            self._numbered |= scores.keys()
        if not scores:
            return None
        least = max(self._steps.get(name, -1) for name in scores) + 1
        step = max(least, int(given)) if given is not None and math.isfinite(given) else least
        self._steps |= dict.fromkeys(scores, step)
        return step, scores
