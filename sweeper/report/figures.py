"""Figures for any objective. The form follows the axes."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, Estimate, short
from sweeper.records import label, show
from sweeper.report import tuning
from sweeper.report.summary import CellSummary, Summary
from sweeper.report.tables import formatter, spread
from sweeper.schedule.pruning import new_study
from sweeper.trial import Plot

MOST_ROWS, MOST_SERIES, MOST_STUDIES = 40, 8, 12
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
    if studied := [cell for cell in summary.cells if cell.searched][:MOST_STUDIES]:
        yield _history(summary, studied)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and bool(np.isfinite(value))


def _estimate(summary: Summary, cell: CellSummary) -> Estimate:
    found = cell.metrics[summary.metric]
    return found.mean, found.low, found.high


def _lines(summary: Summary, cells: list[CellSummary], x: str, others: list[str]) -> Plot:
    series: dict[str, dict[float, Estimate]] = defaultdict(dict)
    for cell in cells:
        series[", ".join(show(cell.info.axes.get(name, "–")) for name in others)][cell.info.axes[x]] = _estimate(
            summary, cell
        )
    canvas = plots.figure()
    axes = canvas.subplots()
    plots.legend(canvas, plots.lines(axes, series, summary.scale(summary.metric)), list(series), short("".join(others)))
    axes.set(xlabel=short(x), ylabel=short(summary.titled(summary.metric)))
    return Plot("lines", f"{summary.metric} by {' and '.join([x, *others])}. {BARS}", canvas)


def _heat_map(summary: Summary, cells: list[CellSummary], names: list[str]) -> Plot:
    levels = [
        {text: i for i, text in enumerate(dict.fromkeys(show(c.info.axes.get(n, "–")) for c in cells))} for n in names
    ]
    means = np.full([len(level) for level in levels], np.nan)
    canvas = plots.figure(6.4, min(6.0, 1.6 + 0.45 * len(levels[0])))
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
        axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    for axis, name, level in zip((axes.yaxis, axes.xaxis), names, levels):
        every = -(len(level) // -12)
        axis.set_ticks(range(len(level))[::every], [short(text, 16) for text in level][::every])
        axis.set_label_text(short(name))
    axes.grid(False)
    canvas.colorbar(image, label=short(summary.titled(summary.metric)))
    return Plot("heat_map", f"Mean {summary.metric}{', ± half its 95% interval over seeds' * annotated}.", canvas)


def _rows(labels: list[str], estimates: list[Estimate], filled: list[bool], scale: float) -> Any:
    axes = plots.figure(7.0, 1.0 + 0.24 * len(labels)).subplots()
    means = [scale * estimate[0] for estimate in estimates]
    axes.errorbar(
        means, range(len(labels)), xerr=plots.errors(estimates, scale), fmt="none", ecolor=COLOURS[0], elinewidth=1
    )
    faces = [COLOURS[0] if full else "white" for full in filled]
    axes.scatter(means, range(len(labels)), s=22, facecolors=faces, edgecolors=COLOURS[0], zorder=3)
    axes.set_yticks(range(len(labels)), [short(text, 56) for text in labels], fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return axes


def _dots(summary: Summary, cells: list[CellSummary]) -> Plot:
    scale, shown = summary.scale(summary.metric), cells
    if len(cells) > MOST_ROWS:
        shown = summary.ranked(cells, summary.metric, summary.mode)[:MOST_ROWS]
    axes = _rows([c.info.label for c in shown], [_estimate(summary, c) for c in shown], [True] * len(shown), scale)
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
        [c.a.info.label + f" vs {c.b.info.label}" * (c.b.index not in references) for c in shown],
        estimates,
        [c.difference.resolved for c in shown],
        summary.scale(summary.metric),
    )
    axes.axvline(0, color="black", linewidth=0.8)
    reference = "the baseline" if shown[0].b.info.baseline else "the leading cell"
    against = (
        short(shown[0].b.info.label, 36) if len({c.b.index for c in shown}) == 1 else f"{reference} of its condition"
    )
    axes.set_xlabel(f"{short(summary.titled(summary.metric))}, minus that of\n{against}")
    which = "" if shown is found else f" The {len(shown)} smallest of {len(found):,} are shown."
    caption = f"Differences paired by seed, with 95% intervals that hold all at once. Filled dots are resolved.{which}"
    return Plot("differences", caption, axes.figure)


def _history(summary: Summary, cells: list[CellSummary]) -> Plot:
    metric, columns = str(summary.manifest.metric), min(3, len(cells))
    rows = -(len(cells) // -columns)
    canvas = plots.figure(min(8.0, 3.4 + 2.2 * columns), 0.6 + 2.0 * rows)
    grid = canvas.subplots(rows, columns, squeeze=False, sharey=True).ravel()
    for axes, cell in zip(grid, cells):
        handles = []
        for state, colour, marker in (("complete", COLOURS[0], "o"), ("pruned", COLOURS[7], "x")):
            points = [
                (spent, trial.metrics[metric])
                for trial, spent in zip(cell.searched, cell.spending)
                if trial.state == state and metric in trial.metrics
            ]
            spent, values = np.array(points).reshape(-1, 2).T
            handles.append(axes.scatter(spent, values * summary.scale(metric), s=12, color=colour, marker=marker))
        curve = tuning.best_so_far(summary, cell)
        spent, values = np.array([*curve, *((cell.spent, best) for _, best in curve[-1:])]).reshape(-1, 2).T
        handles += axes.step(spent, values * summary.scale(metric), where="post", color=COLOURS[1])
        axes.set_xlim(left=0)
        axes.set_title("\n".join(short(label({k: v}), 30) for k, v in list(cell.info.axes.items())[:3]), fontsize=8)
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in grid[len(cells) :]:
        axes.remove()
    canvas.supxlabel("full trainings spent", fontsize=9)
    canvas.supylabel(short(summary.titled(metric)), fontsize=9)
    plots.legend(canvas, handles, ["completed", "cut short", "best so far"])
    total = sum(bool(cell.searched) for cell in summary.cells)
    which = f" The first {len(cells)} of {total} studies are shown." if total > len(cells) else ""
    return Plot(
        "search_history", f"Each study's trials on {metric}; one that was cut short, where it stopped.{which}", canvas
    )


def importances(summary: Summary, cell: CellSummary) -> dict[str, float]:
    """How much each dimension mattered to one study, by Optuna's PED-ANOVA; empty with too few completed trials."""
    import optuna

    metric, done = str(summary.manifest.metric), [trial for trial in cell.searched if trial.state == "complete"]
    if len(cell.info.space) < 2 or len(done) < 5 or len({trial.metrics[metric] for trial in done}) < 2:
        return {}
    distributions: dict[str, Any] = {}
    for name, dimension in ((n, d) for n, d in cell.info.space.items() if all(n in trial.values for trial in done)):
        if "choices" in dimension:
            distributions[name] = optuna.distributions.CategoricalDistribution(
                sorted({show(t.values[name]) for t in done})
            )
        else:
            values = [dimension["low"], dimension["high"], *(trial.values[name] for trial in done)]
            distributions[name] = optuna.distributions.FloatDistribution(
                min(values), max(values), dimension.get("log", False) and min(values) > 0
            )
    study = new_study("importances", summary.manifest.mode)
    for trial in done:
        params = {
            n: show(v) if "choices" in cell.info.space[n] else v for n, v in trial.values.items() if n in distributions
        }
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=trial.metrics[metric])
        )
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return dict(optuna.importance.get_param_importances(study, evaluator=evaluator))
