"""Figures of how the cells trained and were tuned: curves, compute, the searches and what mattered in them."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, short
from sweeper.records import label, show
from sweeper.report import tuning
from sweeper.report.summary import CellSummary, Summary
from sweeper.search.pruning import new_study
from sweeper.stats import intervals
from sweeper.trial import Plot

MOST_CURVES, MOST_STEPS, MOST_STUDIES = 6, 200, 12
UNLIKE = 1.5  # the ratio of running times from which compute is worth a figure


def draw(summary: Summary, importance: dict[int, dict[str, float]]) -> Iterator[Plot]:
    ranked = summary.ranked(summary.cells, summary.metric, summary.mode)
    yield from _curves(summary, ranked)
    yield from _compute(summary, ranked)
    if studied := [cell for cell in summary.cells if cell.searched][:MOST_STUDIES]:
        yield _history(summary, studied)
    if found := [shares for shares in importance.values() if shares]:
        yield _importance(summary, found)


def curve_name(summary: Summary, cells: list[CellSummary]) -> str | None:
    """The selection metric if it has a curve, or else what is reported most."""
    points = (point for cell in cells for trial in cell.finals[:1] for point in summary.curve(trial))
    counts = Counter(name for point in points for name in point.metrics)
    names = [name for name in (summary.manifest.metric, summary.metric, *dict(counts.most_common())) if name]
    return next((name for name in names if counts[name] > len(cells)), None)


def _curves(summary: Summary, ranked: list[CellSummary]) -> Iterator[Plot]:
    shown = sorted(ranked[:MOST_CURVES], key=lambda cell: cell.index)
    if (name := curve_name(summary, shown)) is None:
        return
    axes, handles, scale = plots.panel(), [], summary.scale(name)
    for index, cell in enumerate(shown):
        by_step: dict[int, dict[int, float]] = defaultdict(dict)
        for trial in cell.finals:
            for point in summary.curve(trial):
                if np.isfinite(value := point.metrics.get(name, np.nan)):
                    by_step[point.step][trial.seed] = scale * value
        # Beyond where half the seeds have stopped, the mean would be that of the others alone.
        steps = [step for step in sorted(by_step) if 2 * len(by_step[step]) >= len(cell.finals)]
        steps = steps[:: 1 + len(steps) // MOST_STEPS]
        least, most = (scale * end for end in summary.manifest.score(name).bounds)
        found = [intervals.over_seeds(list(by_step[step].values())).within(least, most) for step in steps]
        look = plots.look(index) | {"markevery": max(1, len(steps) // 6)}
        handles += axes.plot(steps, [one.mean for one in found], **look)
        ends = np.array([(one.low, one.high) for one in found], float).reshape(-1, 2).T
        axes.fill_between(steps, *ends, color=COLOURS[index], alpha=0.15, linewidth=0)
    axes.set(xlabel="step", ylabel=short(summary.titled(name)))
    axes.xaxis.get_major_locator().set_params(integer=True)
    plots.legend(axes.figure, handles, [summary.names.cell(cell.info.axes) * (len(shown) > 1) for cell in shown])
    which = f" The leading {len(shown)} of {len(ranked):,} cells are shown." * (len(ranked) > len(shown))
    yield Plot("curves", f"Learning curves. Bands are 95% intervals over seeds.{which}", axes.figure)


def _compute(summary: Summary, ranked: list[CellSummary]) -> Iterator[Plot]:
    seconds = [float(np.median([trial.seconds for trial in cell.finals])) for cell in ranked]
    if len(ranked) < 2 or max(seconds) < 0.05:
        return
    axes, scale = plots.panel(), summary.scale(summary.metric)
    found = [(one.mean, one.low, one.high) for one in (cell.metrics[summary.metric] for cell in ranked)]
    bars = plots.errors(found, scale) if len(ranked) <= 50 else None
    axes.errorbar(seconds, [scale * one[0] for one in found], bars, fmt=MARKERS[0], markersize=3, elinewidth=0.6)
    front = [row for row in range(len(ranked)) if seconds[row] * UNLIKE < min(seconds[:row], default=np.inf)]
    for row in front[:4]:
        right = seconds[row] > np.sqrt(max(seconds) * max(1e-3, min(seconds)))
        place = {"xytext": (-4 if right else 4, 3), "textcoords": "offset points", "ha": "right" if right else "left"}
        axes.annotate(
            short(summary.names.cell(ranked[row].info.axes), 28), (seconds[row], scale * found[row][0]), **place
        )
    axes.set(xlabel="seconds a trial", ylabel=short(summary.titled(summary.metric)))
    axes.set_xscale("log" if max(seconds) > 20 * min(seconds) > 0 else "linear")
    caption = (
        "Score against the median running time. The best cell is named, and the best of those that are much quicker."
    )
    yield Plot("compute", caption, axes.figure)


def _importance(summary: Summary, found: list[dict[str, float]]) -> Plot:
    shares = defaultdict(list)
    for name, share in (pair for one in found for pair in one.items()):
        shares[name].append(100 * share)
    names = sorted(shares, key=lambda name: np.mean(shares[name]))
    axes = plots.panel(0.7 + 0.25 * len(names))
    axes.barh(range(len(names)), [np.mean(shares[name]) for name in names], 0.6, color=COLOURS[5])
    axes.scatter(*zip(*((share, row) for row, name in enumerate(names) for share in shares[name])), s=5, color="black")
    axes.set_yticks(range(len(names)), [short(summary.names.key(name), 24) for name in names])
    axes.set_xlabel("importance (%)")
    return Plot(
        "importance", "Which hyperparameters mattered (PED-ANOVA): the mean, and a dot for each study.", axes.figure
    )


def _history(summary: Summary, cells: list[CellSummary]) -> Plot:
    metric, columns = str(summary.manifest.metric), min(3, len(cells))
    rows = -(len(cells) // -columns)
    canvas = plots.figure(plots.PAGE if columns > 1 else plots.COLUMN, 0.8 + 1.6 * rows)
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
        axes.set_title("\n".join(short(label({k: v}), 30) for k, v in list(cell.info.axes.items())[:3]), fontsize=7)
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in grid[len(cells) :]:
        axes.remove()
    canvas.supxlabel("full trainings spent", fontsize=8)
    canvas.supylabel(short(summary.titled(metric)), fontsize=8)
    plots.legend(canvas, handles, ["completed", "cut short", "best so far"])
    total = sum(bool(cell.searched) for cell in summary.cells)
    which = f" The first {len(cells)} of {total} studies are shown." if total > len(cells) else ""
    return Plot(
        "search_history", f"Each study's trials on {metric}; one that was cut short, where it stopped.{which}", canvas
    )


def importances(summary: Summary, cell: CellSummary) -> dict[str, float]:
    """How much each dimension mattered to one study, by PED-ANOVA; empty with too few trials of like length."""
    import optuna

    metric = str(summary.manifest.metric)
    done = [trial for trial in cell.searched if trial.state == "complete"]
    if summary.manifest.budget:  # few of its trials complete, but many were paused at the same point
        paused = [trial for trial in cell.searched if trial.state == "pruned" and metric in trial.metrics]
        steps = Counter(trial.steps for trial in paused).most_common(1)
        done = max(done, [trial for trial in paused if trial.steps == steps[0][0]], key=len)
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
