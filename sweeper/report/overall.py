"""One verdict over several conditions, such as data sets."""

from dataclasses import dataclass
from typing import Any

from sweeper.direction import Direction
from sweeper.records import label
from sweeper.report.summary import Summary


@dataclass(frozen=True)
class Overall:
    axes: dict[str, Any]
    """Without the conditions."""
    mean_rank: float
    conditions: int
    best: int
    """In how many conditions it has the best mean."""
    above: int | None
    below: int | None
    """In how many it is really better, and really worse, than the baseline, if there is one and it is another."""


def overall(summary: Summary) -> list[Overall]:
    """The best first. Only the choices that every condition has are ranked."""
    tables = [
        {label({n: v for n, v in cell.info.axes.items() if n not in group.condition}): cell for cell in group.cells}
        for group in summary.groups
    ]
    common = [name for name in tables[0] if all(name in table for table in tables)] if tables else []
    if len(tables) < 2 or len(common) < 2 or summary.mode is Direction.NONE:
        return []
    verdicts = {c.a.index: c.verdict for c in summary.comparisons if c.b.info.baseline}
    scores = [
        {name: summary.mode.sign * table[name].metrics[summary.metric].mean for name in common} for table in tables
    ]
    found = []
    for name in common:
        ranks = [sum((s > row[name]) + (s == row[name]) / 2 for s in row.values()) + 0.5 for row in scores]
        words, first = (
            [verdicts[table[name].index] for table in tables if table[name].index in verdicts],
            tables[0][name],
        )
        found.append(
            Overall(
                {n: v for n, v in first.info.axes.items() if n not in first.info.condition},
                sum(ranks) / len(ranks),
                len(tables),
                sum(row[name] == max(row.values()) for row in scores),
                words.count("better") if words else None,
                words.count("worse") if words else None,
            )
        )
    return sorted(found, key=lambda one: one.mean_rank)


def sentence(found: list[Overall]) -> str:
    def said(one: Overall) -> str:
        against = f", really better than the baseline in {one.above} and worse in {one.below}"
        return f"{label(one.axes)} has mean rank {one.mean_rank:.2f}{against * (one.above is not None)}"

    more = f"; the report has {len(found) - 6} more" * (len(found) > 6)
    return f"Over all {found[0].conditions} conditions: {'; '.join(map(said, found[:6]))}{more}."
