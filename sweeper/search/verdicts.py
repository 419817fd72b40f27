"""What a sweep's trials so far say about its cells, and which further trials that calls for.

The schedule and the report both ask this, so a sweep stops on the very verdicts that it shows.
"""

import math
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
from sweeper.stats.comparisons import Difference
from sweeper.stats.sequential import Looks, Race

Word = Literal["better", "worse", "equivalent", "tuning", "open"]
MARGIN_SHARE = 0.01


@dataclass(frozen=True)
class Verdict:
    """Of the cell `a` against the cell `b`."""

    metric: str
    a: int
    b: int
    difference: Difference
    word: Word
    check: luck.Check | None = None


@dataclass
class Standing:
    """The cells of one condition, on one score."""

    metric: str
    cells: list[int]
    top: int
    """The best, or the highest where the metric has no best."""
    reference: int
    margin: float | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    behind: set[int] = field(default_factory=set)
    """The cells that are shown not to be the best."""


class Verdicts:
    def __init__(self, manifest: Manifest, trials: Iterable[TrialRow]) -> None:
        self.manifest = manifest
        self._rows = {row.slot: row for row in trials if row.slot.role != "search"}
        self.finals: dict[int, list[TrialRow]] = defaultdict(list)
        for row in sorted(self._rows.values(), key=lambda row: (row.slot.cell, row.seed)):
            self.finals[row.slot.cell] += [row] * (row.slot.role == "final")
        named = (name for rows in self.finals.values() for row in rows for name in row.metrics)
        self.compared = manifest.compared or {next(named, ""): manifest.compare_mode}
        self.metric = next(iter(self.compared))
        self.due = [manifest.first_seeds] * len(manifest.cells)
        """How many seeds each cell should have by now."""
        self._scores = {name: self.scores(name) for name in self.compared}
        self._checks: dict[tuple[str, int, int], luck.Check] = {}
        self._conditions: dict[str, list[int]] = defaultdict(list)
        for index, cell in enumerate(manifest.cells):
            self._conditions[storage.digest(cell.condition)].append(index)
        groups = [(name, place, self._having(name, place)) for name in self.compared for place in self._conditions]
        families = max(1, sum(len(self._conditions[p] if manifest.looks else found) > 1 for _, p, found in groups))
        self._looks = Looks(manifest.looks or [len(manifest.seeds)], families)
        self._races = {place: self._race(cells) for place, cells in self._conditions.items() if manifest.looks}
        self.standings = [self._standing(name, place, cells) for name, place, cells in groups if cells]

    def scores(self, name: str) -> np.ndarray:
        """`[cells, seeds]`, NaN where a trial failed or has not run."""
        scores = np.full((len(self.manifest.cells), len(self.manifest.seeds)), np.nan)
        for row in (row for rows in self.finals.values() for row in rows if row.state == "complete"):
            scores[row.slot.cell, row.seed - self.manifest.seeds[0]] = row.metrics.get(name, np.nan)
        return scores

    def wanted(self) -> list[tuple[Slot, dict[str, Any]]]:
        """With the values to run them with. Claims are checked only once no cell is due another seed."""
        finals = [
            (slot, rows[0].values)
            for cell, rows in self.finals.items()
            for seed in self.manifest.seeds[: self.due[cell]]
            if rows and (slot := Slot(cell, "final", seed)) not in self._rows
        ]
        return finals or list(dict(pair for check in self._checks.values() for pair in check.wanted).items())

    def best(self, cells: list[int], scores: np.ndarray, direction: Direction) -> int:
        """A cell that lost seeds may have lost its worst ones, so it is best only where every cell has lost some."""
        whole = [cell for cell in cells if all(row.state == "complete" for row in self.finals[cell])]
        return direction.ranked(whole or cells, lambda cell: float(np.nanmean(scores[cell])))[0]

    def _having(self, name: str, place: str) -> list[int]:
        return [cell for cell in self._conditions[place] if not np.isnan(self._scores[name][cell]).all()]

    def _race(self, cells: list[int]) -> Race:
        """A cell whose search found nothing never gets a trial, and is not waited for."""
        seeds, scores = self.manifest.seeds, self._scores[self.metric][cells] * self.compared[self.metric].sign
        tried = [
            next((n for n, seed in enumerate(seeds) if Slot(cell, "final", seed) not in self._rows), len(seeds))
            if self.finals[cell] or not self.manifest.cells[cell].study
            else len(seeds)
            for cell in cells
        ]
        baseline = next((row for row, cell in enumerate(cells) if self.manifest.cells[cell].baseline), None)
        race = Race(scores, tried, self._looks, self._margin(scores[:, : self.manifest.first_seeds]), baseline)
        for cell, due in zip(cells, race.due):
            self.due[cell] = due
        return race

    def _margin(self, first: np.ndarray) -> float:
        """Unless it is given: one point of a percentage, or else 1% of the best mean at the first look."""
        if self.manifest.margin is not None:
            return self.manifest.margin
        means = [float(np.nanmean(row)) for row in first if not np.isnan(row).all()]
        if self.manifest.score(self.metric).percent or not means:
            return MARGIN_SHARE
        return float(f"{MARGIN_SHARE * abs(max(means)):.2g}")

    def _standing(self, name: str, place: str, cells: list[int]) -> Standing:
        race, everyone, leads = self._races.get(place), self._conditions[place], name == self.metric
        beaten = {everyone[row]: everyone[by] for row, by in race.beaten_by.items()} if race and leads else {}
        top = self.best([cell for cell in cells if cell not in beaten], self._scores[name], self.compared[name])
        reference = next((cell for cell in cells if self.manifest.cells[cell].baseline), top)
        margin = (race.margin if race else self.manifest.margin) if leads else None
        standing = Standing(name, cells, top, reference, margin)
        against_top = {}
        if not self.manifest.cells[reference].baseline or (leads and self.compared[name] is not Direction.NONE):
            against_top = self._against(standing, place, top, chosen=True)
        for cell, rival in beaten.items():  # the cell that it dropped out against may not be the one that won
            if not against_top[cell].difference.resolved and against_top[cell].word != "tuning" and rival != top:
                against_top[cell] = self._against(replace(standing, cells=[cell, rival]), place, rival, True)[cell]
        standing.behind = {cell for cell, verdict in against_top.items() if verdict.difference.resolved}
        if self.manifest.cells[reference].baseline:
            against_top = self._against(standing, place, reference, chosen=False)
            # A pair has one verdict. Where one of the two is the baseline, it is the one against the baseline.
            for cell, verdict in against_top.items():
                if top in (cell, reference):
                    other, word = (cell, "worse") if top == reference else (reference, "better")
                    standing.behind = standing.behind - {other} | ({other} if verdict.word == word else set())
        standing.verdicts = list(against_top.values())
        return standing

    def _against(self, standing: Standing, place: str, reference: int, chosen: bool) -> dict[int, Verdict]:
        name, cells, everyone = standing.metric, standing.cells, self._conditions[place]
        scores, sign, others = self._scores[name], self.compared[name].sign, [c for c in cells if c != reference]
        if race := self._races.get(place):
            signed = race.scores if name == self.metric else sign * scores[everyone]
            rows = [everyone.index(cell) for cell in others]
            found = [race.difference(signed, row, everyone.index(reference), chosen).times(sign) for row in rows]
            close = {cell for cell, row in zip(others, rows) if row in race.close and chosen == (race.baseline is None)}
        elif ties.ignore_seed(scores):
            found, close = [Difference.untested(cell, scores[cell], scores[reference]) for cell in others], set()
        else:
            row, families = cells.index(reference), self._looks.families
            found, close = comparisons.compare(scores[cells], row, chosen, families, ties.least_sd(scores)), set()
        least, most = self.manifest.score(name).bounds
        verdicts = {}
        for cell, difference in zip(others, found):
            near = standing.margin is not None and (cell in close or difference.inside(standing.margin))
            word: Word = "equivalent" if near and difference.low is not None else "open"
            check = None
            if difference.resolved:
                word = "better" if sign * difference.diff > 0 else "worse"
                ahead, behind = (cell, reference) if word == "better" else (reference, cell)
                check = self._check(standing, ahead, behind, len(everyone) - 1)
            if check and check.outcome != "holds":
                word, difference = "tuning" if check.outcome == "goes" else "open", replace(difference, resolved=False)
            verdicts[cell] = Verdict(name, cell, reference, difference.within(most - least), word, check)
        return verdicts

    def _check(self, standing: Standing, ahead: int, behind: int, rivals: int) -> luck.Check | None:
        name, cells = standing.metric, self.manifest.cells
        if not self.manifest.checks_luck or not luck.tuned_apart(cells[ahead], cells[behind]):
            return None
        if (name, ahead, behind) not in self._checks:
            theirs, own = (self.finals[cell][0].values for cell in (behind, ahead))
            alike = cells[ahead].space == cells[behind].space
            taken = own if alike else luck.carried(own, cells[behind])
            check = luck.Check(ahead, behind, own if alike else theirs | taken, [n for n in own if n not in taken])
            self._checks[name, ahead, behind], sign = check, self.compared[name].sign

            def score(row: TrialRow) -> float:
                return sign * row.metrics.get(name, math.nan) if row.state == "complete" else math.nan

            if storage.digest(check.values) == storage.digest(theirs):
                check.outcome = "holds"
            else:
                luck.run(check, own, self.manifest.seeds, self._looks, rivals, standing.margin, self._rows.get, score)
        return self._checks[name, ahead, behind]
