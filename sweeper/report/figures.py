"""Figures of the cells' scores and differences. Which ones are drawn depends on the sweep's axes."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, Estimate, short
from sweeper.records import show
from sweeper.report.summary import CellSummary, Comparison, Summary
from sweeper.report.tables import ABSENT, formatter, interval_text
from sweeper.trial import Plot

MAX_ROWS = 30
MAX_SERIES = 8
MAX_TICKS = 12
ABOUT_BARS = "Bars are 95% intervals."


def draw(summary: Summary) -> Iterator[Plot]:
    """Yield the figures that suit the sweep: lines over a numeric axis or else dots, a heat map, and differences."""
    values_of = summary.manifest.axes
    cells = [cell for cell in summary.cells if summary.metric in cell.metrics]
    varied = [axis for axis in values_of if _varies(axis, cells)]
    numeric = [axis for axis in varied if _is_numeric(axis, cells)]

    has_lines = False
    if numeric and len(varied) <= 2:
        x_axis = max(numeric, key=lambda axis: len(values_of[axis]))
        series_axes = [axis for axis in varied if axis != x_axis]
        has_lines = all(len(values_of[axis]) <= MAX_SERIES for axis in series_axes)
        if has_lines:
            yield _lines(summary, cells, x_axis, series_axes)
    if len(varied) == 2 and (len(numeric) == 2 or len(cells) > MAX_ROWS):
        yield _heat_map(summary, cells, row_axis=varied[0], column_axis=varied[1])
    if cells and not has_lines:
        yield _dots(summary, cells)
    tested = [comparison for comparison in summary.comparisons if comparison.difference.low is not None]
    if tested:
        yield _differences(summary, tested)


def estimate(summary: Summary, cell: CellSummary) -> Estimate:
    """Return a cell's mean and interval on the leading score."""
    interval = cell.metrics[summary.metric]
    return interval.mean, interval.low, interval.high


def _varies(axis: str, cells: list[CellSummary]) -> bool:
    """Return whether `cells` have more than one value on `axis`."""
    return len({show(cell.info.axes.get(axis)) for cell in cells}) > 1


def _is_numeric(axis: str, cells: list[CellSummary]) -> bool:
    """Return whether every one of `cells` has a finite number on `axis`."""
    values = [cell.info.axes.get(axis) for cell in cells]
    return all(
        isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value) for value in values
    )


def _lines(summary: Summary, cells: list[CellSummary], x_axis: str, series_axes: list[str]) -> Plot:
    """Draw the score over `x_axis`, with a line for each value of the other axis if `series_axes` holds one."""
    names = summary.names
    series: dict[str, dict[float, Estimate]] = defaultdict(dict)
    for cell in cells:
        series_name = ", ".join(names.value(axis, cell.info.axes.get(axis, ABSENT)) for axis in series_axes)
        series[series_name][cell.info.axes[x_axis]] = estimate(summary, cell)

    axes = plots.panel()
    handles = plots.lines(axes, series, summary.scale(summary.metric))
    plots.legend(axes.figure, handles, list(series), title=short("".join(map(names.key, series_axes))))
    axes.set(xlabel=short(names.key(x_axis)), ylabel=short(summary.score_heading(summary.metric)))
    axis_names = " and ".join(names.in_sentence(axis) for axis in [x_axis, *series_axes])
    return Plot("lines", f"{names.key(summary.metric)} by {axis_names}. {ABOUT_BARS}", axes.figure)


def _heat_map(summary: Summary, cells: list[CellSummary], row_axis: str, column_axis: str) -> Plot:
    """Draw the mean score over two axes as colours, with the numbers written in if there is room."""
    row_labels, rows = _levels(cells, row_axis)
    column_labels, columns = _levels(cells, column_axis)
    means = np.full((len(row_labels), len(column_labels)), np.nan)
    for cell, row, column in zip(cells, rows, columns):
        means[row, column] = cell.metrics[summary.metric].mean * summary.scale(summary.metric)

    width = plots.COLUMN if len(column_labels) <= 4 else plots.PAGE
    canvas = plots.figure(width, height=min(5.0, 1.0 + 0.3 * len(row_labels)))
    axes = canvas.subplots()
    image = axes.imshow(means, cmap="cividis", aspect="auto", interpolation="nearest")
    caption = f"Mean {summary.names.in_sentence(summary.metric)}"
    if len(row_labels) <= 10 and len(column_labels) <= 8:
        caption += ", ± half its 95% interval"
        format_score = formatter(summary, summary.metric)
        for cell, row, column in zip(cells, rows, columns):
            interval = cell.metrics[summary.metric]
            text = f"{format_score(interval.mean)}\n{interval_text(interval, format_score)}".rstrip()
            is_light = np.asarray(image.norm(means[row, column])) > 0.55
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color="black" if is_light else "white")
    _label_axis(axes.yaxis, summary.names.key(row_axis), row_labels)
    _label_axis(axes.xaxis, summary.names.key(column_axis), column_labels)
    axes.grid(False)
    canvas.colorbar(image, label=short(summary.score_heading(summary.metric)))
    return Plot("heat_map", f"{caption}.", canvas)


