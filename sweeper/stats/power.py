"""What a design can resolve, known before it runs."""

from collections.abc import Sequence

from sweeper.stats.comparisons import SEED_LADDER, Family
from sweeper.stats.sequential import Looks


def detectable(cells: int, looks: Sequence[int], chosen: bool, families: int) -> float:
    """The smallest difference that is found four times in five, in standard deviations of a per-seed difference.

    One look is a fixed number of seeds. `chosen` is False against a baseline.
    """
    if (n := looks[-1]) < 2:
        return float("inf")
    return Looks(list(looks), families).family(n, cells, chosen).detectable(1.0, 1.0, n, (n - 1) * (cells - 1))


def seeds_for(size: float, cells: int, chosen: bool, families: int) -> int:
    return Family(cells, chosen, families).seeds_needed(size, 1.0, 1.0) or SEED_LADDER[-1]
