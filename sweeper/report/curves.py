"""Read the learning curves of final trials, for the figures and the page."""

import math
from collections import Counter

from sweeper.records import TrialRow
from sweeper.report.summary import CellSummary, Summary

MAX_CURVES = 6
"""A figure shows the curves of at most this many cells."""


def curve_metric(summary: Summary, cells: list[CellSummary]) -> str | None:
    """Return the score to draw curves of, or None if `cells` report no score more than once each.

    The selection metric is preferred, then the leading score, and then whatever is reported most often.
    """
    reports: Counter[str] = Counter()
    for cell in cells:
        for point in summary.curve(cell.finals[0]):
            reports.update(point.metrics.keys())
    most_reported = [name for name, _ in reports.most_common()]
    for name in [summary.manifest.metric, summary.metric, *most_reported]:
        if name and reports[name] > len(cells):
            return name
    return None


def finite_points(summary: Summary, trial: TrialRow, metric: str) -> list[tuple[int, float]]:
    """Return the step and the value of each of a trial's reports in which `metric` is finite."""
    points = []
    for point in summary.curve(trial):
        value = point.metrics.get(metric, math.nan)
        if math.isfinite(value):
            points.append((point.step, value))
    return points