def _levels(cells: list[CellSummary], axis: str) -> tuple[list[str], list[int]]:
    """Return the distinct values on `axis` as text, and each cell's position among them."""
    texts = [show(cell.info.axes.get(axis, ABSENT)) for cell in cells]
    positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    return list(positions), [positions[text] for text in texts]


def _label_axis(axis: Any, title: str, labels: list[str]) -> None:
    """Give one axis of a heat map its title and at most `MAX_TICKS` of its labels."""
    stride = math.ceil(len(labels) / MAX_TICKS)
    axis.set_ticks(range(0, len(labels), stride), [short(text, 16) for text in labels[::stride]])
    axis.set_label_text(short(title))


def _dot_plot(labels: list[str], estimates: list[Estimate], filled: list[bool], scale: float) -> Any:
    """Draw each estimate as a dot with an error bar on a row of its own, and return the axes."""
    labels = [textwrap.fill(short(text, 52), 26) for text in labels]
    row_height = 0.17
    if any("\n" in text for text in labels):
        row_height += 0.1
    axes = plots.panel(height=0.8 + row_height * len(labels))
    rows = range(len(labels))
    means = [scale * mean for mean, _, _ in estimates]
    axes.errorbar(means, rows, xerr=plots.errors(estimates, scale), fmt="none", ecolor=COLOURS[0], elinewidth=1)
    faces = [COLOURS[0] if is_filled else "white" for is_filled in filled]
    axes.scatter(means, rows, s=14, facecolors=faces, edgecolors=COLOURS[0], zorder=3)
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return axes


def _dots(summary: Summary, cells: list[CellSummary]) -> Plot:
    """Draw the score of each cell, or of the leading ones, beside any published result."""
    metric = summary.metric
    scale = summary.scale(metric)
    if len(cells) <= MAX_ROWS:
        shown = cells
        caption = f"{summary.names.key(metric)} of each cell."
    else:
        shown = summary.ranked(cells, metric, summary.mode)[:MAX_ROWS]
        caption = f"{summary.names.key(metric)} of the leading {len(shown)} of {len(cells):,} cells."

    labels = [summary.names.cell(cell.info.axes) for cell in shown]
    estimates = [estimate(summary, cell) for cell in shown]
    axes = _dot_plot(labels, estimates, filled=[True] * len(shown), scale=scale)
    axes.set_xlabel(short(summary.score_heading(metric)))

    published_rows = [row for row, cell in enumerate(shown) if metric in cell.info.published]
    if published_rows:
        published = [scale * shown[row].info.published[metric] for row in published_rows]
        crosses = axes.scatter(published, published_rows, marker="x", color=COLOURS[1], zorder=4)
        plots.legend(axes.figure, [crosses], ["published"])
    return Plot("dots", f"{caption} {ABOUT_BARS}", axes.figure)


def _differences(summary: Summary, comparisons: list[Comparison]) -> Plot:
    """Draw the difference in each comparison, or in the closest ones, over a band for the margin."""
    scale = summary.scale(summary.metric)
    caption = "Differences, with 95% intervals that hold all at once. Filled dots are resolved."
    shown = comparisons
    if len(comparisons) > MAX_ROWS:
        shown = sorted(comparisons, key=lambda comparison: abs(comparison.difference.diff))[:MAX_ROWS]
        caption += f" The {len(shown)} smallest of {len(comparisons):,} are shown."

    references = {group.reference.index for group in summary.groups}
    labels = []
    for comparison in shown:
        text = summary.names.cell(comparison.a.info.axes)
        if comparison.b.index not in references:
            text += f" vs {summary.names.cell(comparison.b.info.axes)}"
        labels.append(text)
    differences = [comparison.difference for comparison in shown]
    estimates = [(difference.diff, difference.low, difference.high) for difference in differences]
    axes = _dot_plot(labels, estimates, filled=[difference.resolved for difference in differences], scale=scale)
    axes.axvline(0, color="black", linewidth=0.8)

    margin = scale * min(group.margin or 0 for group in summary.groups)
    if margin:
        axes.axvspan(-margin, margin, color="#dddddd", zorder=0)
        caption += " The grey band is the margin."
    axes.set_xlabel(
        f"{short(summary.score_heading(summary.metric), 22)}, minus that of\n{_subtracted_name(summary, shown)}"
    )
    return Plot("differences", caption, axes.figure)


def _subtracted_name(summary: Summary, comparisons: list[Comparison]) -> str:
    """Name the cell or the cells whose score is subtracted in `comparisons`."""
    first = comparisons[0].b
    if all(comparison.b is first for comparison in comparisons):
        return short(summary.names.cell(first.info.axes), 28)
    if first.info.baseline:
        return "the baseline of its condition"
    return "the leading cell of its condition"
