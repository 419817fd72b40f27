"""The scores of a sweep's final trials, and how uncertain a weighted sum of cells is.

Three things could have come out otherwise: the seeds, the test items, and where each search happened to end.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sweeper.records import Manifest, Slot, TrialRow
from sweeper.search.item_scores import ItemScores, ReadAttachment
from sweeper.stats import items, noise, ties
from sweeper.stats.standard_error import StandardError

Weights = Mapping[int, float]
"""This gives each cell of a weighted sum its weight. The difference of two cells is `{a: 1, b: -1}`."""


class Estimate(NamedTuple):
    """The value of a weighted sum of cells, on the seeds that all of them have."""

    value: float
    seeds: int
    seed_error: StandardError
    error: StandardError
    """This covers the seeds, and the test items where the trials gave them."""
    search_error: StandardError
    """This is what the searches' own luck adds. It is 0 unless the estimate is over repeated searches."""
    items: int
    """The error covers this many items, or groups of them."""


class Evidence:
    """Holds the final trials of each cell's first search, and the check trials of its repeated ones."""

    def __init__(self, manifest: Manifest, trials: Iterable[TrialRow], read_attachment: ReadAttachment) -> None:
        self.manifest = manifest
        self.items = ItemScores(read_attachment)
        self.rows: dict[Slot, TrialRow] = {}
        self.finals: list[list[TrialRow]] = [[] for _ in manifest.cells]
        self._every_row: dict[int, list[TrialRow]] = defaultdict(list)
        for row in sorted(trials, key=lambda row: row.seed):
            self.rows[row.slot] = row
            self._every_row[row.slot.cell].append(row)
            if row.slot.role == "final":
                self.finals[row.slot.cell].append(row)
        self._scores: dict[str, np.ndarray] = {}
        self._sd_floors: dict[str, float | None] = {}

    def scores(self, name: str) -> np.ndarray:
        """Return the final trials' score `name` as `[cells, seeds]`, with NaN where a trial failed or has not run."""
        return np.asarray(self._scores_by_search(name)[0])

    def sd_floor(self, name: str) -> float | None:
        """Return the least noise to assume for a per-seed difference, or None if no seed moves the score."""
        if name not in self._sd_floors:
            scores = self.scores(name)
            self._sd_floors[name] = None if ties.ignores_seed(scores) else ties.sd_floor(scores)
        return self._sd_floors[name]

    def has_items(self, name: str, cells: Iterable[int]) -> bool:
        """Return whether the first completed trial of each of these cells gave a score for each test item."""
        for cell in cells:
            completed = [row for row in self.finals[cell] if row.state == "complete"]
            if not self.items.has(completed[:1], name):
                return False
        return True

    def on_shared_items(self, name: str, weights: Weights) -> float | None:
        """Return a weighted sum on the test items that all its cells have scored.

        This is None if the cells have the same items, or if each has drawn mostly items of its own.
        """
        if not self.has_items(name, weights):
            return None
        by_seed = defaultdict(list)
        for cell in weights:
            for row in self.finals[cell]:
                by_seed[row.seed].append(row)
        if all(self.items.have_same_ids(rows, name) for rows in by_seed.values()):
            return None
        means = {cell: self.items.means(self.finals[cell], name) for cell in weights}
        shared = set.intersection(*(set(by_item) for by_item in means.values()))
        if 2 * len(shared) <= min(map(len, means.values())):
            return None
        total = math.fsum(weight * means[cell][item] for cell, weight in weights.items() for item in shared)
        return total / len(shared)

    def tuned_apart(self, cells: Iterable[int]) -> bool:
        """Return whether these cells' settings come from different searches, or only some from a search at all."""
        return len({self.manifest.cells[cell].study for cell in cells}) > 1

    def is_repeated(self, cell: int) -> bool:
        """Return whether every repeat of a cell's search has run on the cell's seeds. An untuned cell needs none."""
        if self.manifest.cells[cell].study is None:
            return True
        repeats = range(1, self.manifest.repeats)
        return all(
            Slot(cell, "check", row.seed, repeat) in self.rows for repeat in repeats for row in self.finals[cell]
        )

    def winners(self, cell: int) -> list[dict[str, object]]:
        """Return the values that each of a cell's searches chose."""
        by_repeat = {row.slot.repeat: row.values for row in self._every_row[cell] if row.slot.role != "search"}
        return [values for repeat, values in sorted(by_repeat.items()) if values and repeat < self.manifest.repeats]

    def ran_identically(self, one: int, other: int, name: str) -> bool:
        """Return whether two cells have trials with equal seeds and tuned values, and all those gave equal scores.

        The scores are `name` and the others that the sweep names. Any further one may be a timing or an echoed setting.
        """
        names = [name, *self.manifest.compared, self.manifest.metric or name]

        def outcomes(cell: int) -> dict[tuple[int, str], list[float | None]]:
            completed = [row for row in self._every_row[cell] if row.state == "complete"]
            return {(row.seed, repr(row.values)): [row.metrics.get(score) for score in names] for row in completed}

        first = outcomes(one)
        second = outcomes(other)
        shared = first.keys() & second.keys()
        return len(shared) > 0 and all(first[run] == second[run] for run in shared)

    def can_pair(self, name: str, cells: Iterable[int]) -> bool:
        """Return whether cells are compared seed by seed. Imported ones are, if they share most of their seeds."""
        if not self.manifest.imported_from:
            return True
        present = ~np.isnan(self.scores(name)[list(cells)])
        return bool(2 * present.all(axis=0).sum() > present.sum(axis=1).min())

    def per_seed(self, name: str, weights: Weights, over_searches: bool) -> np.ndarray:
        """Return a weighted sum on each seed, or NaN. With `over_searches`, a cell counts by its mean over them."""
        scores = self._searches_of(name, weights, over_searches)
        with np.errstate(invalid="ignore"):
            means = np.nansum(scores, axis=0) / (~np.isnan(scores)).sum(axis=0)
        return np.asarray(np.array(list(weights.values())) @ means)

    def estimate(self, name: str, weights: Weights, seeds: int, over_searches: bool = False) -> Estimate | None:
        """Estimate a weighted sum on the first `seeds` seeds, or return None if nothing shows how uncertain it is."""
        if not self.can_pair(name, weights):
            return self._unpaired_estimate(name, weights)
        sums = self.per_seed(name, weights, over_searches)[:seeds]
        shared = np.flatnonzero(~np.isnan(sums))
        if len(shared) == 0:
            return None
        sd_floor = self.sd_floor(name)
        seed_error = StandardError()
        if sd_floor is not None:
            seed_error = StandardError.of_mean(sums[shared], sd_floor * _norm(weights) / 2**0.5)
        error, item_count = self._with_items(name, weights, shared, over_searches, seed_error)
        search_error = self._search_error(name, weights, shared) if over_searches else StandardError()
        if error.size == 0 or search_error is None:
            return None
        value = noise.drop_rounding_error(sums[shared].mean(), self.scores(name)[list(weights)])
        return Estimate(value, len(shared), seed_error, error, search_error, item_count)

    def pooled_search_error(self, name: str, weights: Weights, cells: Iterable[int]) -> StandardError:
        """Return what the searches' luck adds to a weighted sum, if it is as large in each as on average in `cells`."""
        errors = []
        for cell in cells:
            if self.manifest.cells[cell].study and self.is_repeated(cell):
                own_seeds = np.flatnonzero(~np.isnan(self.scores(name)[cell]))
                errors.append(self._search_error(name, {cell: 1.0}, own_seeds))
        known = [error for error in errors if error]
        if not known:
            return StandardError()
        tuned = {cell: weight for cell, weight in weights.items() if self.manifest.cells[cell].study}
        size = math.hypot(*(error.size for error in known)) / len(known) ** 0.5
        return StandardError(size * _norm(tuned), sum(error.df for error in known))

    def _unpaired_estimate(self, name: str, weights: Weights) -> Estimate | None:
        """Estimate a weighted sum from independent runs, as Welch's test does. Each cell needs two."""
        sd_floor = self.sd_floor(name)
        runs = [row[~np.isnan(row)] for row in self.scores(name)[list(weights)]]
        if sd_floor is None or min(map(len, runs)) < 2:
            return None
        value = 0.0
        error = StandardError()
        for weight, scores in zip(weights.values(), runs):
            value += weight * float(scores.mean())
            error += StandardError.of_mean(weight * scores, abs(weight) * sd_floor / 2**0.5)
        return Estimate(value, 0, error, error, StandardError(), 0)

    def _scores_by_search(self, name: str) -> np.ndarray:
        """Return a score as `[searches, cells, seeds]`, with NaN where a trial failed or has not run."""
        if name not in self._scores:
            manifest = self.manifest
            scores = np.full((manifest.repeats, len(manifest.cells), len(manifest.seeds)), np.nan)
            column_of = {seed: column for column, seed in enumerate(manifest.seeds)}
            for slot, row in self.rows.items():
                if slot.role != "search" and row.state == "complete" and slot.repeat < manifest.repeats:
                    scores[slot.repeat, slot.cell, column_of[row.seed]] = row.metrics.get(name, np.nan)
            self._scores[name] = scores
        return self._scores[name]

    def _searches_of(self, name: str, weights: Weights, over_searches: bool) -> np.ndarray:
        """Return the scores of the cells in `weights`, from all searches or from the first alone."""
        scores = self._scores_by_search(name)[:, list(weights)]
        return scores if over_searches else scores[:1]

    def _search_error(self, name: str, weights: Weights, seeds: np.ndarray) -> StandardError | None:
        """Return the error from the spread of each study's repeats, or None if one has fewer than two with a score."""
        by_study: dict[str, dict[int, float]] = defaultdict(dict)
        for cell, weight in weights.items():
            if study := self.manifest.cells[cell].study:
                by_study[study][cell] = weight
        total = StandardError()
        for part in by_study.values():
            scores = self._searches_of(name, part, over_searches=True)[:, :, seeds]
            with np.errstate(invalid="ignore"):
                means = np.nansum(scores, axis=2) / ties.seeds_present(scores)
            sums = means @ np.array(list(part.values()))
            if ties.seeds_present(sums) < 2:
                return None
            total += StandardError.of_mean(sums[~np.isnan(sums)])
        return total

    def _with_items(
        self, name: str, weights: Weights, shared: np.ndarray, over_searches: bool, seed_error: StandardError
    ) -> tuple[StandardError, int]:
        """Return the error over seeds and items, and the number of items. Without items that is `seed_error` and 0."""
        if not self.has_items(name, weights):
            return seed_error, 0
        seeds = [self.manifest.seeds[index] for index in shared]
        repeats = range(1, self.manifest.repeats) if over_searches else ()
        weighted_rows = []
        for cell, weight in weights.items():
            for seed in seeds:
                slots = [Slot(cell, "final", seed), *(Slot(cell, "check", seed, repeat) for repeat in repeats)]
                rows = [self.rows[slot] for slot in slots if slot in self.rows and self.rows[slot].state == "complete"]
                weighted_rows += [(weight / len(rows), row) for row in rows]
        found = self.items.residuals(weighted_rows, name, seeds)
        if found is None:
            return seed_error, 0
        residuals, groups = found
        return items.with_items(seed_error, residuals, groups), groups


def _norm(weights: Weights) -> float:
    """Return the root of the sum of the squared weights."""
    return math.hypot(*weights.values())
