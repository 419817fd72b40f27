"""What the page shows of one cell when it is opened."""

import math
from contextlib import suppress
from dataclasses import dataclass

from sweeper.records import show
from sweeper.report import training
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import formatter
from sweeper.store.formats import log_name

MOST_SEEDS, MOST_POINTS, MOST_LOGS, LOG_CHARACTERS = 5, 30, 100, 2000
WIDTH, HEIGHT = 240, 60


@dataclass(frozen=True)
class Details:
    cell: CellSummary
    settings: str
    """Those in which it differs from another cell."""
    seeds: str
    curves: list[str]
    """Each as the points of an SVG polyline."""
    curve_caption: str
    logs: list[str]


def common_settings(summary: Summary) -> dict[str, str]:
    first, *others = ({n: show(v) for n, v in (c.info.params | c.chosen).items()} for c in summary.cells)
    return {name: text for name, text in first.items() if all(other.get(name) == text for other in others)}


def _curves(summary: Summary, cell: CellSummary, name: str | None) -> tuple[list[str], str]:
    curves = [
        [
            (p.step, p.metrics[name])
            for p in summary.curve(trial)
            if name and math.isfinite(p.metrics.get(name, math.nan))
        ]
        for trial in cell.finals[: MOST_SEEDS * bool(name)]
    ]
    if not any(curves):
        return [], ""
    (first, last), (low, high) = (
        (min(part), max(part)) for part in zip(*(point for curve in curves for point in curve))
    )
    lines = [
        " ".join(
            f"{WIDTH * (step - first) / (last - first or 1):.0f},{HEIGHT * (high - value) / (high - low or 1):.0f}"
            for step, value in [*curve[:: 1 + len(curve) // MOST_POINTS], *curve[-1:]]
        )
        for curve in curves
    ]
    return lines, f"{name} from {low:.4g} to {high:.4g}, over steps {first} to {last}"


def of_cells(summary: Summary) -> list[Details]:
    common, number, found = common_settings(summary), formatter(summary, summary.metric), []
    name = training.curve_name(summary, [cell for cell in summary.cells if cell.finals][: training.MOST_CURVES])
    logs: list[list[str]] = [[] for _ in summary.cells]
    for trial in [trial for trial in summary.recorded.trials if trial.state == "failed"][:MOST_LOGS]:
        with suppress(OSError):
            text = (summary.recorded.folder / log_name(trial.slot)).read_text(encoding="utf-8")
            logs[trial.slot.cell].append(
                f"{trial.slot.name}: …" * (len(text) > LOG_CHARACTERS) + text[-LOG_CHARACTERS:]
            )
    for cell in summary.cells:
        settings = ", ".join(f"{n}={show(v)}" for n, v in (cell.info.params | cell.chosen).items() if n not in common)
        seeds = ", ".join(
            f"{t.seed}: {number(t.metrics[summary.metric])}" for t in cell.finals if summary.metric in t.metrics
        )
        found.append(Details(cell, settings, seeds, *_curves(summary, cell, name), logs[cell.index]))
    return found
