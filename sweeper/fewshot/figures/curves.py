"""Line plots of scores against a swept setting, or against the steps of adaptation."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, Estimate
from sweeper.trial import CellResult, Plot

Series = dict[str, dict[float, Estimate]]
"""The points of each line by its label: an estimate for each x."""

_AXIS_TITLES = {"test/f1": "macro-F1 (%)", "test/cov_score": "Cov_Score", "test/correlation": "mean |correlation|"}
_BARS = "Bars are 95% intervals over seeds."


def cov_score(cells: Sequence[CellResult], axis: str) -> Iterator[Plot]:
    """Yield a figure of Cov_Score and the features' correlation against `axis`, if any cell has them."""
    caption = "Cov_Score after any adaptation, and the features' correlation, which does not grow with scale."
    return _against_axis(cells, axis, ("test/cov_score", "test/correlation"), "cov_score", caption)


def f1_by_support(cells: Sequence[CellResult]) -> Iterator[Plot]:
    """Yield a figure of macro-F1 against the size of the support set, if any cell has it."""
    caption = "Test macro-F1 by the size of the support set."
    return _against_axis(cells, "episode.support", ("test/f1",), "f1_by_support", caption)


def _against_axis(
    cells: Sequence[CellResult], axis: str, metrics: Sequence[str], name: str, caption: str
) -> Iterator[Plot]:
    """Yield a figure with a panel for each metric, if any cell has the axis and all the metrics."""
    shown = [cell for cell in cells if axis in cell.axes and all(metric in cell.metrics for metric in metrics)]
    if not shown:
        return
    canvas = plots.figure(plots.COLUMN if len(metrics) == 1 else plots.PAGE)
    for panel, metric in zip(canvas.subplots(1, len(metrics), squeeze=False)[0], metrics):
        series = _series(shown, axis, metric)
        handles = plots.lines(panel, series, 100 if metric == "test/f1" else 1)
        panel.set(xlabel=axis.rpartition(".")[2].capitalize(), ylabel=_AXIS_TITLES[metric])
    plots.legend(canvas, handles, list(series))
    yield Plot(name, f"{caption} {_BARS}", canvas)


def _series(cells: Sequence[CellResult], axis: str, metric: str) -> Series:
    """Return a line along `axis` for each combination of the other axes, up to one for each colour."""
    series: Series = defaultdict(dict)
    for cell in cells:
        others = [f"{key.removeprefix('model.')}={value}" for key, value in cell.axes.items() if key != axis]
        series[", ".join(others)][cell.axes[axis]] = cell.metrics[metric]
    labels = sorted(series, key=lambda label: (len(label), label))  # so that layers=2 comes before layers=12
    return {label: series[label] for label in labels[: len(COLOURS)]}


def adaptation(cells: Sequence[CellResult]) -> Iterator[Plot]:
    """Yield a figure of the queries' loss and accuracy after each step of adaptation, if any cell kept them."""
    seeds_of = {cell.label: seeds for cell in cells if (seeds := cell.attachments("adaptation"))}
    if not seeds_of:
        return
    losses: Series = {}
    accuracies: Series = {}
    for label, seeds in seeds_of.items():
        losses[label] = _by_step([seed["loss"] for seed in seeds], most=np.inf)
        accuracies[label] = _by_step([seed["accuracy"] for seed in seeds], most=1.0)

    canvas = plots.figure(plots.PAGE)
    left, right = canvas.subplots(1, 2)
    plots.lines(left, losses, 1)
    left.set(xlabel="adaptation step", ylabel="query loss")
    handles = plots.lines(right, accuracies, 100)
    right.set(xlabel="adaptation step", ylabel="query accuracy (%)")
    # A sweep without axes has one cell, called "all", which needs no legend.
    plots.legend(canvas, handles, ["" if label == "all" else label for label in seeds_of])
    caption = f"Adapting to the first test episodes, for the cells best on validation. {_BARS}"
    yield Plot("adaptation", caption, canvas)


def _by_step(curves: list[np.ndarray], most: float) -> dict[float, Estimate]:
    """Return the mean of the seeds' curves at each step, with an interval that stays between 0 and `most`."""
    from sweeper.stats.intervals import over_seeds

    estimates: dict[float, Estimate] = {}
    for step, values in enumerate(np.array(curves).T):
        if np.isfinite(values).all():
            interval = over_seeds(values.tolist()).within(0, most)
            estimates[step] = interval.mean, interval.low, interval.high
        else:
            estimates[step] = np.nan, None, None
    return estimates
