"""What a sweep's trials so far say about its cells, and which further trials that calls for.

The schedule and the report both ask this, so a sweep stops on the very verdicts that it shows.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from sweeper import storage
from sweeper.direction import Direction
from sweeper.records import Manifest, Slot, TrialRow
from sweeper.search import luck
from sweeper.stats import comparisons, ties
from sweeper.stats.difference import Difference
from sweeper.stats.sequential import InterimAnalyses, SequentialTest

Outcome = Literal["better", "worse", "equivalent", "tuning", "open"]
"""A cell is really better or worse, within the margin, apart only by luck of the tuning, or none of these as yet."""

DEFAULT_MARGIN_SHARE = 0.01


@dataclass(frozen=True)
class Verdict:
    """How the cell `a` compares with the cell `b` on one score."""

    metric: str
    a: int
    b: int
    difference: Difference
    outcome: Outcome
    check: luck.LuckCheck | None = None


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
    shown_worse: set[int] = field(default_factory=set)
    """These cells are shown not to be the best."""


@dataclass
class _Condition:
    """All the cells of one condition. Under `seeds=auto` it has a test, whose rows are these cells in order."""

    cells: list[int]
    sequential_test: SequentialTest | None = None


class Verdicts:
    """Compare the cells of each condition on each compared score, given the trials that have ended.

    Attributes:
        compared: The scores that cells are compared on, with their directions.
        metric: The leading score, which is the first of `compared`. It decides which cells get more seeds.
        seeds_due: How many seeds each cell should have by now.
        conditions: A result for each compared score and each condition in which some cell has that score.
    """

    def __init__(self, manifest: Manifest, trials: Iterable[TrialRow]) -> None:
        self.manifest = manifest
        self._rows = {row.slot: row for row in trials if row.slot.role != "search"}
        self._finals: list[list[TrialRow]] = [[] for _ in manifest.cells]
        for row in sorted(self._rows.values(), key=lambda row: row.seed):
            if row.slot.role == "final":
                self._finals[row.slot.cell].append(row)

        self.compared = manifest.compared or {self._first_returned_score(): manifest.compare_mode}
        self.metric = next(iter(self.compared))
        self._scores = {name: self.scores(name) for name in self.compared}
        self._checks: dict[tuple[str, int, int], luck.LuckCheck] = {}

        conditions = _conditions_of(manifest)
        self._analyses = InterimAnalyses(
            manifest.interim_seeds or [len(manifest.seeds)], self._count_families(conditions)
        )
        self.seeds_due = [manifest.first_seeds] * len(manifest.cells)
        if manifest.interim_seeds:
            for condition in conditions:
                condition.sequential_test = self._sequential_test(condition.cells)
                for cell, seeds_due in zip(condition.cells, condition.sequential_test.seeds_due):
                    self.seeds_due[cell] = seeds_due

        self.conditions: list[ConditionResult] = []
        for name in self.compared:
            for condition in conditions:
                if self._cells_with(name, condition):
                    self.conditions.append(self._judge_condition(name, condition))

    def scores(self, name: str) -> np.ndarray:
        """Return the final trials' score `name` as `[cells, seeds]`, with NaN where a trial failed or has not run."""
        seeds = self.manifest.seeds
        scores = np.full((len(self.manifest.cells), len(seeds)), np.nan)
        for cell, rows in enumerate(self._finals):
            for row in rows:
                if row.state == "complete":
                    scores[cell, row.seed - seeds[0]] = row.metrics.get(name, np.nan)
        return scores

    def needed_trials(self) -> dict[Slot, dict[str, Any]]:
        """Return the trials that the results call for, with the values to run them with.

        Seeds that are due come first. Leads are checked for tuning luck only once no cell is due another seed.
        """
        needed = {}
        for cell, rows in enumerate(self._finals):
            if not rows:  # The values that its search will choose are not known.
                continue
            for seed in self.manifest.seeds[: self.seeds_due[cell]]:
                slot = Slot(cell, "final", seed)
                if slot not in self._rows:
                    needed[slot] = rows[0].values
        if not needed:
            for check in self._checks.values():
                needed.update(check.needed_trials)
        return needed

    def best_cell(self, cells: list[int], scores: np.ndarray, direction: Direction) -> int:
        """Return the one of `cells` with the best mean.

        A cell that lost seeds may have lost its worst ones, so it can be best only where every cell has lost some.
        """
        lost_none = [cell for cell in cells if all(row.state == "complete" for row in self._finals[cell])]
        return direction.ranked(lost_none or cells, lambda cell: float(np.nanmean(scores[cell])))[0]

    def _first_returned_score(self) -> str:
        """Return the name of the first score that a final trial returned, or "" if there is none."""
        for rows in self._finals:
            for row in rows:
                if row.metrics:
                    return next(iter(row.metrics))
        return ""

    def _cells_with(self, name: str, condition: _Condition) -> list[int]:
        """Return the cells of a condition that have the score `name` on some seed."""
        return [cell for cell in condition.cells if not np.isnan(self._scores[name][cell]).all()]

    def _count_families(self, conditions: list[_Condition]) -> int:
        """Count the pairs of score and condition that have cells to compare, and so share the 5%.

        Under `seeds=auto`, cells that have no score yet count too, so that the error rates stay as they began.
        """
        families = 0
        for name in self.compared:
            for condition in conditions:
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
        scores = self._scores[self.metric][cells] * self.compared[self.metric].sign
        baseline = self._baseline_among(cells)
        return SequentialTest(
            scores,
            seeds_run=[self._seeds_run(cell) for cell in cells],
            analyses=self._analyses,
            margin=self._margin(scores[:, : self.manifest.first_seeds]),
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
            if Slot(cell, "final", seed) not in self._rows:
                return count
        return len(seeds)

    def _margin(self, first_scores: np.ndarray) -> float:
        """Return `seeds.margin`, or else one point of a percentage, or else 1% of the best mean of `first_scores`."""
        if self.manifest.margin is not None:
            return self.manifest.margin
        means = [float(np.nanmean(row)) for row in first_scores if not np.isnan(row).all()]
        if self.manifest.score(self.metric).percent or not means:
            return DEFAULT_MARGIN_SHARE
        return float(f"{DEFAULT_MARGIN_SHARE * abs(max(means)):.2g}")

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
        top = self.best_cell(unbeaten, self._scores[name], self.compared[name])
        baseline = self._baseline_among(cells)
        result = ConditionResult(name, cells, top, top if baseline is None else baseline, margin)

        # With a baseline, the comparisons with the top cell only serve to mark cells, which the leading score does.
        marks_cells = name == self.metric and self.compared[name] is not Direction.NONE
        if baseline is None or marks_cells:
            result.verdicts = self._compare_with_top(result, condition, beaten_by)
            result.shown_worse = {verdict.a for verdict in result.verdicts if verdict.difference.resolved}
        if baseline is not None:
            result.verdicts = self._compare(result, condition, baseline, all_pairs=False)
            _let_baseline_verdicts_decide(result)
        return result

    def _compare_with_top(
        self, result: ConditionResult, condition: _Condition, beaten_by: dict[int, int]
    ) -> list[Verdict]:
        """Compare each cell with the top cell, or with the rival that it was dropped against if only that beats it."""
        verdicts = {verdict.a: verdict for verdict in self._compare(result, condition, result.top, all_pairs=True)}
        for cell, rival in beaten_by.items():
            decided = verdicts[cell].difference.resolved or verdicts[cell].outcome == "tuning"
            if not decided and rival != result.top:
                pair = replace(result, cells=[cell, rival])
                verdicts[cell] = self._compare(pair, condition, rival, all_pairs=True)[0]
        return list(verdicts.values())

    def _compare(
        self, result: ConditionResult, condition: _Condition, reference: int, all_pairs: bool
    ) -> list[Verdict]:
        """Return a verdict on each other cell of `result` against the cell `reference`.

        `all_pairs` says that the reference was picked after seeing the scores.
        """
        others = [cell for cell in result.cells if cell != reference]
        differences = self._differences(result, condition, reference, all_pairs)
        # The sequential test's own finding counts where it made the same kind of comparison as is made here.
        test = condition.sequential_test
        stopped_within_margin = set()
        if test and all_pairs == (test.baseline is None):
            stopped_within_margin = {condition.cells[row] for row in test.within_margin}
        return [
            self._verdict(result, condition, cell, reference, difference, cell in stopped_within_margin)
            for cell, difference in zip(others, differences)
        ]

    def _differences(
        self, result: ConditionResult, condition: _Condition, reference: int, all_pairs: bool
    ) -> list[Difference]:
        """Return the difference of each other cell of `result` from the cell `reference`."""
        scores = self._scores[result.metric]
        others = [cell for cell in result.cells if cell != reference]
        test = condition.sequential_test
        if test:
            sign = self.compared[result.metric].sign
            signed = test.scores if result.metric == self.metric else sign * scores[condition.cells]
            row_of = {cell: row for row, cell in enumerate(condition.cells)}
            return [test.difference(signed, row_of[cell], row_of[reference], all_pairs).times(sign) for cell in others]
        if ties.ignores_seed(scores):
            return [Difference.untested(cell, scores[cell], scores[reference]) for cell in others]
        return comparisons.compare(
            scores[result.cells],
            reference=result.cells.index(reference),
            all_pairs=all_pairs,
            families=self._analyses.families,
            sd_floor=ties.sd_floor(scores),
        )

    def _verdict(
        self,
        result: ConditionResult,
        condition: _Condition,
        cell: int,
        reference: int,
        difference: Difference,
        stopped_within_margin: bool,
    ) -> Verdict:
        """Decide what one difference means. A significant one counts only if it passes the check for tuning luck."""
        direction = self.compared[result.metric]
        outcome: Outcome = "open"
        check = None
        if difference.resolved:
            if direction.sign * difference.diff > 0:
                outcome = "better"
                ahead, behind = cell, reference
            else:
                outcome = "worse"
                ahead, behind = reference, cell
            rivals = len(condition.cells) - 1
            check = self._luck_check(luck.Claim(result.metric, direction, ahead, behind, rivals, result.margin))
            if check and check.outcome != "confirmed":
                outcome = "tuning" if check.outcome == "refuted" else "open"
                difference = replace(difference, resolved=False)
        elif result.margin is not None and difference.low is not None:
            within_margin = stopped_within_margin or difference.is_inside(result.margin)
            if within_margin:
                outcome = "equivalent"
        least, most = self.manifest.score(result.metric).bounds
        return Verdict(result.metric, cell, reference, difference.clipped_to(most - least), outcome, check)

    def _luck_check(self, claim: luck.Claim) -> luck.LuckCheck | None:
        """Return the check of a claim for tuning luck, or None if the claim needs none."""
        cells = self.manifest.cells
        if not self.manifest.checks_luck or not luck.tuned_separately(cells[claim.ahead], cells[claim.behind]):
            return None
        key = (claim.metric, claim.ahead, claim.behind)
        if key not in self._checks:
            ahead_values = self._finals[claim.ahead][0].values
            behind_values = self._finals[claim.behind][0].values
            self._checks[key] = luck.check(
                claim, ahead_values, behind_values, self.manifest, self._analyses, self._rows
            )
        return self._checks[key]


def _conditions_of(manifest: Manifest) -> list[_Condition]:
    """Group a sweep's cells by their condition."""
    cells: dict[str, list[int]] = defaultdict(list)
    for index, cell in enumerate(manifest.cells):
        cells[storage.digest(cell.condition)].append(index)
    return [_Condition(indices) for indices in cells.values()]


def _let_baseline_verdicts_decide(result: ConditionResult) -> None:
    """Update `shown_worse` from the verdicts against the baseline.

    A pair of cells has one verdict. Where it is the top cell and the baseline, or the baseline is the top cell, that
    is the verdict against the baseline, and not the one that was adjusted for all pairs.
    """
    for verdict in result.verdicts:
        if verdict.b == result.top:
            other = verdict.a
            is_worse = verdict.outcome == "worse"
        elif verdict.a == result.top:
            other = verdict.b
            is_worse = verdict.outcome == "better"
        else:
            continue
        if is_worse:
            result.shown_worse.add(other)
        else:
            result.shown_worse.discard(other)
