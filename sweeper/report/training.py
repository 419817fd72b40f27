"""Figures of how the cells trained and were tuned: learning curves, compute, search history and importances."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, short
from sweeper.records import label
from sweeper.report import curves, tuning
from sweeper.report.figures import estimate
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats import intervals
from sweeper.stats.intervals import Interval
from sweeper.trial import Plot

MAX_STEPS = 200
MAX_STUDIES = 12
MAX_NAMED_CELLS = 4
MIN_SECONDS = 0.05
"""If every cell's trials are quicker than this, their running times are not worth a figure."""
MUCH_QUICKER = 1.5
"""A cell is named in the figure of compute if it is this many times as quick as every better cell."""


def draw(summary: Summary, importances: dict[int, dict[str, float]]) -> Iterator[Plot]:
    """Yield each of these figures that the sweep has data for. `importances` is keyed by cell index."""
    ranked = summary.ranked(summary.cells, summary.metric, summary.mode)
    leading = sorted(ranked[: curves.MAX_CURVES], key=lambda cell: cell.index)
    curve_metric = curves.curve_metric(summary, leading)
    if curve_metric is not None:
        yield _learning_curves(summary, leading, curve_metric, total_cells=len(ranked))

    seconds = [float(np.median([trial.seconds for trial in cell.finals])) for cell in ranked]
    if len(ranked) > 1 and max(seconds) >= MIN_SECONDS:
        yield _score_against_time(summary, ranked, seconds)

    searched = [cell for cell in summary.cells if cell.search_trials]
    if searched:
        yield _search_history(summary, searched)
    if any(importances.values()):
        yield _importance_bars(summary, list(importances.values()))


