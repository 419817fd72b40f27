"""Figures of single texts: their features, their embeddings, and the attention between them."""

from typing import Any

import numpy as np

from sweeper import plots
from sweeper.plots import COLOURS, MARKERS, short
from sweeper.trial import CellResult, Plot

MOST_SUPPORT_ROWS = 40
MOST_QUERY_COLUMNS = 20
_CHARACTERS_AROUND_BLANK = 26


def features(cell: CellResult, kept: dict[str, Any]) -> Plot:
    """Return scatter plots of the test queries' features and logits, before and after adaptation."""
    canvas = plots.figure(plots.PAGE, 4.0)
    for (pca_panel, tsne_panel, logit_panel), suffix, stage in zip(
        canvas.subplots(2, 3), ("_init", ""), ("before", "after")
    ):
        components = _principal_components(kept[f"features{suffix}"], 50)
        _scatter_by_label(pca_panel, components[:, :2], kept["labels"])
        pca_panel.set(title=f"features, PCA, {stage}", xticks=[], yticks=[])
        _scatter_by_label(tsne_panel, _tsne(components), kept["labels"])
        tsne_panel.set(title=f"features, t-SNE, {stage}", xticks=[], yticks=[])
        handles = _scatter_by_label(logit_panel, kept[f"logits{suffix}"], kept["labels"])
        logit_panel.set(title=f"logits, {stage}", xlabel="other class", ylabel="same class")
    plots.legend(canvas, handles, ["same class", "other class"])
    caption = f"{len(kept['labels'])} test queries before and after adaptation: {cell.label}, first seed."
    return Plot(f"features_{cell.params['model']}_{cell.params['learner']}", caption, canvas)


def _scatter_by_label(panel: Any, points: np.ndarray, labels: np.ndarray) -> list[Any]:
    """Draw the points of label 1 and then those of label 0, and return their handles for a legend."""
    handles = []
    for label, colour, marker in zip((1, 0), COLOURS, MARKERS):
        x, y = points[labels == label].T
        handles.append(panel.scatter(x, y, s=7, alpha=0.6, lw=0, color=colour, marker=marker))
    return handles


def _principal_components(points: np.ndarray, count: int = 2) -> np.ndarray:
    """Return the points' first `count` principal components. Zeros make up two columns where there are fewer."""
    directions, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    components = (directions * sizes)[:, :count]
    return np.pad(components, ((0, 0), (0, max(0, 2 - components.shape[1]))))


def _tsne(points: np.ndarray) -> np.ndarray:
    """Return a two-dimensional t-SNE embedding of centred points."""
    from sklearn.manifold import TSNE

    if not points.any():  # t-SNE fails where all points are equal
        return points[:, :2]
    perplexity = min(30, (len(points) - 1) / 3)
    return np.asarray(TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(points))


def attention(cell: CellResult, episode: dict[str, Any]) -> Plot:
    """Return a heat map of one episode's attention, with a row for each support text and a column for each query."""
    support = np.argsort(episode["support_labels"], kind="stable")[:MOST_SUPPORT_ROWS]
    queries = np.argsort(episode["query_labels"], kind="stable")[:MOST_QUERY_COLUMNS]
    classes = [short(name, 20) for name in episode["classes"]]
    rows = [f"{_excerpt(episode['support_texts'][i])}  [{classes[episode['support_labels'][i]]}]" for i in support]
    columns = [classes[episode["query_labels"][i]] for i in queries]

    canvas = plots.figure(plots.PAGE, 1.4 + 0.18 * len(rows))
    panel = canvas.subplots()
    image = panel.imshow(episode["attention"][np.ix_(queries, support)].T, cmap="cividis", aspect="auto", vmin=0)
    panel.set_yticks(range(len(rows)), rows, fontsize=7)
    panel.set_xticks(range(len(columns)), columns, rotation=40, ha="right")
    panel.set_xlabel("query, by its true class")
    panel.grid(False)
    canvas.colorbar(image, label="attention")
    return Plot("attention", f"Each query's attention over the support set of one test episode: {cell.label}.", canvas)


def _excerpt(text: str) -> str:
    """Return the words around a text's blank, or its beginning if it has none."""
    reach = _CHARACTERS_AROUND_BLANK
    before, blank, after = text.partition("[MASK]")
    if not blank:
        return short(text, 2 * reach)
    if len(before) > reach:
        before = "…" + before[-reach:]
    if len(after) > reach:
        after = after[:reach] + "…"
    return f"{before}____{after}"


def embedding(cell: CellResult, episode: dict[str, Any]) -> Plot:
    """Return a scatter plot of one episode's support and query vectors, on their first two principal components."""
    # Support and queries pass through different LSTMs, each of which adds an offset of its own.
    components = _principal_components(np.vstack([_centred(episode["support"]), _centred(episode["query"])]))
    support, query = np.split(components, [len(episode["support"])])
    canvas = plots.figure()
    panel = canvas.subplots()
    handles = []
    for label in range(len(episode["classes"])):
        repetition, colour_index = divmod(label, len(COLOURS))
        colour = COLOURS[colour_index]
        marker = MARKERS[(label + repetition) % len(MARKERS)]  # a colour that comes again gets another marker
        x, y = support[episode["support_labels"] == label].T
        handles.append(panel.scatter(x, y, color=colour, marker=marker))
        x, y = query[episode["query_labels"] == label].T
        panel.scatter(x, y, s=110, facecolors="none", edgecolors=colour, marker=marker)
    panel.set(xlabel="first principal component", ylabel="second principal component")
    plots.legend(canvas, handles, episode["classes"])
    caption = f"The same episode's support (filled) and queries (open), each centred: {cell.label}."
    return Plot("embedding", caption, canvas)


def _centred(points: np.ndarray) -> np.ndarray:
    """Return the points less their mean. A single point stays where it is."""
    if len(points) == 1:
        return points
    return np.asarray(points - points.mean(0))
