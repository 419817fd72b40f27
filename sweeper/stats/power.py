"""Power analysis: what a design can resolve, known before it runs.

Sizes are in standard deviations of a per-seed difference. `chosen` is true where cells are compared with the best of
them, and false where they are compared with a baseline. `families` counts the conditions and scores that share the 5%.
"""

import math
from collections.abc import Sequence

from sweeper.stats.comparisons import SEED_COUNTS, ComparisonFamily
from sweeper.stats.sequential import InterimAnalyses


def detectable(cells: int, seed_counts: Sequence[int], chosen: bool, families: int) -> float:
    """Return the smallest difference that is found four times in five.

    `seed_counts` holds the number of seeds at each interim analysis. For a fixed number of seeds it has one entry.
    """
    n = seed_counts[-1]
    if n < 2:
        return math.inf
    family = InterimAnalyses(list(seed_counts), families).family(n, cells, all_pairs=chosen)
    return family.detectable_with(n, pair_sd=1.0, pooled_sd=1.0)


def seeds_for(size: float, cells: int, chosen: bool, families: int) -> int:
    """Return about how many seeds find a difference of `size` four times in five, up to 1,000."""
    family = ComparisonFamily(cells, all_pairs=chosen, divisor=families)
    return family.seeds_needed(size, pair_sd=1.0, pooled_sd=1.0) or SEED_COUNTS[-1]
