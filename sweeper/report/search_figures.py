"""Figures of the searches: what they tried, how they improved, and which settings mattered."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, short
from sweeper.records import TrialRow, show
from sweeper.report import tuning
from sweeper.report.summary import CellSummary, Summary
from sweeper.trial import Plot

MAX_CELLS = 4
MAX_SETTINGS = 8


def draw(summary: Summary, importances: dict[int, dict[str, float]]) -> Iterator[Plot]:
    """Yield the figures of the leading cells' first searches. `importances` is keyed by cell index."""
    searched = [cell for cell in summary.cells if cell.search_trials]
    if not searched:
        return
    leading = (summary.ranked(searched, summary.metric, summary.mode) or searched)[:MAX_CELLS]
    shown = f" The leading {len(leading)} of {len(searched):,} cells are shown." if len(searched) > len(leading) else ""
    settings = dict.fromkeys(name for cell in leading for name in cell.info.space)
    for name in list(settings)[:MAX_SETTINGS]:
        yield _tried_values(summary, leading, name, shown)
    yield _history(summary, leading, shown)
    if any(importances.values()):
        yield _importance_bars(summary, list(importances.values()))


def _tried_values(summary: Summary, cells: list[CellSummary], name: str, shown: str) -> Plot:
    """Draw each search trial's score against its value of one setting, with a star on each cell's winner."""
    metric = str(summary.manifest.metric)
    cells = [cell for cell in cells if name in cell.info.space]
    dimensions = [cell.info.space[name] for cell in cells]
    has_choices = any("choices" in dimension for dimension in dimensions)
    axes = plots.panel()

    def scatter(trials: list[TrialRow], **style: Any) -> Any:
        values = [short(show(trial.values[name]), 14) if has_choices else trial.values[name] for trial in trials]
        return axes.scatter(values, [summary.scale(metric) * trial.metrics[metric] for trial in trials], **style)

    handles = []
    for colour, marker, cell in zip(COLOURS, MARKERS, cells):
        trials = [trial for trial in cell.search_trials if name in trial.values and metric in trial.metrics]
        completed = [trial for trial in trials if trial.state == "complete"]
        paused = [trial for trial in trials if trial.state == "pruned"]
        scatter(paused, s=8, marker=marker, facecolors="none", edgecolors=colour, alpha=0.45, linewidths=0.6)
        handles.append(scatter(completed, s=12, marker=marker, color=colour))
        winners = [trial for trial in completed if trial.values == cell.chosen]
        scatter(winners[:1], s=110, marker="*", color=colour, edgecolors="black", linewidths=0.6, zorder=3)
    if all(dimension.get("log") for dimension in dimensions):
        plots.log_x_axis(axes)
    elif not has_choices and all(isinstance(dimension["low"], int) for dimension in dimensions):
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel=short(summary.names.key(name)), ylabel=short(summary.score_heading(metric)))
    _name_cells(summary, axes, handles, cells)
    caption = f"What the search tried for {summary.names.in_sentence(name)}. A star marks the winner"
    if any(trial.state == "pruned" for cell in cells for trial in cell.search_trials):
        caption += ", and a hollow point a trial that was paused, with its score then"
    return Plot(f"search_{name}", f"{caption}.{shown}", axes.figure)


def _history(summary: Summary, cells: list[CellSummary], shown: str) -> Plot:
    """Draw each search's best score against the budget that it had spent."""
    metric = str(summary.manifest.metric)
    axes = plots.panel()
    handles = []
    for index, cell in enumerate(cells):
        history = tuning.best_so_far(summary, cell)
        if history:  # The line goes on to the end of the search.
            history.append(tuning.BestSoFar(cell.spent, history[-1].score))
        scores = [summary.scale(metric) * point.score for point in history]
        handles += axes.step([point.spent for point in history], scores, where="post", **plots.series_style(index))
    axes.set(xlabel="full trainings spent", ylabel=short(summary.score_heading(metric)))
    axes.set_xlim(left=0)
    axes.xaxis.get_major_locator().set_params(integer=True)
    _name_cells(summary, axes, handles, cells)
    return Plot("search_history", f"The best score that each search had found, on its one seed.{shown}", axes.figure)


def _name_cells(summary: Summary, axes: Any, handles: list[Any], cells: list[CellSummary]) -> None:
    """Add a legend, unless the sweep has a single cell."""
    if len(summary.cells) > 1:
        plots.legend(axes.figure, handles, [summary.names.cell(cell.info.axes) for cell in cells])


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
