"""The style of every figure, and drawing helpers that an objective's own figures may use too."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

# Okabe and Ito's palette, with a marker for each colour so that no reading depends on colour alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^DvPX*"
DASHES = ("-", "--", ":", "-.")
# These are the widths, in inches, of one column and of the whole page in a two-column paper.
COLUMN = 3.2
PAGE = 6.5
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 8,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.1,
    "axes.formatter.useoffset": False,
    "grid.color": "#eeeeee",
    "legend.frameon": False,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.08,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}

Estimate = tuple[float, float | None, float | None]
"""An estimate is a mean with the lower and upper end of its interval, which are None if it has no interval."""


def figure(width: float = COLUMN, height: float = 2.5) -> Figure:
    """Return an empty figure of the given size in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def panel(height: float = 2.5) -> Any:
    """Return the axes of a new figure that is one column wide."""
    return figure(height=height).subplots()


def short(text: str, length: int = 48) -> str:
    """Return `text` on one line of at most `length` characters, with an ellipsis in the middle if it was longer."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    head = length // 3
    tail = length - head - 1
    return f"{text[:head]}…{text[-tail:]}"


def errors(estimates: Sequence[Estimate], scale: float) -> list[list[float]]:
    """Return the distances from each mean down and up to its interval's ends, as `Axes.errorbar` takes them."""

    def distance(mean: float, end: float | None) -> float:
        return 0 if end is None else scale * abs(mean - end)

    below = [distance(mean, low) for mean, low, _ in estimates]
    above = [distance(mean, high) for mean, _, high in estimates]
    return [below, above]


def series_style(index: int) -> dict[str, Any]:
    """Return the colour, marker and dashes of a figure's `index`-th series, which tell it apart in grey too."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
        "markersize": 3.5,
    }


def lines(axes: Axes, series: Mapping[str, Mapping[float, Estimate]], scale: float = 1.0) -> list[Any]:
    """Draw a line with error bars for each series, and return the handles for a legend.

    Each line is shifted sideways a little, so that the error bars do not hide each other.
    """
    xs = sorted({x for points in series.values() for x in points})
    logarithmic = _suits_log_scale(xs)
    handles = []
    for index, points in enumerate(series.values()):
        shift = 0.008 * (index - (len(series) - 1) / 2)  # It is a share of the axis's length.
        own_xs = sorted(points)
        if logarithmic:
            positions = [x * (xs[-1] / xs[0]) ** shift for x in own_xs]
        else:
            positions = [x + shift * (xs[-1] - xs[0]) for x in own_xs]
        estimates = [points[x] for x in own_xs]
        means = [scale * mean for mean, _, _ in estimates]
        style = series_style(index)
        if len(xs) >= 40:
            style["markersize"] = 1
        handles.append(axes.errorbar(positions, means, errors(estimates, scale), elinewidth=0.7, **style))
    if logarithmic:
        log_x_axis(axes)
    if len(xs) <= 12:
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
    return handles


def log_x_axis(axes: Axes) -> None:
    """Give the x axis a log scale with plain numbers. Matplotlib's own need the math that our style turns off."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")


def _suits_log_scale(xs: Sequence[float]) -> bool:
    """Return whether these sorted values are positive, span a wide range, and crowd at its low end."""
    median = xs[len(xs) // 2]
    return xs[0] > 0 and xs[-1] / xs[0] >= 50 and median < xs[-1] / 4


def legend(canvas: Figure, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
    """Add a legend above the figure and make room for it, unless every label is empty."""
    if not any(labels):
        return
    labels = [f" {short(label, 40)}" for label in labels]  # Matplotlib would hide a label that starts with "_".
    characters_across = canvas.get_figwidth() * 17
    characters_per_entry = max(map(len, labels)) + 8
    columns = max(1, min(len(labels), int(characters_across / characters_per_entry)))
    canvas.legend(handles, labels, title=title, loc="outside upper center", ncols=columns, columnspacing=1)
    rows = math.ceil(len(labels) / columns)
    if title:
        rows += 1
    canvas.set_figheight(canvas.get_figheight() + 0.14 * rows)
