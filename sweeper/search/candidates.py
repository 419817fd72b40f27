"""What a study knows of the settings that it has tried: which go on, which the sampler sees, and which one wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeper import storage
from sweeper.records import Point
from sweeper.search import curves, surrogate
from sweeper.search.curves import Paused
from sweeper.search.surrogate import Scored
from sweeper.search.unit_cube import UnitCube

Values = dict[str, Any]
"""These are the values that a search gives to the parameters that it tunes."""

NEIGHBOURHOOD = 0.12
"""Settings within about this share of each range are expected to be as stable, or as unstable, as one another."""
FAILURE_LOSS = 5
"""A failure on another seed counts as a loss of this many times the range of the candidates' scores."""


@dataclass
class Candidate:
    """One setting of the searched parameters. Its scores are signed so that higher is better, and NaN for a failure."""

    values: Values
    rungs: dict[int, Paused] = field(default_factory=dict)
    """This holds its score at each rung that it ran to. Rung 0 is a full training."""
    other_seeds: list[float] = field(default_factory=list)
    """These are its scores on the seeds that confirm a leader."""
    curve: list[Point] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        """Return whether any of its trials failed."""
        return any(math.isnan(one.score) for one in self.rungs.values()) or any(map(math.isnan, self.other_seeds))


class Candidates:
    """The candidates of one study, in the order in which they were first tried."""

    def __init__(self, cube: UnitCube) -> None:
        self._cube = cube
        self._by_digest: dict[str, Candidate] = {}
        self.report_noises: list[float] = []
        """Each completed training adds how noisy its reports were."""

    def __contains__(self, values: Values) -> bool:
        return storage.digest(values) in self._by_digest

    def all(self) -> list[Candidate]:
        """Return every candidate."""
        return list(self._by_digest.values())

    def get(self, values: Values) -> Candidate:
        """Return the candidate with these values, which is added if it is new."""
        return self._by_digest.setdefault(storage.digest(values), Candidate(values))

    def at_rung(self, rung: int) -> list[tuple[Candidate, float]]:
        """Return the candidates that ran to a rung, each with the final score that it was then expected to reach."""
        candidates = [candidate for candidate in self.all() if rung in candidate.rungs]
        noise = float(np.median(self.report_noises)) if self.report_noises else 0.0
        return list(zip(candidates, curves.predicted_scores([one.rungs[rung] for one in candidates], noise)))

    def scored(self) -> list[list[Scored]]:
        """Return the expected final scores at each rung, the shortest trainings first."""
        return [[Scored(one.values, score) for one, score in self.at_rung(rung)] for rung in (2, 1, 0)]

    def most_promising(self, below: int, smoothed: bool) -> list[Values]:
        """Return the paused candidates that have not reached the rung `below`: the furthest first, then the best.

        If `smoothed`, they are ranked by the model of all scores, which discounts noise and misleading early scores.
        """
        promising = []
        for rung in (below + 1, below + 2):
            at_rung = self.at_rung(rung)
            waiting = [(one.values, score) for one, score in at_rung if min(one.rungs) == rung and not one.has_failed]
            promising.append(waiting)
        process = None
        if smoothed and any(promising):
            process = surrogate.fit(self._cube, self.scored(), np.random.default_rng(0))
        ranked = []
        for waiting in filter(None, promising):
            scores = np.array([score for _, score in waiting])
            if process:
                scores = process.mean(self._features([values for values, _ in waiting]))
            ranked += [waiting[index][0] for index in np.argsort(-scores, kind="stable")]
        return ranked

    def _features(self, values: Sequence[Values]) -> np.ndarray:
        """Return the point of each of these values, for the model and for distances."""
        return self._cube.features(np.array([self._cube.position(one) for one in values]))

    def leader(self) -> Candidate | None:
        """Return the best candidate that ran to its end, the earliest among equals, or None if none did.

        A candidate is judged by its mean over its seeds. What it lost on other seeds also counts against its
        neighbours, so that an unstable setting is not replaced by one that differs by a hair. One that failed on
        another seed leads only if all did.
        """
        completed = [one for one in self.all() if 0 in one.rungs and not math.isnan(one.rungs[0].score)]
        if not completed:
            return None
        expected = self._expected_scores(completed)
        best = max(range(len(completed)), key=lambda index: (not completed[index].has_failed, expected[index]))
        return completed[best]

    def _expected_scores(self, completed: Sequence[Candidate]) -> np.ndarray:
        """Return each candidate's score, less the mean loss on other seeds that it and its neighbours have shown."""
        scores = np.array([candidate.rungs[0].score for candidate in completed])
        points = self._features([candidate.values for candidate in completed])
        losses = np.zeros(len(completed))
        runs = np.ones(len(completed))
        for index, candidate in enumerate(completed):
            for score in candidate.other_seeds:
                similarity = np.exp(-((points - points[index]) ** 2).mean(axis=1) / (2 * NEIGHBOURHOOD**2))
                loss = FAILURE_LOSS * np.ptp(scores) if math.isnan(score) else scores[index] - score
                losses += similarity * loss
                runs += similarity
        return np.asarray(scores - losses / runs)
