"""How well the cells were tuned."""

import itertools
import math
import statistics
from collections import defaultdict

from sweeper.config.spec import Dimension
from sweeper.records import label
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import formatter, setting
from sweeper.report.wording import choice, listed

NEAR_BOUND = 0.03
LATE = 0.75  # of the budget
FAR = 10  # times the median gap between two seeds, which for normal noise is about its standard deviation
FEWEST_GAPS = 6


def best_so_far(summary: Summary, cell: CellSummary) -> list[tuple[float, float]]:
    """After each completed trial of its study: the full trainings spent, and the best score on the selection metric."""
    found: list[tuple[float, float]] = []
    for trial, spent in zip(cell.searched, cell.spending):
        if trial.state == "complete":
            scores = [trial.metrics[str(summary.manifest.metric)], *(best for _, best in found[-1:])]
            found.append((spent, summary.manifest.mode.best(scores)))
    return found


def _at(curve: list[tuple[float, float]], spent: float) -> float | None:
    return next((best for when, best in reversed(curve) if when <= spent + 1e-9), None)


def on_bounds(summary: Summary) -> list[str]:
    """A winner at the end of its range hints that the best value lies beyond."""
    warnings = []
    for cell in summary.cells:
        for name, value in cell.chosen.items() if cell.info.tuned_on == cell.index else ():
            if "low" in (dimension := cell.info.space[name]) and Dimension(**dimension).holds(value):
                scale = math.log if dimension.get("log") and value > 0 else float
                low, high = scale(dimension["low"]), scale(dimension["high"])
                position = (scale(value) - low) / (high - low)
                least_count = isinstance(value, int) and value == dimension["low"] and value in (0, 1)
                if not least_count and not NEAR_BOUND < position < 1 - NEAR_BOUND:
                    side, bound = ("lower", dimension["low"]) if position < 0.5 else ("upper", dimension["high"])
                    where = f"{cell.info.label}: " if cell.info.axes else ""
                    warnings.append(
                        f"{where}the chosen {name}={setting(value)} is at the {side} bound ({setting(bound)}). "
                        "A wider range may do better."
                    )
    return warnings


def _not_repeated(summary: Summary, cells: list[CellSummary], best: list[float]) -> list[str]:
    """A search scores a setting on one seed, so it can choose one that fails on others."""
    metric, mode = str(summary.manifest.metric), summary.manifest.mode
    number = formatter(summary, metric)
    fresh = [[trial.metrics[metric] for trial in cell.finals if metric in trial.metrics] for cell in cells]
    gaps = [abs(a - b) for scores in fresh for a, b in itertools.combinations(scores, 2)]
    if len(gaps) < FEWEST_GAPS or not (noise := statistics.median(gaps)):
        return []
    found = []
    for cell, searched, scores in zip(cells, best, fresh):
        if far := [score for score in scores if mode.sign * (searched - score) > FAR * noise]:
            found.append(
                f"{cell.info.label} ({number(searched)} in the search, about {number(statistics.median(far))} on "
                f"{len(far)} of {len(scores)} seeds)"
            )
    return [
        f"On fresh seeds, {metric} is far worse than in the search: {listed(found)}. The chosen setting may be "
        "unstable; a range that leaves it out may do better."
    ] * bool(found)


def sentences(summary: Summary) -> list[str]:
    """Whether more tuning might change the answer."""
    metric, mode = str(summary.manifest.metric), summary.manifest.mode
    curves = {cell.index: curve for cell in summary.cells if (curve := best_so_far(summary, cell))}
    cells = [summary.cells[index] for index in curves]
    number = formatter(summary, metric)
    if not all(cell.finals for cell in cells):
        so_far = [f"{cell.info.label} {number(curves[cell.index][-1][1])}" for cell in cells]
        return [f"The best {metric} that the searches have found, on one seed: {listed(so_far)}."]
    said = _not_repeated(summary, cells, [curve[-1][1] for curve in curves.values()])
    improving = []
    for cell in cells:
        before, noise = _at(curves[cell.index], LATE * cell.spent), cell.metrics.get(metric)
        gain = mode.sign * (curves[cell.index][-1][1] - before) if before is not None else 0.0
        if gain > ((noise and noise.sd) or 0.0):
            improving.append(f"{cell.info.label} (by {number(gain)})")
    if improving:
        said.append(
            f"The search was still improving in the last quarter of its budget, by more than seeds differ: "
            f"{listed(improving)}. More tuning may change the answer."
        )
    groups = defaultdict(list)
    for cell in cells:
        groups[label(cell.info.condition)].append(cell)
    moved, compared = [], False
    for group in groups.values():
        halves = {cell.index: score for cell in group if (score := _at(curves[cell.index], cell.spent / 2)) is not None}
        if len(halves) > 1:
            compared, ends = True, {index: curves[index][-1][1] for index in halves}
            swapped = sum((halves[a] - halves[b]) * (ends[a] - ends[b]) < 0 for a in halves for b in halves) // 2
            was, now = (summary.cells[mode.ranked(scores, scores.__getitem__)[0]] for scores in (halves, ends))
            leader = f"{now.info.label} led throughout" if was is now else f"{now.info.label} overtook {choice(was)}"
            pairs = len(halves) * (len(halves) - 1) // 2
            moved += [f"{leader}, and {swapped} of {pairs} pairs changed places"] * bool(swapped)
    if compared:
        held = f"changed over the last half of the tuning budget: {listed(moved)}"
        said.append(f"The ranking on {metric} {held if moved else 'held over the last half of the tuning budget'}.")
    return said
