"""Reading a trial's scores as a sweep asks for them: by a shorter name, or at the best epoch.

The ledger holds what the trial gave, so asking in another way reruns nothing.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from sweeper.direction import Direction

T = TypeVar("T")
Curve = Sequence[tuple[int, dict[str, float], float]]
"""A curve's points are each a step, the scores there and a time."""

MAX_CHOICES_SHOWN = 12
_WORD = re.compile(r"[^\W\d_]+\d*|\d+")
_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test", "accuracy": "acc"}
_SPREADS = {"std", "stdev", "stddev", "sd", "se", "sem", "stderr", "var", "variance", "deviation", "ci"}


def words_of(name: str) -> list[str]:
    """Return the words of a score's name in one spelling, so that `Validation Accuracy` gives those of `val/acc`."""
    return [_SYNONYMS.get(word, word) for word in _WORD.findall(re.sub(r"\btop[ _-](?=\d)", "top", name.lower()))]


def meanings(wanted: str, names: Collection[str]) -> list[str]:
    """Return the names that `wanted` may mean: itself, or else those with the same words, or else with more."""
    if wanted in names:
        return [wanted]
    words = Counter(words_of(wanted))
    if not words:
        return []
    others = {name: Counter(words_of(name)) for name in names}
    same = [name for name, other in others.items() if other == words]
    return same or [name for name, other in others.items() if other > words]


def sole_meaning(wanted: str, names: Collection[str]) -> str | None:
    """Return the one name that `wanted` stands for, or None. A score's spread never stands for the score."""
    found = meanings(wanted, names)
    if len(found) != 1 or _SPREADS & (set(words_of(found[0])) - set(words_of(wanted))):
        return None
    return found[0]


def why_ambiguous(wanted: str, names: Collection[str]) -> str | None:
    """Return a message that lists the choices if `wanted` fits several names, and None otherwise."""
    found = meanings(wanted, names)
    if len(found) < 2:
        return None
    choices = ", ".join(found[:MAX_CHOICES_SHOWN]) + (", …" if len(found) > MAX_CHOICES_SHOWN else "")
    return f"The score's name {wanted} is ambiguous. Choose one of: {choices}."


def renaming(wanted: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """Return the wanted name of each of `names` that one stands for, such as `test_loss` for `test_average_loss`."""
    wanted = list(wanted)
    meant = {name: sole_meaning(name, names) for name in wanted}
    return {full: name for name, full in meant.items() if full and full not in wanted}


def renamed(scores: Mapping[str, T], new_names: Mapping[str, str]) -> dict[str, T]:
    """Return scores in their order, with some under new names."""
    return {new_names.get(name, name): value for name, value in scores.items()}


def at_best_epoch(metrics: Mapping[str, float], curve: Curve, metric: str, direction: Direction) -> dict[str, float]:
    """Return a trial's scores as they were at the first step at which `metric` was best.

    A score that was given only once, as a test after training is, keeps its value. One that has a curve, but no point
    at that step, is left out.
    """
    curves: dict[str, dict[int, float]] = {}
    for step, scores, _ in curve:
        for name, value in scores.items():
            curves.setdefault(name, {})[step] = value
    finite = {step: value for step, value in curves.get(metric, {}).items() if math.isfinite(value)}
    if not finite:
        return dict(metrics)
    best_step = direction.ranked(finite, lambda step: finite[step])[0]
    at_best = {name: value for name, value in metrics.items() if len(curves.get(name, ())) < 2}
    at_best |= {name: points[best_step] for name, points in curves.items() if len(points) > 1 and best_step in points}
    return {name: at_best[name] for name in (*metrics, *curves) if name in at_best}
