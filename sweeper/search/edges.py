"""Finds settings whose best value lies at an end of their range, so that a better one may lie beyond it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sweeper.config.spec import Dimension
from sweeper.search.unit_cube import coordinate

NEAR_END = 0.04
"""A value is at an end if it lies within this share of the range from it."""
FEW_VALUES = 10
"""In a range of at most this many whole numbers, every search must end at the same end."""


class Edge(NamedTuple):
    """The searches of a cell ended at this end of a setting's range."""

    name: str
    end: Literal["low", "high"]
    dimension: Dimension

    @property
    def wider(self) -> Dimension:
        """Return the range extended at that end: twice as wide, or tenfold on a log scale. It stays above zero."""
        low, high = self.dimension.ends
        least = 1 if self.dimension.is_whole else 0
        if self.end == "high":
            high = 10 * high if self.dimension.log else 2 * high - low
        elif self.dimension.log:
            low = max(low // 10, least) if self.dimension.is_whole else low / 10
        elif low > 0:
            low = max(2 * low - high, type(low)(least))
        else:
            low = 2 * low - high
        return self.dimension.model_copy(update={"low": low, "high": high})


def edges(space: Mapping[str, Mapping[str, Any]], winners: Sequence[Mapping[str, Any]]) -> list[Edge]:
    """Return the ends of `space` at which most of a cell's searches ended, given the values that each one chose."""
    if not winners:
        return []
    found = []
    for name, fields in space.items():
        dimension = Dimension(**fields)
        ends = Counter(_end_reached(dimension, values[name]) for values in winners if name in values)
        needed = len(winners) if _is_coarse(dimension) else len(winners) // 2 + 1
        for end in ("low", "high"):
            if ends[end] >= needed:
                found.append(Edge(name, end, dimension))
    return found


def _is_coarse(dimension: Dimension) -> bool:
    """Return whether a range has so few values that most searches may end at one of its ends by chance."""
    return dimension.is_whole and dimension.ends[1] - dimension.ends[0] < FEW_VALUES


def _end_reached(dimension: Dimension, value: Any) -> str | None:
    """Return the end that a value lies at, unless that end is natural, as a dropout of 0 or a count of 1 is."""
    if dimension.choices is not None or dimension.natural or not dimension.holds(value):
        return None
    low, high = dimension.ends
    position = coordinate(dimension, value)
    if value == low or position <= NEAR_END:
        is_natural = low == 0 or (dimension.is_whole and low == 1)
        return None if is_natural else "low"
    if value == high or position >= 1 - NEAR_END:
        return None if high == 0 else "high"
    return None
