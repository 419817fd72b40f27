"""Maps the values of a search space to points of the unit cube, in which distances make sense."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sweeper.config.spec import Dimension
from sweeper.config.values import is_number, same_value


class UnitCube:
    """A position has one coordinate from 0 to 1 for each dimension. Choices divide theirs into equal parts."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self.dimensions = dict(dimensions)

    def position(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the position of some values."""
        return np.array([coordinate(dimension, values[name]) for name, dimension in self.dimensions.items()])

    def values(self, position: np.ndarray) -> dict[str, Any]:
        """Return the values at a position."""
        return {name: _value(dimension, float(x)) for (name, dimension), x in zip(self.dimensions.items(), position)}

    def snapped(self, positions: np.ndarray) -> np.ndarray:
        """Move each of `positions` (`[n, dimensions]`) to where its values lie, as whole numbers and choices need."""
        snapped = positions.clip(0, 1)
        for column, dimension in enumerate(self.dimensions.values()):
            if dimension.choices is not None:
                count = len(dimension.choices)
                snapped[:, column] = (np.minimum(snapped[:, column] * count // 1, count - 1) + 0.5) / count
            elif dimension.is_whole:
                snapped[:, column] = [coordinate(dimension, _value(dimension, x)) for x in snapped[:, column].tolist()]
        return snapped

    def features(self, positions: np.ndarray) -> np.ndarray:
        """Return positions with each coordinate of choices that have no order replaced by an indicator for each."""
        columns = []
        for column, dimension in zip(positions.T, self.dimensions.values()):
            choices = dimension.choices
            if choices is not None and not all(map(is_number, choices)):
                columns.append(np.eye(len(choices))[(column * len(choices)).astype(int)])
            else:
                columns.append(column[:, None])
        return np.hstack(columns)


def coordinate(dimension: Dimension, value: Any) -> float:
    """Return where a value lies in a dimension, from 0 to 1."""
    if dimension.choices is not None:
        choices = _in_order(dimension.choices)
        index = next(index for index, choice in enumerate(choices) if same_value(value, choice, choices))
        return (index + 0.5) / len(choices)
    low, high = _scaled_ends(dimension)
    return float(((math.log(value) if dimension.log else value) - low) / (high - low))


def _value(dimension: Dimension, x: float) -> Any:
    """Return the value at a coordinate."""
    if dimension.choices is not None:
        choices = _in_order(dimension.choices)
        return choices[min(int(x * len(choices)), len(choices) - 1)]
    low, high = _scaled_ends(dimension)
    scaled = low + x * (high - low)
    value = math.exp(scaled) if dimension.log else scaled
    least, most = dimension.ends
    return min(max(round(value) if dimension.is_whole else value, least), most)


def _scaled_ends(dimension: Dimension) -> tuple[float, float]:
    """Return a range's ends on its own scale. A whole number at an end gets as much room as one inside."""
    low, high = dimension.ends
    if dimension.is_whole:
        low -= 0.5
        high += 0.5
    if dimension.log:
        return math.log(low), math.log(high)
    return low, high


def _in_order(choices: list[Any]) -> list[Any]:
    """Return choices sorted if they are numbers, and otherwise as they are."""
    return sorted(choices) if all(map(is_number, choices)) else choices
