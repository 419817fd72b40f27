"""The papers' figures: Hu et al.'s 4 to 8, and Uçar et al.'s attention map and embedding plot."""

from collections.abc import Iterator, Sequence

from sweeper.fewshot.figures import curves, points
from sweeper.plots import COLOURS
from sweeper.trial import CellResult, Plot

MOST_FEATURE_FIGURES = 3
LEAST_FEATURE_POINTS = 4


def draw(cells: Sequence[CellResult]) -> Iterator[Plot]:
    """Yield the figures that a sweep has the results for. `cells` come in order of validation score, best first."""
    swept = {name for cell in cells for name in cell.axes}
    if "model.heads" in swept:
        yield from curves.cov_score(cells, "model.heads")
    elif "model.layers" in swept:
        yield from curves.cov_score(cells, "model.layers")
    if "episode.support" in swept:
        yield from curves.f1_by_support(cells)

    adapting = [cell for cell in cells if cell.params.get("eval.steps")]
    yield from curves.adaptation(adapting[: len(COLOURS)])
    for cell in _best_of_each_method(adapting)[:MOST_FEATURE_FIGURES]:
        by_seed = cell.attachments("features")
        if by_seed and len(by_seed[0]["labels"]) >= LEAST_FEATURE_POINTS:
            yield points.features(cell, by_seed[0])

    # Only a model that attends by a metric keeps an episode to show.
    best_attending = next((cell for cell in cells if "model.metric" in cell.params), None)
    if best_attending is not None and (by_seed := best_attending.attachments("episode")):
        yield points.attention(best_attending, by_seed[0])
        yield points.embedding(best_attending, by_seed[0])


def _best_of_each_method(cells: Sequence[CellResult]) -> list[CellResult]:
    """Return the first cell of each pair of a model and a learner."""
    best: dict[tuple[str, str], CellResult] = {}
    for cell in cells:
        best.setdefault((cell.params["model"], cell.params["learner"]), cell)
    return list(best.values())
