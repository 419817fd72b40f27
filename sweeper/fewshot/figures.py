"""The papers' figures: Hu et al.'s 4 to 8, and Uçar et al.'s attention map and embedding plot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, Estimate, short
from sweeper.trial import CellResult, Plot

MOST_FEATURE_FIGURES = 3


def draw(cells: Sequence[CellResult]) -> Iterator[Plot]:
    """`cells` come best on validation first."""
    swept = {name for cell in cells for name in cell.axes}
    if shape := [name for name in ("model.heads", "model.layers") if name in swept]:
        yield from _by_axis(cells, shape[0], ("test/cov_score", "test/correlation"), "cov_score")
    if "episode.support" in swept:
        yield from _by_axis(cells, "episode.support", ("test/f1",), "f1_by_support")
    adapting = [cell for cell in cells if cell.params.get("eval.steps")]
    yield from _adaptation(adapting[: len(COLOURS)])
    kinds = {(cell.params["model"], cell.params["learner"]): cell for cell in reversed(adapting)}
    for cell in [cell for cell in adapting if any(cell is best for best in kinds.values())][:MOST_FEATURE_FIGURES]:
        for kept in cell.attachments("features")[:1]:
            if len(kept["labels"]) > 3:
                yield _features(cell, kept)
    for cell in [cell for cell in cells if cell.params["model.family"] == "matching"][:1]:
        for episode in cell.attachments("episode")[:1]:
            yield _attention(cell, episode)
            yield _embedding(cell, episode)


def _by_axis(cells: Sequence[CellResult], axis: str, metrics: Sequence[str], name: str) -> Iterator[Plot]:
    shown = [cell for cell in cells if axis in cell.axes and all(metric in cell.metrics for metric in metrics)]
    if not shown:
        return
    canvas = plots.figure(plots.COLUMN if len(metrics) == 1 else plots.PAGE)
    for axes, metric in zip(canvas.subplots(1, len(metrics), squeeze=False)[0], metrics):
        series: dict[str, dict[float, Estimate]] = defaultdict(dict)
        for cell in shown:
            others = ", ".join(
                f"{key.removeprefix('model.')}={value}" for key, value in cell.axes.items() if key != axis
            )
            series[others][cell.axes[axis]] = cell.metrics[metric]
        series = dict(sorted(series.items(), key=lambda item: (len(item[0]), item[0]))[: len(COLOURS)])
        handles = plots.lines(axes, series, 100 if metric == "test/f1" else 1)
        titles = {"test/f1": "macro-F1 (%)", "test/cov_score": "Cov_Score", "test/correlation": "mean |correlation|"}
        axes.set(xlabel=axis.rpartition(".")[2].capitalize(), ylabel=titles[metric])
    plots.legend(canvas, handles, list(series))
    caption = {
        "cov_score": "Cov_Score after any adaptation, and the features' correlation, which does not grow with scale.",
        "f1_by_support": "Test macro-F1 by the size of the support set.",
    }[name]
    yield Plot(name, f"{caption} Bars are 95% intervals over seeds.", canvas)


def _adaptation(cells: Sequence[CellResult]) -> Iterator[Plot]:
    from sweeper.stats.intervals import over_seeds

    def estimate(values: np.ndarray, most: float) -> Estimate:
        if not np.isfinite(values).all():
            return np.nan, None, None
        found = over_seeds(values.tolist()).within(0, most)
        return found.mean, found.low, found.high

    found = {cell.label: seeds for cell in cells if (seeds := cell.attachments("adaptation"))}
    if not found:
        return
    canvas = plots.figure(plots.PAGE)
    for axes, (name, title, scale, most) in zip(
        canvas.subplots(1, 2), (("loss", "query loss", 1, np.inf), ("accuracy", "query accuracy (%)", 100, 1.0))
    ):
        curves = {label: np.array([seed[name] for seed in seeds]).T for label, seeds in found.items()}
        series: dict[str, dict[float, Estimate]] = {
            label: {i: estimate(step, most) for i, step in enumerate(steps)} for label, steps in curves.items()
        }
        handles = plots.lines(axes, series, scale)
        axes.set(xlabel="adaptation step", ylabel=title)
    plots.legend(canvas, handles, [label if label != "all" else "" for label in found])
    caption = (
        "Adapting to the first test episodes, for the cells best on validation. Bars are 95% intervals over seeds."
    )
    yield Plot("adaptation", caption, canvas)


def _principal(points: np.ndarray, count: int = 2) -> np.ndarray:
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return np.pad(left * sizes, ((0, 0), (0, 2)))[:, : max(2, min(count, len(sizes)))]


def _features(cell: CellResult, kept: dict[str, Any]) -> Plot:
    from sklearn.manifold import TSNE

    canvas = plots.figure(plots.PAGE, 4.0)
    for row, suffix, stage in zip(canvas.subplots(2, 3), ("_init", ""), ("before", "after")):
        reduced = _principal(kept[f"features{suffix}"], 50)
        tsne = TSNE(perplexity=min(30, (len(reduced) - 1) / 3), max_iter=400, random_state=0)
        views = {
            "features, PCA": reduced[:, :2],
            "features, t-SNE": tsne.fit_transform(reduced) if reduced.any() else reduced[:, :2],
            "logits": kept[f"logits{suffix}"],
        }
        for axes, (title, points) in zip(row, views.items()):
            handles = [
                axes.scatter(
                    *points[kept["labels"] == label].T,
                    s=7,
                    alpha=0.6,
                    lw=0,
                    color=COLOURS[1 - label],
                    marker=MARKERS[1 - label],
                )
                for label in (1, 0)
            ]
            axes.set_title(f"{title}, {stage}")
            axes.set(xlabel="other class", ylabel="same class") if title == "logits" else axes.set(xticks=[], yticks=[])
    plots.legend(canvas, handles, ["same class", "other class"])
    name = f"features_{cell.params['model']}_{cell.params['learner']}"
    return Plot(
        name, f"{len(kept['labels'])} test queries before and after adaptation: {cell.label}, first seed.", canvas
    )


def _around_blank(text: str, reach: int = 26) -> str:
    before, blank, after = text.partition("[MASK]")
    return (
        f"{'…' * (len(before) > reach)}{before[-reach:]}____{after[:reach]}{'…' * (len(after) > reach)}"
        if blank
        else short(text, 2 * reach)
    )


def _attention(cell: CellResult, episode: dict[str, Any]) -> Plot:
    order, classes = np.argsort(episode["support_labels"], kind="stable")[:40], episode["classes"]
    queries = np.argsort(episode["query_labels"], kind="stable")[:20]
    canvas = plots.figure(plots.PAGE, 1.4 + 0.18 * len(order))
    axes = canvas.subplots()
    image = axes.imshow(episode["attention"][np.ix_(queries, order)].T, cmap="cividis", aspect="auto", vmin=0)
    rows = [
        f"{_around_blank(episode['support_texts'][i])}  [{short(classes[episode['support_labels'][i]], 20)}]"
        for i in order
    ]
    axes.set_yticks(range(len(order)), rows, fontsize=7)
    axes.set_xticks(
        range(len(queries)), [short(classes[episode["query_labels"][i]], 20) for i in queries], rotation=40, ha="right"
    )
    axes.set_xlabel("query, by its true class")
    axes.grid(False)
    canvas.colorbar(image, label="attention")
    return Plot("attention", f"Each query's attention over the support set of one test episode: {cell.label}.", canvas)


def _embedding(cell: CellResult, episode: dict[str, Any]) -> Plot:
    # Support and queries pass through different LSTMs, each of which adds an offset of its own.
    points = _principal(
        np.vstack([episode[part] - episode[part].mean(0) * (len(episode[part]) > 1) for part in ("support", "query")])
    )
    support, query = np.split(points, [len(episode["support"])])
    canvas = plots.figure()
    axes, handles = canvas.subplots(), []
    for label in range(len(episode["classes"])):
        colour, marker = COLOURS[label % 8], MARKERS[(label + label // 8) % 8]
        handles.append(axes.scatter(*support[episode["support_labels"] == label].T, color=colour, marker=marker))
        x, y = query[episode["query_labels"] == label].T
        axes.scatter(x, y, s=110, facecolors="none", edgecolors=colour, marker=marker)
    axes.set(xlabel="first principal component", ylabel="second principal component")
    plots.legend(canvas, handles, episode["classes"])
    return Plot(
        "embedding", f"The same episode's support (filled) and queries (open), each centred: {cell.label}.", canvas
    )
