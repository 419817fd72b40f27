"""Rank the choices over several conditions, such as data sets."""

from dataclasses import dataclass
from typing import Any

from sweeper.direction import Direction
from sweeper.records import label
from sweeper.report.summary import CellSummary, Summary

MAX_NAMED = 6


@dataclass(frozen=True)
class Overall:
    """How one choice did over all conditions."""

    axes: dict[str, Any]
    """These are its values on the axes that are not conditions."""
    mean_rank: float
    conditions: int
    best: int
    """It has the best mean in this many conditions."""
    above: int | None
    """It is really better than the baseline in this many. This is None for the baseline, or if there is none."""
    below: int | None
    """It is really worse than the baseline in this many. This is None whenever `above` is."""


def overall(summary: Summary) -> list[Overall]:
    """Rank the choices that every condition has, the best first. The list is empty if there is nothing to rank."""
    if len(summary.groups) < 2 or summary.mode is Direction.NONE:
        return []
    cells_by_choice = _common_choices(summary)
    if len(cells_by_choice) < 2:
        return []

    def score(cell: CellSummary) -> float:
        return summary.mode.sign * cell.metrics[summary.metric].mean

    scores_by_condition = [list(map(score, cells)) for cells in zip(*cells_by_choice)]
    comparisons = summary.baseline_comparisons
    results = []
    for cells in cells_by_choice:
        ranks = [_rank(score(cell), scores) for cell, scores in zip(cells, scores_by_condition)]
        verdicts = [comparisons[cell.index].verdict for cell in cells if cell.index in comparisons]
        results.append(
            Overall(
                axes=cells[0].choices,
                mean_rank=sum(ranks) / len(ranks),
                conditions=len(cells),
                best=sum(score(cell) == max(scores) for cell, scores in zip(cells, scores_by_condition)),
                above=verdicts.count("better") if verdicts else None,
                below=verdicts.count("worse") if verdicts else None,
            )
        )
    return sorted(results, key=lambda result: result.mean_rank)


def _common_choices(summary: Summary) -> list[list[CellSummary]]:
    """Return, for each choice that has a result in every condition, its cell in each of them."""
    conditions = []
    for group in summary.groups:
        conditions.append({label(cell.choices): cell for cell in group.cells})
    common = []
    for choice in conditions[0]:
        if all(choice in cells for cells in conditions):
            common.append([cells[choice] for cells in conditions])
    return common


def _rank(score: float, scores: list[float]) -> float:
    """Return the rank of `score` among `scores`, with 1 for the highest. Equal scores share their mean rank."""
    higher = sum(other > score for other in scores)
    return higher + (scores.count(score) + 1) / 2


def sentence(summary: Summary, results: list[Overall]) -> str:
    """Describe the leading choices of a ranking in one sentence."""
    parts = []
    for result in results[:MAX_NAMED]:
        part = f"{summary.names.cell(result.axes)} has mean rank {result.mean_rank:.2f}"
        if result.above is not None:
            part += f", really better than the baseline in {result.above} and worse in {result.below}"
        parts.append(part)
    if len(results) > MAX_NAMED:
        parts.append(f"the report has {len(results) - MAX_NAMED} more")
    return f"Over all {results[0].conditions} conditions: {'; '.join(parts)}."
