"""Models a study's scores over its space, from the trainings of every length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeper.search.gaussian_process import GaussianProcess
from sweeper.search.unit_cube import UnitCube

MOST_SCORES = 60
"""A rung's process is fitted to at most this many scores: the best half of that, and others drawn at random."""


class Scored(NamedTuple):
    """A candidate's score at one rung, where higher is better. It is NaN if the trial failed."""

    values: Mapping[str, Any]
    score: float


def fit(cube: UnitCube, rungs: Sequence[Sequence[Scored]], rng: np.random.Generator) -> GaussianProcess | None:
    """Fit a process to each rung on top of the one before, and return the last. A failure gets the worst score."""
    process = None
    for rung in rungs:
        scores = np.array([one.score for one in rung])
        if len(rung) < 2 or np.isnan(scores).all():
            continue
        best = np.nanmax(scores)
        worst = np.nanmin(scores)
        scores[np.isnan(scores)] = worst if worst < best else worst - abs(worst) - 1
        best_first = np.argsort(-scores, kind="stable")
        rng.shuffle(best_first[MOST_SCORES // 2 :])
        kept = best_first[:MOST_SCORES]
        positions = np.array([cube.position(rung[index].values) for index in kept])
        process = GaussianProcess(cube.features(positions), scores[kept], rng, process)
    return process
