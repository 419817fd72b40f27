"""What a design can resolve, known before it runs."""

from collections.abc import Sequence

from sweeper.stats.comparisons import POWER, SEED_LADDER, Family
from sweeper.stats.intervals import t_quantile
from sweeper.stats.sequential import Looks


def detectable(cells: int, looks: Sequence[int], chosen: bool, families: int) -> float:
    """The smallest difference that is found four times in five, in standard deviations of a per-seed difference.

    One look is a fixed number of seeds. `chosen` is False against a baseline.
    """
    if (n := looks[-1]) < 2:
        return float("inf")
    if len(looks) == 1:
        return Family(cells, chosen, families).detectable(1.0, 1.0, n, (n - 1) * (cells - 1))
    tail = Looks(list(looks), families).level(n) / ((cells if chosen else 2) * (cells - 1))
    return float((t_quantile(n - 1, tail) + t_quantile(n - 1, 1 - POWER)) / n**0.5)


def seeds_for(size: float, cells: int, chosen: bool, families: int) -> int:
    return next((n for n in SEED_LADDER if detectable(cells, [n], chosen, families) <= size), SEED_LADDER[-1])
