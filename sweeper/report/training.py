"""Figures of how the cells trained: their learning curves, and their scores against their running times."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, short
from sweeper.report import costs, curves
from sweeper.report.figures import estimate
from sweeper.report.summary import CellSummary, Summary
from sweeper.stats import intervals
from sweeper.stats.intervals import Interval
from sweeper.trial import Plot

MAX_STEPS = 200


def draw(summary: Summary) -> Iterator[Plot]:
    """Yield each of these figures that the sweep has data for."""
    ranked = summary.ranked(summary.cells, summary.metric, summary.mode)
    leading = sorted(ranked[: curves.MAX_CURVES], key=lambda cell: cell.index)
    curve_metric = curves.curve_metric(summary, leading)
    if curve_metric is not None:
        yield _learning_curves(summary, leading, curve_metric, total_cells=len(ranked))
    seconds = costs.own_seconds(ranked)
    if costs.differ(seconds):
        yield _score_against_time(summary, ranked, seconds)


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


def _score_against_time(summary: Summary, ranked: list[CellSummary], seconds: dict[int, np.ndarray]) -> Plot:
    """Draw each cell's score against its running time. `ranked` has the best cell first."""
    axes = plots.panel()
    scale = summary.scale(summary.metric)
    estimates = [estimate(summary, cell) for cell in ranked]
    times = [tuple(np.quantile(seconds[cell.index], [0.5, 0, 1])) for cell in ranked]
    medians = [median for median, _, _ in times]
    means = [scale * mean for mean, _, _ in estimates]
    bars = {"xerr": plots.errors(times, 1.0), "yerr": plots.errors(estimates, scale)} if len(ranked) <= 50 else {}
    axes.errorbar(medians, means, fmt=MARKERS[0], markersize=3, elinewidth=0.6, **bars)

    found = [costs.cheapest(summary, group) for group in summary.groups[:1]]
    named = {ranked[0].index, *(one.cell.index for one in found if one)}
    middle = math.sqrt(max(medians) * min(medians))
    for cell, median, mean in zip(ranked, medians, means):
        if cell.index in named:
            offset, alignment = ((-4, 3), "right") if median > middle else ((4, 3), "left")
            name = short(summary.names.cell(cell.info.axes), 28)
            axes.annotate(name, (median, mean), xytext=offset, textcoords="offset points", ha=alignment)
    axes.set(xlabel="seconds a trial", ylabel=short(summary.score_heading(summary.metric)))
    if max(medians) > 20 * min(medians):
        plots.log_x_axis(axes)
    else:
        axes.set_xlim(left=0)
    caption = "Score against the median running time, with bars from the quickest seed to the slowest."
    return Plot("compute", caption, axes.figure)