def _learning_curves(summary: Summary, cells: list[CellSummary], metric: str, total_cells: int) -> Plot:
    """Draw each cell's mean curve, with a band for its interval over seeds."""
    axes = plots.panel()
    handles = []
    for index, cell in enumerate(cells):
        curve = _mean_curve(summary, cell, metric)
        steps = list(curve)
        means = [interval.mean for interval in curve.values()]
        lows = np.array([interval.low for interval in curve.values()], dtype=float)
        highs = np.array([interval.high for interval in curve.values()], dtype=float)
        handles += axes.plot(steps, means, markevery=max(1, len(steps) // 6), **plots.series_style(index))
        axes.fill_between(steps, lows, highs, color=COLOURS[index], alpha=0.15, linewidth=0)
    axes.set(xlabel="step", ylabel=short(summary.score_heading(metric)))
    axes.xaxis.get_major_locator().set_params(integer=True)
    if len(cells) > 1:
        plots.legend(axes.figure, handles, [summary.names.cell(cell.info.axes) for cell in cells])
    caption = "Learning curves. Bands are 95% intervals over seeds."
    if total_cells > len(cells):
        caption += f" The leading {len(cells)} of {total_cells:,} cells are shown."
    return Plot("curves", caption, axes.figure)


def _mean_curve(summary: Summary, cell: CellSummary, metric: str) -> dict[int, Interval]:
    """Return a cell's mean and interval over seeds at each step, scaled for display."""
    scale = summary.scale(metric)
    by_step: dict[int, dict[int, float]] = defaultdict(dict)
    for trial in cell.finals:
        for step, value in curves.finite_points(summary, trial, metric):
            by_step[step][trial.seed] = scale * value
    # Beyond where half the seeds have stopped, the mean would be that of the others alone.
    steps = [step for step in sorted(by_step) if 2 * len(by_step[step]) >= len(cell.finals)]
    stride = 1 + len(steps) // MAX_STEPS
    least, most = summary.manifest.score(metric).bounds
    return {
        step: intervals.over_seeds(list(by_step[step].values())).within(scale * least, scale * most)
        for step in steps[::stride]
    }


def _score_against_time(summary: Summary, ranked: list[CellSummary], seconds: list[float]) -> Plot:
    """Draw each cell's score against its median running time. `ranked` has the best cell first."""
    axes = plots.panel()
    scale = summary.scale(summary.metric)
    estimates = [estimate(summary, cell) for cell in ranked]
    means = [scale * mean for mean, _, _ in estimates]
    error_bars = plots.errors(estimates, scale) if len(ranked) <= 50 else None
    axes.errorbar(seconds, means, error_bars, fmt=MARKERS[0], markersize=3, elinewidth=0.6)

    named = [row for row in range(len(ranked)) if seconds[row] * MUCH_QUICKER < min(seconds[:row], default=math.inf)]
    middle = math.sqrt(max(seconds) * max(1e-3, min(seconds)))
    for row in named[:MAX_NAMED_CELLS]:
        on_right_half = seconds[row] > middle
        axes.annotate(
            short(summary.names.cell(ranked[row].info.axes), 28),
            (seconds[row], means[row]),
            xytext=(-4, 3) if on_right_half else (4, 3),
            textcoords="offset points",
            ha="right" if on_right_half else "left",
        )
    axes.set(xlabel="seconds a trial", ylabel=short(summary.score_heading(summary.metric)))
    spans_widely = min(seconds) > 0 and max(seconds) > 20 * min(seconds)
    axes.set_xscale("log" if spans_widely else "linear")
    caption = (
        "Score against the median running time. The best cell is named, and the best of those that are much quicker."
    )
    return Plot("compute", caption, axes.figure)


def _search_history(summary: Summary, searched: list[CellSummary]) -> Plot:
    """Draw a panel for each of the first studies, with its trials' scores against the budget spent."""
    metric = str(summary.manifest.metric)
    cells = searched[:MAX_STUDIES]
    columns = min(3, len(cells))
    rows = math.ceil(len(cells) / columns)
    canvas = plots.figure(plots.PAGE if columns > 1 else plots.COLUMN, 0.8 + 1.6 * rows)
    panels = canvas.subplots(rows, columns, squeeze=False, sharey=True).ravel()
    for axes, cell in zip(panels, cells):
        handles = _draw_study(axes, summary, cell, metric)
    for axes in panels[len(cells) :]:
        axes.remove()
    canvas.supxlabel("full trainings spent", fontsize=8)
    canvas.supylabel(short(summary.score_heading(metric)), fontsize=8)
    plots.legend(canvas, handles, ["completed", "cut short", "best so far"])
    caption = f"Each study's trials on {metric}; one that was cut short, where it stopped."
    if len(searched) > len(cells):
        caption += f" The first {len(cells)} of {len(searched)} studies are shown."
    return Plot("search_history", caption, canvas)


def _draw_study(axes: Any, summary: Summary, cell: CellSummary, metric: str) -> list[Any]:
    """Draw one study's completed trials, pruned trials and best score so far, and return their legend handles."""
    scale = summary.scale(metric)
    handles = []
    for state, colour, marker in (("complete", COLOURS[0], "o"), ("pruned", COLOURS[7], "x")):
        spent = []
        scores = []
        for trial, spent_by_then in zip(cell.search_trials, cell.cumulative_spent):
            if trial.state == state and metric in trial.metrics:
                spent.append(spent_by_then)
                scores.append(scale * trial.metrics[metric])
        handles.append(axes.scatter(spent, scores, s=12, color=colour, marker=marker))

    curve = tuning.best_so_far(summary, cell)
    if curve:  # The line goes on to the end of the search.
        curve.append(tuning.BestSoFar(cell.spent, curve[-1].score))
    spent = [point.spent for point in curve]
    scores = [scale * point.score for point in curve]
    handles += axes.step(spent, scores, where="post", color=COLOURS[1])

    title_lines = [short(label({name: value}), 30) for name, value in cell.info.axes.items()]
    axes.set_title("\n".join(title_lines[:3]), fontsize=7)
    axes.set_xlim(left=0)
    axes.xaxis.get_major_locator().set_params(integer=True)
    return handles


def _importance_bars(summary: Summary, studies: list[dict[str, float]]) -> Plot:
    """Draw each hyperparameter's mean importance as a bar, with a dot for each study."""
    percentages = defaultdict(list)
    for importances in studies:
        for name, share in importances.items():
            percentages[name].append(100 * share)
    means = {name: float(np.mean(values)) for name, values in percentages.items()}
    names = sorted(means, key=lambda name: means[name])
    dot_values = []
    dot_rows = []
    for row, name in enumerate(names):
        dot_values += percentages[name]
        dot_rows += [row] * len(percentages[name])

    axes = plots.panel(0.7 + 0.25 * len(names))
    axes.barh(range(len(names)), [means[name] for name in names], 0.6, color=COLOURS[5])
    axes.scatter(dot_values, dot_rows, s=5, color="black")
    axes.set_yticks(range(len(names)), [short(summary.names.key(name), 24) for name in names])
    axes.set_xlabel("importance (%)")
    caption = "Which hyperparameters mattered (PED-ANOVA): the mean, and a dot for each study."
    return Plot("importance", caption, axes.figure)
