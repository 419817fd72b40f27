"""What the HTML page shows of one cell when the reader opens it."""

from collections import defaultdict
from dataclasses import dataclass

from sweeper.records import show
from sweeper.report import curves
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import formatter
from sweeper.store.formats import log_name

MAX_CHARTS = 40
"""Only this many of the leading cells get a chart, since each takes reading its trials' whole curves."""
MAX_SEEDS = 5
MAX_POINTS = 30
MAX_LOGS = 100
LOG_CHARACTERS = 2000
SVG_WIDTH = 240
SVG_HEIGHT = 60


@dataclass(frozen=True)
class Details:
    """The texts and the small chart of one cell."""

    cell: CellSummary
    settings: str
    """This lists the settings in which the cell differs from some other."""
    seeds: str
    """This lists the leading score on each seed."""
    curves: list[str]
    """Each learning curve is given as the `points` of an SVG polyline."""
    curve_caption: str
    logs: list[str]
    """These are the ends of the failed trials' logs."""


def of_cells(summary: Summary) -> list[Details]:
    """Return the details of every cell."""
    metric = summary.metric
    format_score = formatter(summary, metric)
    common = common_settings(summary)
    logs = _failure_logs(summary)
    leading = summary.ranked(summary.cells, metric, summary.mode)[:MAX_CHARTS]
    curve_metric = curves.curve_metric(summary, leading[: curves.MAX_CURVES])
    charted = {cell.index for cell in leading}

    details = []
    for cell in summary.cells:
        settings = [f"{name}={show(value)}" for name, value in cell.final_params.items() if name not in common]
        scored = [trial for trial in cell.finals if metric in trial.metrics]
        seeds = [f"{trial.seed}: {format_score(trial.metrics[metric])}" for trial in scored]
        polylines, caption = _chart(summary, cell, curve_metric if cell.index in charted else None)
        details.append(Details(cell, ", ".join(settings), ", ".join(seeds), polylines, caption, logs[cell.index]))
    return details


def common_settings(summary: Summary) -> dict[str, str]:
    """Return the settings that all cells share, with their values as text."""

    def as_text(cell: CellSummary) -> dict[str, str]:
        return {name: show(value) for name, value in cell.final_params.items()}

    common = as_text(summary.cells[0])
    for cell in summary.cells[1:]:
        settings = as_text(cell)
        common = {name: text for name, text in common.items() if settings.get(name) == text}
    return common


def _failure_logs(summary: Summary) -> dict[int, list[str]]:
    """Return the ends of the logs of the first failed trials, by cell index."""
    logs = defaultdict(list)
    failed = [trial for trial in summary.recorded.trials if trial.state == "failed"]
    for trial in failed[:MAX_LOGS]:
        try:
            text = (summary.recorded.folder / log_name(trial.slot)).read_text(encoding="utf-8")
        except OSError:
            continue
        if len(text) > LOG_CHARACTERS:
            text = f"{trial.slot.name}: …{text[-LOG_CHARACTERS:]}"
        logs[trial.slot.cell].append(text)
    return logs


def _chart(summary: Summary, cell: CellSummary, metric: str | None) -> tuple[list[str], str]:
    """Return the curves of a cell's first seeds as SVG polylines on common axes, and a caption that gives the axes."""
    if metric is None:
        return [], ""
    seed_curves = [curves.finite_points(summary, trial, metric) for trial in cell.finals[:MAX_SEEDS]]
    all_points = [point for curve in seed_curves for point in curve]
    if not all_points:
        return [], ""
    steps, values = zip(*all_points)
    first_step, last_step = min(steps), max(steps)
    lowest, highest = min(values), max(values)

    def position(step: int, value: float) -> str:
        x = SVG_WIDTH * (step - first_step) / (last_step - first_step or 1)
        y = SVG_HEIGHT * (highest - value) / (highest - lowest or 1)
        return f"{x:.0f},{y:.0f}"

    polylines = []
    for curve in seed_curves:
        stride = 1 + len(curve) // MAX_POINTS
        thinned = curve[::stride] + curve[-1:]
        polylines.append(" ".join(position(step, value) for step, value in thinned))
    return polylines, f"{metric} from {lowest:.4g} to {highest:.4g}, over steps {first_step} to {last_step}"
