"""The look of every figure, and the forms that objectives' own figures may share."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

# Okabe and Ito's palette, with a marker for each colour so that no reading depends on colour alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^DvPX*"
DASHES = ("-", "--", ":", "-.")
COLUMN, PAGE = 3.2, 6.5  # inches, in a two-column paper
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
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


def figure(width: float = COLUMN, height: float = 2.5) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def panel(height: float = 2.5) -> Any:
    """The axes of a figure that is one column wide."""
    return figure(height=height).subplots()


def short(text: str, length: int = 48) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length // 3]}…{text[length // 3 + 1 - length :]}"


def errors(estimates: Sequence[Estimate], scale: float) -> list[list[float]]:
    """Distances from each mean down and up to its interval's ends."""
    return [[0 if e[end] is None else scale * abs(e[0] - (e[end] or 0)) for e in estimates] for end in (1, 2)]


def look(index: int) -> dict[str, Any]:
    """Of a series. Marker and dashes tell it apart in grey too."""
    return {
        "color": COLOURS[index % 8],
        "marker": MARKERS[index % 8],
        "linestyle": DASHES[index % 4],
        "markersize": 3.5,
    }


def lines(axes: Axes, series: Mapping[str, Mapping[float, Estimate]], scale: float = 1.0) -> list[Any]:
    """A line a series, with intervals, nudged apart so that they do not hide each other. Returns legend handles."""
    xs = sorted({x for points in series.values() for x in points})
    logarithmic = xs[0] > 0 and xs[-1] / xs[0] >= 50 and xs[len(xs) // 2] < xs[-1] / 4
    handles = []
    for index, points in enumerate(series.values()):
        nudge = 0.008 * (index - (len(series) - 1) / 2)
        shown = sorted(points)
        at = [x * (xs[-1] / xs[0]) ** nudge if logarithmic else x + nudge * (xs[-1] - xs[0]) for x in shown]
        estimates = [points[x] for x in shown]
        style: dict[str, Any] = look(index) | ({} if len(xs) < 40 else {"markersize": 1})
        handles.append(
            axes.errorbar(at, [scale * e[0] for e in estimates], errors(estimates, scale), elinewidth=0.7, **style)
        )
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    if len(xs) <= 12:
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
    return handles


def legend(canvas: Figure, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
    if any(labels):
        labels = [f" {short(label, 40)}" for label in labels]
        columns = max(1, min(len(labels), int(canvas.get_figwidth() * 17 / (max(map(len, labels)) + 8))))
        canvas.legend(handles, labels, title=title, loc="outside upper center", ncols=columns, columnspacing=1)
        canvas.set_figheight(canvas.get_figheight() + 0.14 * (-(len(labels) // -columns) + bool(title)))
