"""The default Optuna sampler: expected improvement under a Gaussian process that also learns from paused trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from sweeper.plan.rounds import STARTUP_TRIALS
from sweeper.search import distributions
from sweeper.search.gaussian_process import GaussianProcess
from sweeper.search.surrogate import Scored, fit
from sweeper.search.unit_cube import UnitCube

UNIFORM_POINTS = 100
LOCAL_POINTS = 150
LOCAL_STEPS = (0.03, 0.1, 0.25)
BATCH_SPACING = 0.15
"""Candidates that run at once keep about this far apart on each dimension."""
TRIED_SPACING = 0.02


class GaussianProcessSampler(optuna.samplers.BaseSampler):
    """Suggest one batch of candidates. A conditional dimension, which the `cube` lacks, is left to Optuna's TPE.

    Args:
        cube: The dimensions that every candidate has.
        rungs: The scores so far at each rung, the shortest trainings first.
        batch: How many candidates will run at once.
        seed: All of the sampler's draws follow from it.
    """

    def __init__(self, cube: UnitCube, rungs: Sequence[Sequence[Scored]], batch: int, seed: int) -> None:
        self._cube = cube
        self._seed = seed
        self._tpe: optuna.samplers.TPESampler | None = None
        self._rng = np.random.default_rng(seed)
        self._tried = np.array([cube.position(one.values) for rung in rungs for one in rung])
        process = fit(cube, rungs, self._rng) if len(self._tried) > STARTUP_TRIALS else None
        self._positions = self._best_batch(process, batch) if process else self._latin_hypercube(batch)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return the dimensions that are sampled together."""
        return {name: distributions.distribution(dimension) for name, dimension in self._cube.dimensions.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the batch's next candidate, or a random one once the batch is used up."""
        position = self._positions.pop(0) if self._positions else self._rng.random(len(self._cube.dimensions))
        values = self._cube.values(position)
        return {name: distributions.to_optuna(self._cube.dimensions[name], value) for name, value in values.items()}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return TPE's value for a conditional dimension."""
        if self._tpe is None:
            self._tpe = optuna.samplers.TPESampler(seed=self._seed, n_startup_trials=STARTUP_TRIALS)
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)

    def _latin_hypercube(self, count: int) -> list[np.ndarray]:
        """Return random positions of which one lies in each `count`-th of every dimension."""
        shape = (count, len(self._cube.dimensions))
        strata = np.argsort(self._rng.random(shape), axis=0)
        return list((strata + self._rng.random(shape)) / count)

    def _best_batch(self, process: GaussianProcess, count: int) -> list[np.ndarray]:
        """Return up to `count` untried positions with a high expected improvement, which keep apart."""
        pool = self._pool(process)
        features = self._cube.features(pool)
        worth = np.maximum(process.expected_improvement(features), 1e-200)
        spacing = TRIED_SPACING if count > 1 else 1e-6
        worth *= _distinctness(features, self._cube.features(self._tried), spacing)
        batch: list[np.ndarray] = []
        while len(batch) < count and worth.max() > 0:
            chosen = worth.argmax()
            if count > 1 and not batch:  # A batch can afford one candidate that explores nothing.
                chosen = np.where(worth > 0, process.mean(features), -np.inf).argmax()
            batch.append(pool[chosen])
            worth *= _distinctness(features, features[[chosen]], BATCH_SPACING) ** 2
        return batch

    def _pool(self, process: GaussianProcess) -> np.ndarray:
        """Return positions to choose from: some anywhere, and some near the three best that were tried."""
        dimensions = len(self._cube.dimensions)
        leaders = self._tried[np.argsort(-process.mean(self._cube.features(self._tried)), kind="stable")[:3]]
        steps = self._rng.normal(size=(LOCAL_POINTS, dimensions)) * self._rng.choice(LOCAL_STEPS, (LOCAL_POINTS, 1))
        local = leaders[self._rng.integers(len(leaders), size=LOCAL_POINTS)] + steps
        return self._cube.snapped(np.vstack([self._rng.random((UNIFORM_POINTS, dimensions)), local]))


def _distinctness(points: np.ndarray, others: np.ndarray, spacing: float) -> np.ndarray:
    """Return a factor for each point: 0 at one of `others`, and near 1 where it is well over `spacing` from all."""
    mean_squared_gaps = ((points[:, None] - others[None]) ** 2).mean(axis=2)
    return np.asarray((-np.expm1(-mean_squared_gaps / (2 * spacing**2))).prod(axis=1))
