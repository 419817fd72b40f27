"""Figures for any objective. The form follows the axes."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, Estimate, short
from sweeper.records import show
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import formatter, spread
from sweeper.trial import Plot

MOST_ROWS, MOST_SERIES = 30, 8
BARS = "Bars are 95% intervals over seeds."


def draw(summary: Summary) -> Iterator[Plot]:
    cells = [cell for cell in summary.cells if summary.metric in cell.metrics]
    axes = [name for name in summary.manifest.axes if len({show(cell.info.axes.get(name)) for cell in cells}) > 1]
    ordered = sorted(
        (name for name in axes if all(_is_number(cell.info.axes.get(name)) for cell in cells)),
        key=lambda name: -len(summary.manifest.axes[name]),
    )
    others = [name for name in axes if name not in ordered[:1]]
    lined = ordered and len(axes) <= 2 and all(len(summary.manifest.axes[name]) <= MOST_SERIES for name in others)
    if lined:
        yield _lines(summary, cells, ordered[0], others)
    if len(axes) == 2 and (len(ordered) == 2 or len(cells) > MOST_ROWS):
        yield _heat_map(summary, cells, axes)
    if cells and not lined:
        yield _dots(summary, cells)
    if any(c.difference.low is not None for c in summary.comparisons):
        yield _differences(summary)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and bool(np.isfinite(value))


def _estimate(summary: Summary, cell: CellSummary) -> Estimate:
    found = cell.metrics[summary.metric]
    return found.mean, found.low, found.high


def _lines(summary: Summary, cells: list[CellSummary], x: str, others: list[str]) -> Plot:
    series: dict[str, dict[float, Estimate]] = defaultdict(dict)
    for cell in cells:
        series[", ".join(summary.names.value(name, cell.info.axes.get(name, "–")) for name in others)][
            cell.info.axes[x]
        ] = _estimate(summary, cell)
    canvas = plots.figure()
    axes = canvas.subplots()
    plots.legend(
        canvas,
        plots.lines(axes, series, summary.scale(summary.metric)),
        list(series),
        short("".join(map(summary.names.key, others))),
    )
    axes.set(xlabel=short(summary.names.key(x)), ylabel=short(summary.titled(summary.metric)))
    return Plot(
        "lines",
        f"{summary.names.key(summary.metric)} by {' and '.join(map(summary.names.key, [x, *others]))}. {BARS}",
        canvas,
    )


def _heat_map(summary: Summary, cells: list[CellSummary], names: list[str]) -> Plot:
    levels = [
        {text: i for i, text in enumerate(dict.fromkeys(show(c.info.axes.get(n, "–")) for c in cells))} for n in names
    ]
    means = np.full([len(level) for level in levels], np.nan)
    canvas = plots.figure(plots.COLUMN if len(levels[1]) <= 4 else plots.PAGE, min(5.0, 1.0 + 0.3 * len(levels[0])))
    axes, number = canvas.subplots(), formatter(summary, summary.metric)
    places = [tuple(level[show(cell.info.axes.get(n, "–"))] for n, level in zip(names, levels)) for cell in cells]
    for place, cell in zip(places, cells):
        means[place] = cell.metrics[summary.metric].mean * summary.scale(summary.metric)
    image = axes.imshow(means, cmap="cividis", aspect="auto", interpolation="nearest")
    annotated = len(levels[0]) <= 10 and len(levels[1]) <= 8
    for (row, column), cell in zip(places, cells) if annotated else ():
        found = cell.metrics[summary.metric]
        text = f"{number(found.mean)}\n{spread(found, number)}".rstrip()
        colour = "black" if np.asarray(image.norm(means[row, column])) > 0.55 else "white"
        axes.text(column, row, text, ha="center", va="center", fontsize=6, color=colour)
    for axis, name, level in zip((axes.yaxis, axes.xaxis), names, levels):
        every = -(len(level) // -12)
        axis.set_ticks(range(len(level))[::every], [short(text, 16) for text in level][::every])
        axis.set_label_text(short(summary.names.key(name)))
    axes.grid(False)
    canvas.colorbar(image, label=short(summary.titled(summary.metric)))
    return Plot("heat_map", f"Mean {summary.metric}{', ± half its 95% interval over seeds' * annotated}.", canvas)


def _rows(labels: list[str], estimates: list[Estimate], filled: list[bool], scale: float) -> Any:
    labels = [textwrap.fill(short(text, 52), 26) for text in labels]
    axes = plots.figure(height=0.8 + (0.17 + 0.1 * any("\n" in text for text in labels)) * len(labels)).subplots()
    means = [scale * estimate[0] for estimate in estimates]
    axes.errorbar(
        means, range(len(labels)), xerr=plots.errors(estimates, scale), fmt="none", ecolor=COLOURS[0], elinewidth=1
    )
    faces = [COLOURS[0] if full else "white" for full in filled]
    axes.scatter(means, range(len(labels)), s=14, facecolors=faces, edgecolors=COLOURS[0], zorder=3)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return axes


def _dots(summary: Summary, cells: list[CellSummary]) -> Plot:
    scale, shown = summary.scale(summary.metric), cells
    if len(cells) > MOST_ROWS:
        shown = summary.ranked(cells, summary.metric, summary.mode)[:MOST_ROWS]
    axes = _rows(
        [summary.names.cell(c.info.axes) for c in shown],
        [_estimate(summary, c) for c in shown],
        [True] * len(shown),
        scale,
    )
    axes.set_xlabel(short(summary.titled(summary.metric)))
    published = [
        (scale * c.info.published[summary.metric], row)
        for row, c in enumerate(shown)
        if summary.metric in c.info.published
    ]
    if published:
        plots.legend(
            axes.figure, [axes.scatter(*zip(*published), marker="x", color=COLOURS[1], zorder=4)], ["published"]
        )
    which = "each cell" if shown is cells else f"the leading {len(shown)} of {len(cells):,} cells"
    return Plot("dots", f"{summary.metric} of {which}. {BARS}", axes.figure)


def _differences(summary: Summary) -> Plot:
    found = [c for c in summary.comparisons if c.difference.low is not None]
    shown = found if len(found) <= MOST_ROWS else sorted(found, key=lambda c: abs(c.difference.diff))[:MOST_ROWS]
    references = {group.reference.index for group in summary.groups}
    estimates = [(c.difference.diff, c.difference.low, c.difference.high) for c in shown]
    axes = _rows(
        [
            summary.names.cell(c.a.info.axes)
            + f" vs {summary.names.cell(c.b.info.axes)}" * (c.b.index not in references)
            for c in shown
        ],
        estimates,
        [c.difference.resolved for c in shown],
        summary.scale(summary.metric),
    )
    axes.axvline(0, color="black", linewidth=0.8)
    if margin := min((group.margin or 0 for group in summary.groups), default=0) * summary.scale(summary.metric):
        axes.axvspan(-margin, margin, color="#dddddd", zorder=0)
    reference = "the baseline" if shown[0].b.info.baseline else "the leading cell"
    against = (
        short(summary.names.cell(shown[0].b.info.axes), 28)
        if len({c.b.index for c in shown}) == 1
        else f"{reference} of its condition"
    )
    axes.set_xlabel(f"{short(summary.titled(summary.metric), 22)}, minus that of\n{against}")
    which = "" if shown is found else f" The {len(shown)} smallest of {len(found):,} are shown."
    caption = f"Differences paired by seed, with 95% intervals that hold all at once. Filled dots are resolved.{which}"
    return Plot("differences", caption + " The grey band is the margin." * bool(margin), axes.figure)
