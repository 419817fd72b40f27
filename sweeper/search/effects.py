"""What each axis does to a score, averaged over the other axes of a condition."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweeper.config.values import is_number
from sweeper.direction import Direction
from sweeper.search.claims import Claim, Contrasts, minus
from sweeper.search.evidence import Evidence, Weights
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.sequential import InterimAnalyses

MOST_INTERACTION_CELLS = 2500
"""Two axes with more combinations than this are not searched for an interaction."""


class Level(NamedTuple):
    """One value of an axis, with the cells that have it and their mean score."""

    value: Any
    weights: Weights
    mean: float


@dataclass(frozen=True)
class Interaction:
    """The difference between the values `first` and `second` of an axis is not the same at two values of `other`."""

    other: str
    first: Any
    second: Any
    at: tuple[Any, Any]
    differences: tuple[float, float]


@dataclass(frozen=True)
class Effect:
    """The best value of an axis against its worst, on one score in one condition."""

    axis: str
    metric: str
    condition: dict[str, Any]
    levels: list[Level]
    best: Level
    """Where the score has no better direction, this is the highest."""
    worst: Level
    claim: Claim
    """This is about the best level's score minus the worst's."""
    averaged_over: list[str]
    margin: float | None
    trend: int = 0
    """This is 1 or -1 if the axis is numeric and the score is shown to rise or fall along it."""
    interaction: Interaction | None = None


def choice_axes(evidence: Evidence, cells: Sequence[int]) -> list[str]:
    """Return the axes on which these cells have more than one value."""
    infos = [evidence.manifest.cells[cell] for cell in cells]
    return [
        axis
        for axis in evidence.manifest.axes
        if len({repr(info.axes[axis]) for info in infos if axis in info.axes}) > 1
    ]


class ConditionEffects:
    """Finds the effects among the `cells` of one condition, which all have the score `name`.

    The axes, and each pair of them, share the condition's error rate. A trend needs none of it, since it is tested
    only where the axis is shown to matter.

    Args:
        seeds_of: Says on how many first seeds some cells can be compared.
    """

    def __init__(
        self,
        evidence: Evidence,
        name: str,
        direction: Direction,
        cells: Sequence[int],
        analyses: InterimAnalyses,
        seeds_of: Callable[[Weights], int],
        margin: float | None,
    ) -> None:
        self._evidence = evidence
        self._name = name
        self._direction = direction
        self._cells = cells
        self._seeds_of = seeds_of
        self._margin = margin
        self._axes = choice_axes(evidence, cells)
        tests = len(self._axes) * (len(self._axes) + 1) // 2
        self._analyses = replace(analyses, families=analyses.families * max(1, tests))
        self._means = {cell: float(np.nanmean(evidence.scores(name)[cell])) for cell in cells}
        self.to_repeat: set[int] = set()
        self.effects = {axis: effect for axis in self._axes if (effect := self._effect(axis))}
        for axis, other in itertools.combinations(self.effects, 2):
            self._add_interaction(axis, other)

    def _levels(self, axes: Sequence[str]) -> tuple[list[Level], list[str]]:
        """Return each combination of values on `axes`, as a tuple, and the other axes that it is averaged over.

        Only those values of the other axes count that every combination has, so that all are averaged alike.
        """
        values: dict[str, tuple[Any, ...]] = {}
        cells: dict[str, dict[str, int]] = defaultdict(dict)
        infos = {cell: self._evidence.manifest.cells[cell].axes for cell in self._cells}
        infos = {cell: own for cell, own in infos.items() if all(axis in own for axis in axes)}
        others = [name for name in self._axes if name not in axes and all(name in own for own in infos.values())]
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for cell, own in infos.items():
            value = tuple(own[axis] for axis in axes)
            values[repr(value)] = value
            groups[repr(value), repr([own[name] for name in others])].append(cell)
        for (level, rest), members in groups.items():
            cells[level][rest] = len(members)
        common = [rest for rest in next(iter(cells.values()), {}) if all(rest in own for own in cells.values())]
        if not common:
            return [], []

        levels = []
        for level, value in values.items():
            weights = {cell: 1 / len(common) / cells[level][rest] for rest in common for cell in groups[level, rest]}
            levels.append(Level(value, weights, sum(weight * self._means[cell] for cell, weight in weights.items())))
        used = [infos[cell] for level in levels for cell in level.weights]
        varied = [name for name in self._axes if len({repr(own[name]) for own in used if name in own}) > 1]
        return levels, [name for name in varied if name not in axes]

    def _claim(self, sides: Sequence[Weights], weights: Weights, count: int, tests: int = 1) -> Claim:
        """Test a weighted sum that was picked from all pairs of `count` levels, and from `tests` such families."""
        contrasts = Contrasts(self._evidence, self._name, self._direction.sign, sides)
        seeds = self._seeds_of(weights)
        analyses = replace(self._analyses, families=self._analyses.families * tests)
        claim = contrasts.test(weights, seeds, analyses.family(seeds, count, all_pairs=True))
        claim = replace(claim, outcome=contrasts.outcome(claim.difference, self._margin))
        whole = ComparisonFamily(count, all_pairs=True, divisor=analyses.families)
        claim = contrasts.checked(claim, weights, seeds, whole, self._margin)
        self.to_repeat |= contrasts.to_repeat
        return claim

    def _effect(self, axis: str) -> Effect | None:
        """Return an axis's effect, or None if the grid cannot tell it from that of the other axes."""
        found, averaged_over = self._levels([axis])
        levels = [level._replace(value=level.value[0]) for level in found]
        if not levels:
            return None
        ranked = self._direction.ranked(levels, lambda level: level.mean)
        best, worst = ranked[0], ranked[-1]
        weights = minus(best.weights, worst.weights)
        claim = self._claim([level.weights for level in levels], weights, len(levels))
        if claim.outcome == "worse":  # The two have different seeds, and the order turns on those that they share.
            claim = replace(claim, difference=replace(claim.difference, resolved=False), outcome="open")
        trend = self._trend(levels) if claim.difference.resolved else 0
        condition = self._evidence.manifest.cells[self._cells[0]].condition
        return Effect(axis, self._name, condition, levels, best, worst, claim, averaged_over, self._margin, trend)

    def _trend(self, levels: list[Level]) -> int:
        """Return the sign of the score's slope over the ranks of a numeric axis, or 0 if none is shown.

        A score that peaks inside the axis has no trend, whatever its slope.
        """
        if len(levels) < 3 or not all(is_number(level.value) for level in levels):
            return 0
        ordered = sorted(levels, key=lambda level: level.value)
        ranks = np.arange(len(ordered)) - (len(ordered) - 1) / 2
        mean_ranks = np.argsort(np.argsort([level.mean for level in ordered]))
        if abs(np.corrcoef(ranks, mean_ranks)[0, 1]) < 0.8:
            return 0
        weights = {cell: rank * w for rank, level in zip(ranks, ordered) if rank for cell, w in level.weights.items()}
        difference = self._claim([], weights, count=2).difference
        return int(np.sign(difference.diff)) if difference.resolved else 0

    def _add_interaction(self, axis: str, other: str) -> None:
        """Give the larger of two effects their largest interaction, if that is shown and changes the reading.

        It does so if the difference between two values is, at some value of the other axis, under half of what it is
        at another, or has the opposite sign.
        """
        if abs(self.effects[other].claim.difference.diff) > abs(self.effects[axis].claim.difference.diff):
            axis, other = other, axis
        rows, columns = (self.effects[name].levels for name in (axis, other))
        levels, _ = self._levels([axis, other])
        if len(levels) != len(rows) * len(columns) or len(levels) > MOST_INTERACTION_CELLS:
            return
        by_values = {repr(level.value): level for level in levels}
        table = [[by_values[repr((row.value, column.value))] for column in columns] for row in rows]
        means = np.array([[level.mean for level in row] for row in table])

        first, second = max(
            itertools.combinations(range(len(rows)), 2), key=lambda p: np.ptp(means[p[0]] - means[p[1]])
        )
        if self._direction.sign * (rows[second].mean - rows[first].mean) > 0:
            first, second = second, first
        gaps = means[first] - means[second]
        least, most = int(gaps.argmin()), int(gaps.argmax())
        smaller, larger = sorted([abs(gaps[least]), abs(gaps[most])])
        if least == most or (gaps[least] * gaps[most] > 0 and 2 * smaller > larger):
            return
        sides = [minus(table[first][column].weights, table[second][column].weights) for column in range(len(columns))]
        pairs_of_rows = len(rows) * (len(rows) - 1) // 2
        if self._claim(sides, minus(sides[most], sides[least]), len(columns), pairs_of_rows).difference.resolved:
            at = (columns[least].value, columns[most].value)
            found = Interaction(other, rows[first].value, rows[second].value, at, (gaps[least], gaps[most]))
            self.effects[axis] = replace(self.effects[axis], interaction=self.effects[axis].interaction or found)
