"""The scores that final trials gave to each test item, read a cell at a time so that memory stays bounded."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeper.records import TrialRow
from sweeper.stats import items
from sweeper.trial import items_attachment

ReadAttachment = Callable[[TrialRow, str], Any]
"""This returns what a trial attached under a name, or None."""

CACHED_TRIALS = 256


def no_attachments(row: TrialRow, name: str) -> None:
    """Stand in for a `ReadAttachment` where trials have none."""


class _TrialItems(NamedTuple):
    """One trial's score on each item, with the items' ids as a JSON list and the numbers of their groups."""

    ids: str
    scores: np.ndarray
    groups: np.ndarray


def _is_in_percent(score: float, mean_of_items: float) -> bool:
    """Return whether a score is in percent while its items are not, judging by the order of magnitude alone.

    The two need not agree closely: under `metric.epoch=best`, the items may be those of another epoch.
    """
    return mean_of_items != 0 and 10 < score / mean_of_items < 1000


class ItemScores:
    """Reads what trials passed to `trial.items`. Groups are numbered alike in all trials, so that they pair up."""

    def __init__(self, read: ReadAttachment) -> None:
        self._read = read
        self._group_numbers: dict[str, int] = {}
        self._of = functools.lru_cache(CACHED_TRIALS)(self._read_trial)
        self._numbered = functools.lru_cache(8)(self._number_groups)
        self._rows: dict[str, TrialRow] = {}

    def has(self, rows: Sequence[TrialRow], name: str) -> bool:
        """Return whether there are trials, and each gave items for the score `name`."""
        return len(rows) > 0 and all(self._trial(row, name) is not None for row in rows)

    def residuals(
        self, weighted_rows: Sequence[tuple[float, TrialRow]], name: str, seeds: Sequence[int]
    ) -> tuple[np.ndarray, int] | None:
        """Return the weighted sum of trials' group residuals as `[seeds, groups]`, and the number of groups.

        This is None unless every trial gave items.
        """
        sums = np.zeros((len(seeds), len(self._group_numbers)))
        present = np.zeros(sums.shape[1], dtype=bool)
        for weight, row in weighted_rows:
            trial = self._trial(row, name)
            if trial is None:
                return None
            if new_groups := len(self._group_numbers) - len(present):
                sums = np.pad(sums, ((0, 0), (0, new_groups)))
                present = np.pad(present, (0, new_groups))
            sums[seeds.index(row.seed)] += weight * items.group_residuals(trial.scores, trial.groups, len(present))
            present[trial.groups] = True
        return sums, int(present.sum())

    def have_same_ids(self, rows: Sequence[TrialRow], name: str) -> bool:
        """Return whether those of these trials that gave items list the same ones."""
        return len({hash(trial.ids) for row in rows if (trial := self._trial(row, name))}) < 2

    def means(self, rows: Sequence[TrialRow], name: str) -> Mapping[str, float]:
        """Return each item's mean score over those of these trials that have it."""
        scores = defaultdict(list)
        for row in rows:
            if trial := self._trial(row, name):
                for item, score in zip(json.loads(trial.ids), trial.scores.tolist()):
                    scores[item].append(score)
        return {item: math.fsum(values) / len(values) for item, values in scores.items()}

    def _trial(self, row: TrialRow, name: str) -> _TrialItems | None:
        """Return a trial's items, from the cache if it was read lately."""
        if row.attachments is None or name not in row.metrics:
            return None
        self._rows[row.attachments] = row
        return self._of(row.attachments, name)

    def _read_trial(self, folder: str, name: str) -> _TrialItems | None:
        """Read the items of the trial whose attachments are in `folder`."""
        row = self._rows[folder]
        attached = self._read(row, items_attachment(name))
        if not attached:
            return None
        scores = attached["scores"]
        if _is_in_percent(row.metrics[name], float(scores.mean())):
            scores = 100 * scores
        return _TrialItems(attached["ids"], scores, self._numbered(attached["groups"] or attached["ids"]))

    def _number_groups(self, groups: str) -> np.ndarray:
        """Return the number of each group in a JSON list."""
        numbers = self._group_numbers
        return np.array([numbers.setdefault(group, len(numbers)) for group in json.loads(groups)])
