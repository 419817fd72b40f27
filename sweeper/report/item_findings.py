"""What the test items say: whether more seeds or more items would settle a pair, and where two cells differ most."""

import heapq
import math
from typing import NamedTuple

from sweeper.report.summary import Comparison, Summary
from sweeper.report.wording import listed

MAX_PAIRS = 10
MAX_ITEMS = 20


class ItemGap(NamedTuple):
    """One test item, with its mean score in each cell of a comparison."""

    id: str
    a: float
    b: float


def sentences(summary: Summary) -> list[str]:
    """Return the findings about test items, of which there are none unless the trials gave any."""
    compared = [one for one in summary.comparisons if one.claim.items]
    if not compared:
        return []
    found = []
    unsettled = [one for one in compared if one.verdict == "open" and one.claim.doubt in (None, "items")]
    for remedy in ("test items", "seeds"):
        pairs = [summary.pair_name(one) for one in unsettled if _would_help_most(summary, one) == remedy]
        if pairs:
            other = "seeds" if remedy == "test items" else "test items"
            found.append(f"More {remedy} would do more than more {other} to settle: {listed(pairs)}.")
    for comparison, gaps in largest_gaps(summary, pairs=1):
        ids = ", ".join(gap.id[:40] for gap in gaps[:3])
        found.append(f"The items that differ most for {summary.pair_name(comparison)} are {ids}; items.csv has more.")
    return found


def largest_gaps(summary: Summary, pairs: int = MAX_PAIRS) -> list[tuple[Comparison, list[ItemGap]]]:
    """Return the items on which the cells differ most, for each of the closest pairs that differ on any."""
    items = summary.verdicts.evidence.items
    compared = [one for one in summary.comparisons if one.claim.items and one.claim.doubt != "identical"]
    found = []
    for comparison in heapq.nsmallest(pairs, compared, key=lambda one: abs(one.difference.diff)):
        a, b = (items.means(cell.finals, comparison.metric) for cell in (comparison.a, comparison.b))
        gaps = [ItemGap(item, a[item], b[item]) for item in a if item in b and not math.isclose(a[item], b[item])]
        if gaps:
            found.append((comparison, heapq.nlargest(MAX_ITEMS, gaps, key=lambda gap: abs(gap.a - gap.b))))
    return found


def _would_help_most(summary: Summary, comparison: Comparison) -> str:
    """Return "seeds" if they account for most of a difference's variance, and otherwise "test items"."""
    weights = {comparison.a.index: 1.0, comparison.b.index: -1.0}
    estimate = summary.verdicts.evidence.estimate(comparison.metric, weights, len(summary.manifest.seeds))
    if estimate and comparison.claim.doubt != "items" and estimate.seed_error.size > estimate.error.size / 2**0.5:
        return "seeds"
    return "test items"
