"""Adding seeds until each cell is settled, without the false claims that looking again and again would bring.

The scores are looked at after fixed numbers of seeds, and each look spends a part of the 5%, in proportion to the seeds
that it adds. Each look tests as `comparisons` does. In all of this, higher is better.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from sweeper.stats import ties
from sweeper.stats.comparisons import Difference, Family, pooled_sd
from sweeper.stats.intervals import ALPHA


def _paired(gaps: np.ndarray, least_sd: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, its standard error and the count, along the last axis; NaN where there are fewer than two."""
    n = (~np.isnan(gaps)).sum(-1)
    scale = np.maximum(np.fmax.reduce(np.abs(gaps), -1, initial=0.0), 1e-300)  # a diverged cell's squares overflow
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(gaps, -1) / n
        sd = np.sqrt(np.nansum(((gaps - mean[..., None]) / scale[..., None]) ** 2, -1) / (n - 1)) * scale
        return mean, np.where(n > 1, np.maximum(sd, least_sd) / np.sqrt(n), np.nan), n


def _reach(error: np.ndarray, n: np.ndarray, tail: float) -> np.ndarray:
    return np.asarray(-special.stdtrit(np.maximum(n - 1, 1), tail) * error)


@dataclass(frozen=True)
class Looks:
    seeds: list[int]
    """At each look. With a single one this is a fixed design."""
    families: int = 1
    """How many conditions and scores share the 5%."""

    def level(self, n: int) -> float:
        before = max((seeds for seeds in self.seeds if seeds < n), default=0)
        return ALPHA / self.families * (n - before) / self.seeds[-1]

    def family(self, n: int, cells: int, chosen: bool) -> Family:
        return Family(cells, chosen, ALPHA / self.level(n))

    def difference(self, cell: int, gaps: np.ndarray, least_sd: float, tests: float) -> Difference:
        """At the look that has as many seeds as `gaps`, and is shared by so many one-sided `tests`."""
        mean, error, n = _paired(gaps, least_sd)
        if not error > 0:
            return Difference(cell, float(np.nan_to_num(mean)), None, None, 1.0, False, int(n))
        tail = self.level(len(gaps)) / tests
        half, p = float(_reach(error, n, tail)), float(special.stdtr(n - 1, -abs(mean) / error))
        return Difference(cell, float(mean), mean - half, mean + half, min(1.0, p * ALPHA / tail), p < tail, int(n))


@dataclass
class Race:
    """The cells of one condition, replayed look by look from `scores`, `[cells, seeds]` with NaN for gaps."""

    scores: np.ndarray
    tried: list[int]
    """How many of its first seeds each cell has run, well or not."""
    looks: Looks
    margin: float
    baseline: int | None = None
    due: list[int] = field(init=False)
    """How many seeds each cell should have by now."""
    seen: list[int] = field(init=False)
    """How many it had at its last look."""
    beaten_by: dict[int, int] = field(default_factory=dict)
    close: set[int] = field(default_factory=set)
    """Within the margin at the last look."""
    _noises: dict[tuple[int, int], tuple[np.ndarray, tuple[float, int, float] | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.due, self.seen = [0] * len(self.scores), [0] * len(self.scores)
        running = list(range(len(self.scores)))
        for n in self.looks.seeds:
            for cell in running:
                self.due[cell] = n
            if any(self.tried[cell] < n for cell in running):
                return
            for cell in running:
                self.seen[cell] = n
            running = [cell for cell in running if (~np.isnan(self.scores[cell, :n])).sum() > 1]
            if (noise := self._noise(self.scores, n)) is None:
                return
            against_baseline = self.baseline in running
            running = self._against_baseline(running) if against_baseline else self._against_all(running, n, *noise)
            if len(running) < 2:
                return

    def _known(self, scores: np.ndarray, n: int) -> np.ndarray:
        return np.where(np.arange(n) < np.array(self.seen)[:, None], scores[:, :n], np.nan)

    def _noise(self, scores: np.ndarray, n: int) -> tuple[float, int, float] | None:
        """At a look: the pooled spread, its degrees of freedom, and the least spread. None where no seed matters."""
        if (id(scores), n) not in self._noises:
            known = self._known(scores, n)
            rows, least = known[(np.array(self.seen) >= n) & ((~np.isnan(known)).sum(1) > 1)], ties.least_sd(known)
            found = None if len(rows) < 2 or ties.ignore_seed(known) else (*pooled_sd(rows, least), least)
            self._noises[id(scores), n] = scores, found
        return self._noises[id(scores), n][1]

    def _against_all(self, running: list[int], n: int, pooled: float, df: int, least_sd: float) -> list[int]:
        rows, level = self.scores[running, :n], self.looks.level(n)
        lead, error, count = _paired(rows[:, None] - rows[None], least_sd)
        # A cell that lost seeds may have lost its worst ones, so it is no rival to a cell that lost none.
        lossy = np.isnan(rows).any(1)
        rival = (lossy[:, None] >= lossy[None]) & ~np.eye(len(rows), dtype=bool) & (error > 0)
        family, paired = self.looks.family(n, len(self.scores), chosen=True), np.maximum(count, 2)
        beaten = rival & (-lead > family.reach(error * paired**0.5, pooled, paired, df))
        left = ~beaten.any(1)
        for row in np.flatnonzero(~left):
            self.beaten_by[running[row]] = running[int(np.where(beaten[row], -lead[row], -math.inf).argmax())]
        near = ~(rival & left) | (lead - _reach(error, count, level / len(self.scores)) > -self.margin)
        self.close = {cell for cell, is_near, kept in zip(running, near.all(1), left) if is_near and kept}
        remaining = [cell for cell, kept in zip(running, left) if kept]
        return [] if self.close == set(remaining) else remaining

    def _against_baseline(self, running: list[int]) -> list[int]:
        assert self.baseline is not None
        remaining = [self.baseline]
        for cell in (cell for cell in running if cell != self.baseline):
            found = self.difference(self.scores, cell, self.baseline, chosen=False)
            if found.inside(self.margin):
                self.close.add(cell)
            elif not found.resolved:
                remaining.append(cell)
        return remaining

    def difference(self, scores: np.ndarray, cell: int, reference: int, chosen: bool) -> Difference:
        """On this or another score of the same trials, at the last look that both cells were in.

        `chosen` says that the reference was picked after the fact.
        """
        n, pair = min(self.seen[cell], self.seen[reference]), scores[[cell, reference]]
        if not n or (noise := self._noise(scores, n)) is None:
            return Difference.untested(cell, *pair)
        found = self.looks.family(n, len(scores), chosen).difference(cell, pair[:, :n], *noise)
        if scores is self.scores and chosen and cell in self.close and found.low is not None and not found.resolved:
            # The bound that put it within the margin is one-sided, and tighter.
            bound = self.looks.difference(cell, (pair[0] - pair[1])[:n], noise[2], len(scores)).low
            found = replace(found, low=min(0.0, max(found.low, bound or 0.0)))
        return found
