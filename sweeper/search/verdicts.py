"""What a sweep's trials so far say about its cells, and which further trials that calls for.

The schedule and the report both ask this, so a sweep stops on the very verdicts that it shows.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sweeper import storage
from sweeper.direction import Direction
from sweeper.records import Manifest, Slot, TrialRow
from sweeper.search import ignored_seed
from sweeper.search.claims import Claim, Contrasts
from sweeper.search.effects import ConditionEffects, Effect
from sweeper.search.evidence import Evidence
from sweeper.search.item_scores import ReadAttachment, no_attachments
from sweeper.stats import comparisons
from sweeper.stats.comparisons import ComparisonFamily
from sweeper.stats.difference import Difference
from sweeper.stats.sequential import InterimAnalyses, SequentialTest

DEFAULT_MARGIN_SHARE = 0.01


@dataclass(frozen=True)
class Verdict:
    """How the cell `a` compares with the cell `b` on one score."""

    a: int
    b: int
    claim: Claim


@dataclass
class ConditionResult:
    """How the cells of one condition compare on one score. Cells are given by their index in the sweep."""

    metric: str
    cells: list[int]
    """These are the cells that have the score."""
    top: int
    """This is the best cell, or the highest where the score has no better direction."""
    reference: int
    """The others are compared with this cell: the baseline if there is one, and otherwise `top`."""
    margin: float | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    to_repeat: set[int] = field(default_factory=set)
    """A claim about these cells needs their searches repeated."""


@dataclass
class _Condition:
    """All the cells of one condition. Under `seeds=auto` it has a test, whose rows are these cells in order."""

    cells: list[int]
    sequential_test: SequentialTest | None = None

    @cached_property
    def row_of(self) -> dict[int, int]:
        return {cell: row for row, cell in enumerate(self.cells)}


class Verdicts:
    """Compare the cells of each condition on each compared score, given the trials that have ended.

    Attributes:
        compared: The scores that cells are compared on, with their directions.
        metric: The leading score, which is the first of `compared`. It decides which cells get more seeds.
        seeds_due: How many seeds each cell should have by now.
    """

    def __init__(
        self, manifest: Manifest, trials: Iterable[TrialRow], read_attachment: ReadAttachment = no_attachments
    ) -> None:
        self.manifest = manifest
        trials = list(trials)
        first_seeds = manifest.first_seeds
        if ignored_seed.ignores_seed(manifest, trials):  # With many workers some later seeds ran, and do not count.
            trials = [row for row in trials if not ignored_seed.is_needless(manifest, row.slot)]
            first_seeds = ignored_seed.TELLING_SEEDS
        self.evidence = Evidence(manifest, trials, read_attachment)
        self._finals = self.evidence.finals
        self.compared = manifest.compared or {self._first_returned_score(): manifest.compare_mode}
        self.metric = next(iter(self.compared))

        self._conditions = _conditions_of(manifest)
        self._analyses = InterimAnalyses(manifest.interim_seeds or [len(manifest.seeds)], self._count_families())
        self.seeds_due = [first_seeds] * len(manifest.cells)
        if manifest.imported_from:
            self.seeds_due = [len(rows) for rows in self._finals]
        if manifest.interim_seeds:
            for condition in self._conditions:
                condition.sequential_test = self._sequential_test(condition.cells)
                for cell, seeds_due in zip(condition.cells, condition.sequential_test.seeds_due):
                    self.seeds_due[cell] = seeds_due

    @cached_property
    def conditions(self) -> list[ConditionResult]:
        """Return a result for each compared score and each condition in which some cell has that score."""
        return [
            self._judge_condition(name, condition)
            for name in self.compared
            for condition in self._conditions
            if self._cells_with(name, condition)
        ]

    def scores(self, name: str) -> np.ndarray:
        """Return the final trials' score `name` as `[cells, seeds]`, with NaN where a trial failed or has not run."""
        return self.evidence.scores(name)

    def needed_seeds(self) -> dict[Slot, dict[str, Any]]:
        """Return the final trials that are due and have not run, with the values to run them with."""
        needed = {}
        for cell, rows in enumerate(self._finals):
            if not rows or self.manifest.imported_from:  # Without a row, the search has not chosen its values.
                continue
            for seed in self.manifest.seeds[: self.seeds_due[cell]]:
                slot = Slot(cell, "final", seed)
                if slot not in self.evidence.rows:
                    needed[slot] = rows[0].values
        return needed

    def needed_repeats(self) -> list[int]:
        """Return the cells whose searches a claim needs repeated, and whose repeats have not all ended."""
        if self.manifest.repeats == 1:
            return []
        cells = {cell for result in self.conditions for cell in result.to_repeat}
        return [cell for cell in sorted(cells) if not self.evidence.is_repeated(cell)]

    def best_cell(self, cells: list[int], scores: np.ndarray, direction: Direction) -> int:
        """Return the one of `cells` with the best mean.

        A cell that lost seeds may have lost its worst ones, so it can be best only where every cell has lost some.
        """
        lost_none = [cell for cell in cells if all(row.state == "complete" for row in self._finals[cell])]
        return direction.ranked(lost_none or cells, lambda cell: float(np.nanmean(scores[cell])))[0]

    def default_margin(self, best_mean: float) -> float:
        """Return one point if the leading score is a percentage, and otherwise 1% of its best mean."""
        if self.manifest.score(self.metric).percent:
            return DEFAULT_MARGIN_SHARE
        return float(f"{DEFAULT_MARGIN_SHARE * abs(best_mean):.2g}")

    def _first_returned_score(self) -> str:
        """Return the name of the first score that a final trial returned, or "" if there is none."""
        for rows in self._finals:
            for row in rows:
                if row.metrics:
                    return next(iter(row.metrics))
        return ""

    def _cells_with(self, name: str, condition: _Condition) -> list[int]:
        """Return the cells of a condition that have the score `name` on some seed."""
        return [cell for cell in condition.cells if not np.isnan(self.scores(name)[cell]).all()]

    def _count_families(self) -> int:
        """Count the pairs of score and condition that have cells to compare, and so share the 5%.

        Under `seeds=auto`, cells that have no score yet count too, so that the error rates stay as they began.
        """
        families = 0
        for name in self.compared:
            for condition in self._conditions:
                cells = condition.cells if self.manifest.interim_seeds else self._cells_with(name, condition)
                if len(cells) > 1:
                    families += 1
        return max(1, families)

    def _baseline_among(self, cells: list[int]) -> int | None:
        """Return the one of `cells` that is a baseline, or None."""
        return next((cell for cell in cells if self.manifest.cells[cell].baseline), None)

    # Adding seeds, under `seeds=auto`.

    def _sequential_test(self, cells: list[int]) -> SequentialTest:
        """Replay the interim analyses of one condition on the leading score."""
        scores = self.scores(self.metric)[cells] * self.compared[self.metric].sign
        baseline = self._baseline_among(cells)
        margin = self.manifest.margin
        if margin is None:
            first_scores = scores[:, : self.manifest.first_seeds]
            means = [float(np.nanmean(row)) for row in first_scores if not np.isnan(row).all()]
            margin = self.default_margin(max(means, default=1.0))
        return SequentialTest(
            scores,
            seeds_run=[self._seeds_run(cell) for cell in cells],
            analyses=self._analyses,
            margin=margin,
            baseline=None if baseline is None else cells.index(baseline),
        )

    def _seeds_run(self, cell: int) -> int:
        """Return how many of its first seeds a cell has run.

        A cell whose search found nothing never gets a final trial. It counts as having all, so that none waits for it.
        """
        seeds = self.manifest.seeds
        if self.manifest.cells[cell].study and not self._finals[cell]:
            return len(seeds)
        for count, seed in enumerate(seeds):
            if Slot(cell, "final", seed) not in self.evidence.rows:
                return count
        return len(seeds)

    def _seeds_compared(self, condition: _Condition, cells: Iterable[int]) -> int:
        """Return on how many first seeds some cells are compared: those of the last analysis that all took part in."""
        test = condition.sequential_test
        if test is None:
            return len(self.manifest.seeds)
        return min(test.seeds_analysed[condition.row_of[cell]] for cell in cells) or self.manifest.first_seeds

    # Comparing cells.

    def _judge_condition(self, name: str, condition: _Condition) -> ConditionResult:
        """Find the top cell of a condition on one score, and compare the others with it or with the baseline."""
        cells = self._cells_with(name, condition)
        test = condition.sequential_test
        margin = None
        beaten_by = {}
        if name == self.metric:
            margin = self.manifest.margin
            if test:
                margin = test.margin
                beaten_by = {condition.cells[row]: condition.cells[rival] for row, rival in test.beaten_by.items()}
        unbeaten = [cell for cell in cells if cell not in beaten_by]
        direction = self.compared[name]
        top = self.best_cell(unbeaten, self.scores(name), direction)
        baseline = self._baseline_among(cells)
        result = ConditionResult(name, cells, top, top if baseline is None else baseline, margin)

        contrasts = Contrasts(self.evidence, name, direction.sign, [{cell: 1.0} for cell in cells])
        all_pairs = baseline is None
        others = [cell for cell in cells if cell != result.reference]
        for cell, difference in zip(others, self._differences(name, condition, others, result.reference, all_pairs)):
            rival = result.reference
            # Under `seeds=auto`, a cell may have been dropped against a rival that did not win in the end.
            if all_pairs and not difference.resolved and beaten_by.get(cell, rival) != rival:
                rival = beaten_by[cell]
                (difference,) = self._differences(name, condition, [cell], rival, all_pairs)
            claim = self._claim(result, condition, contrasts, (cell, rival), difference)
            result.verdicts.append(Verdict(cell, rival, claim))

        seeds_of = partial(self._seeds_compared, condition)
        effects = ConditionEffects(self.evidence, name, direction, cells, self._analyses, seeds_of, margin)
        result.effects = list(effects.effects.values())
        result.to_repeat = contrasts.to_repeat | effects.to_repeat
        return result

    def _differences(
        self, name: str, condition: _Condition, others: list[int], reference: int, all_pairs: bool
    ) -> list[Difference]:
        """Return the difference of each of `others` from the cell `reference`, as far as seeds alone show it."""
        scores = self.scores(name)
        test = condition.sequential_test
        if test:
            sign = self.compared[name].sign
            signed = test.scores if name == self.metric else sign * scores[condition.cells]
            rows = condition.row_of
            return [test.difference(signed, rows[cell], rows[reference], all_pairs).times(sign) for cell in others]
        sd_floor = self.evidence.sd_floor(name)
        if sd_floor is None:
            return [Difference.untested(scores[cell], scores[reference]) for cell in others]
        families = self._analyses.families
        return comparisons.compare(scores[[reference, *others]], 0, all_pairs, families, sd_floor)

    def _claim(
        self,
        result: ConditionResult,
        condition: _Condition,
        contrasts: Contrasts,
        pair: tuple[int, int],
        over_seeds: Difference,
    ) -> Claim:
        """Decide what a difference over seeds means, once the test items and the searches count too."""
        cell, reference = pair
        weights = {cell: 1.0, reference: -1.0}
        all_pairs = not self.manifest.cells[result.reference].baseline
        test = condition.sequential_test
        count = len(condition.cells if test else result.cells)
        seeds = self._seeds_compared(condition, pair)

        claim = Claim(over_seeds, contrasts.outcome(over_seeds, result.margin))
        stopped_within_margin = test is not None and condition.row_of[cell] in test.within_margin
        if claim.outcome == "open" and result.margin is not None and stopped_within_margin:
            claim = Claim(over_seeds, "equivalent")
        if not self.evidence.can_pair(result.metric, pair):
            claim = contrasts.test(weights, seeds, self._analyses.family(seeds, count, all_pairs))
            claim = replace(claim, outcome=contrasts.outcome(claim.difference, result.margin))
        elif self.evidence.has_items(result.metric, pair):
            with_items = contrasts.test(weights, seeds, self._analyses.family(seeds, count, all_pairs))
            outcome = contrasts.outcome(with_items.difference, result.margin)
            lacks_items = outcome == "open" and (claim.outcome != "open" or over_seeds.low is None)
            if outcome == "open" and not lacks_items:
                advised = replace(
                    with_items.difference, detectable=over_seeds.detectable, seeds_needed=over_seeds.seeds_needed
                )
                with_items = replace(with_items, difference=advised)
            claim = replace(with_items, outcome=outcome, doubt="items" if lacks_items else None)

        whole = ComparisonFamily(count, all_pairs, divisor=self._analyses.families)
        claim = contrasts.checked(claim, weights, seeds, whole, result.margin)
        least, most = self.manifest.score(result.metric).bounds
        return replace(claim, difference=claim.difference.clipped_to(most - least))


def _conditions_of(manifest: Manifest) -> list[_Condition]:
    """Group a sweep's cells by their condition."""
    cells: dict[str, list[int]] = defaultdict(list)
    for index, cell in enumerate(manifest.cells):
        cells[storage.digest(cell.condition)].append(index)
    return [_Condition(indices) for indices in cells.values()]
