"""Decides what may be claimed about a difference, once seeds, test items and the luck of the searches are covered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sweeper.search.edges import Edge, edges
from sweeper.search.evidence import Evidence, Weights
from sweeper.stats import noise
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.difference import Difference
from sweeper.stats.standard_error import StandardError

Outcome = Literal["better", "worse", "equivalent", "tuning", "open"]
"""A side is really better or worse, within the margin, apart perhaps only through the tuning, or none of these."""

Doubt = Literal["identical", "items", "other_items", "waiting", "luck", "edge"]
"""What the seeds show is not claimed, because the runs were identical, the test items are too few or differ between
the cells, the searches have yet to be repeated or did not bear it out, or a search ended at the edge of its range."""


@dataclass(frozen=True)
class Claim:
    """What can be said of one side's score minus another's."""

    difference: Difference
    outcome: Outcome
    doubt: Doubt | None = None
    searches: int = 1
    """The difference and its interval are over this many searches of each tuned cell."""
    items: int = 0
    """The interval covers this many test items, or groups of them."""


class Contrasts:
    """Tests differences between `sides` on one score. A side is a cell, or the mean of several.

    Attributes:
        to_repeat: The tuned cells of each difference that seeds alone would settle.
    """

    def __init__(self, evidence: Evidence, name: str, sign: int, sides: Sequence[Weights]) -> None:
        self.evidence = evidence
        self.name = name
        self.sign = sign
        self.sides = sides
        self.to_repeat: set[int] = set()
        self._cells = sorted({cell for side in sides for cell in side})
        self._pooled_noise: dict[tuple[int, bool], noise.PooledNoise | None] = {}

    def test(self, weights: Weights, seeds: int, family: ComparisonFamily, over_searches: bool = False) -> Claim:
        """Test a weighted sum of cells on their first `seeds` seeds and their items, and perhaps their searches."""
        evidence = self.evidence
        estimate = evidence.estimate(self.name, weights, seeds, over_searches)
        if estimate is None:
            sums = evidence.per_seed(self.name, weights, over_searches=False)
            means = np.nanmean(evidence.scores(self.name)[list(weights)], axis=1)
            value = noise.drop_rounding_error(np.array(list(weights.values())) @ means, means)
            return Claim(Difference(value, None, None, 1.0, False, int((~np.isnan(sums)).sum())), "open")

        own = estimate.error + estimate.search_error
        pooled = own
        if family.cells > 2:
            pooled = estimate.error
            if estimate.seeds and not estimate.items:
                pooled = self._pooled_seed_error(seeds, estimate.seeds, over_searches) or pooled
            if over_searches:
                pooled += evidence.pooled_search_error(self.name, weights, self._cells)
        difference = family.test(estimate.value, own, pooled, estimate.seeds)
        searches = evidence.manifest.repeats if over_searches else 1
        return Claim(difference, self.outcome(difference, margin=None), searches=searches, items=estimate.items)

    def outcome(self, difference: Difference, margin: float | None) -> Outcome:
        """Return what an interval shows."""
        if difference.resolved:
            return "better" if self.sign * difference.diff > 0 else "worse"
        if margin is not None and difference.is_inside(margin):
            return "equivalent"
        return "open"

    def checked(
        self, claim: Claim, weights: Weights, seeds: int, family: ComparisonFamily, margin: float | None
    ) -> Claim:
        """Return what is left of a claim once identical runs, unshared items and the luck of tuning are ruled out.

        The test over repeated searches is made once, so `family` gives it the whole error rate of its comparisons.
        """
        may_be_identical = claim.outcome == "equivalent" or claim.difference.diff == 0
        if may_be_identical and self._ran_identically(weights):
            return replace(claim, outcome="open", doubt="identical")
        claim = self._on_shared_items(claim, weights, margin)
        return self._after_tuning(claim, weights, seeds, family, margin)

    def _ran_identically(self, weights: Weights) -> bool:
        """Return whether the cells on one side of a difference ran just as their partners on the other side did."""
        plus = [cell for cell, weight in weights.items() if weight > 0]
        less = [cell for cell, weight in weights.items() if weight < 0]
        return all(self.evidence.ran_identically(one, other, self.name) for one, other in zip(plus, less))

    def _on_shared_items(self, claim: Claim, weights: Weights, margin: float | None) -> Claim:
        """Withhold a claim that rests on items which only some of its cells have scored, as when one skips long inputs.

        On the items that all have, a lead must keep half its size, and an equivalence must stay within the margin.
        """
        if claim.outcome == "open":
            return claim
        shared = self.evidence.on_shared_items(self.name, weights)
        if shared is None:
            return claim
        if claim.difference.resolved and shared / claim.difference.diff >= 0.5:
            return claim
        if claim.outcome == "equivalent" and abs(shared) <= (margin or 0.0):
            return claim
        return _withheld(claim, "open", "other_items")

    def _after_tuning(
        self, claim: Claim, weights: Weights, seeds: int, family: ComparisonFamily, margin: float | None
    ) -> Claim:
        """Return what is left of a claim from the first searches, once their luck and their ranges count."""
        evidence = self.evidence
        if claim.outcome == "open" or not evidence.tuned_apart(weights):
            return claim
        if evidence.manifest.repeats > 1:
            self.to_repeat.update(cell for cell in weights if evidence.manifest.cells[cell].study)
            if not all(map(evidence.is_repeated, weights)):
                return _withheld(claim, "open", "waiting")
            repeated = self.test(weights, seeds, family, over_searches=True)
            outcome = self.outcome(repeated.difference, margin)
            contradicts_table = repeated.difference.resolved and repeated.difference.diff * claim.difference.diff < 0
            if outcome == "open" or contradicts_table:
                return _withheld(repeated, "open" if claim.outcome == "equivalent" else "tuning", "luck")
            claim = replace(repeated, outcome=outcome)
        if claim.difference.resolved and self._is_behind_at_edge(claim, weights):
            return _withheld(claim, "tuning", "edge")
        return claim

    def _is_behind_at_edge(self, claim: Claim, weights: Weights) -> bool:
        """Return whether the searches ended at an edge in most cells of the side that is behind."""
        behind = [cell for cell, weight in weights.items() if (weight > 0) == (claim.outcome == "worse")]
        return 2 * sum(bool(edges_of(self.evidence, cell)) for cell in behind) > len(behind)

    def _pooled_seed_error(self, seeds: int, shared_seeds: int, over_searches: bool) -> StandardError | None:
        """Return the error of a difference if seed noise is alike on all sides, or None if too few show it."""
        if (seeds, over_searches) not in self._pooled_noise:
            rows = np.array([self.evidence.per_seed(self.name, side, over_searches)[:seeds] for side in self.sides])
            rows = rows[~np.isnan(rows).any(axis=1)]
            pooled = noise.pooled_noise(rows, 0.0) if len(rows) > 1 and seeds > 1 else None
            self._pooled_noise[seeds, over_searches] = pooled
        pooled = self._pooled_noise[seeds, over_searches]
        return StandardError(pooled.sd / shared_seeds**0.5, pooled.df) if pooled else None


def minus(one: Weights, other: Weights) -> Mapping[int, float]:
    """Return the weights of one side's score minus another's. The two share no cell."""
    return {**one, **{cell: -weight for cell, weight in other.items()}}


def edges_of(evidence: Evidence, cell: int) -> list[Edge]:
    """Return the ends of ranges at which a cell's searches ended."""
    return edges(evidence.manifest.cells[cell].space, evidence.winners(cell))


def _withheld(claim: Claim, outcome: Outcome, doubt: Doubt) -> Claim:
    """Return a claim with its numbers, but with nothing resolved."""
    return replace(claim, difference=replace(claim.difference, resolved=False), outcome=outcome, doubt=doubt)
