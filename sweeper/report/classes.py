"""A cell's score on each test class, from what its trials attached as `classes`.

The attachment has the form `{score name: {class name: (score, number of items)}}`. Other content is ignored.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

from sweeper.records import TrialRow
from sweeper.stats import intervals
from sweeper.stats.intervals import Interval
from sweeper.store.folder import Recorded


class ClassScores(NamedTuple):
    """One score on each test class, averaged over a cell's seeds, with its interval over classes."""

    metric: str
    by_class: dict[str, float]
    interval: Interval


def class_scores(recorded: Recorded, trials: list[TrialRow], preferred_metric: str) -> ClassScores | None:
    """Average the class scores that `trials` attached, or return None if they attached none.

    The score is `preferred_metric` if that was attached, and otherwise the first one that was.
    """
    attachments = [recorded.attachment(trial, "classes") for trial in trials]
    attachments = [attached for attached in attachments if isinstance(attached, dict)]
    metrics = [name for attached in attachments for name in attached]
    if not metrics:
        return None
    metric = preferred_metric if preferred_metric in metrics else metrics[0]

    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    for attached in attachments:
        for class_name, score, count in _valid_entries(attached.get(metric)):
            totals[class_name] += float(score * count)
            counts[class_name] += float(count)
    if not totals:
        return None
    by_class = {name: totals[name] / counts[name] for name in sorted(totals)}
    interval = intervals.over_classes(list(by_class.values()), [counts[name] for name in by_class])
    return ClassScores(metric, by_class, interval.within(*recorded.manifest.score(metric).bounds))


def _valid_entries(by_class: Any) -> Iterator[tuple[str, float, float]]:
    """Yield the name, score and number of items of each class that has a score and at least one item."""
    if not isinstance(by_class, dict):
        return
    for class_name, entry in by_class.items():
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            continue
        if all(isinstance(number, Real) and math.isfinite(number) for number in entry) and entry[1] > 0:
            yield str(class_name), entry[0], entry[1]
