"""Tuning problems over the unit cube, on which searches and verdicts are measured. A lower loss is better."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import spatial, stats

DIVERGED_LOSS = 0.5


@dataclass(frozen=True)
class Problem:
    """The loss curve at each point of the unit cube, without noise, and the best final loss."""

    dimensions: int
    curve: Callable[[np.ndarray], np.ndarray]
    best_loss: float
    noise: float = 0.0
    """Each training's curve is shifted by normal noise of this standard deviation."""

    @property
    def names(self) -> list[str]:
        return [f"x{number}" for number in range(self.dimensions)]

    @functools.cached_property
    def length(self) -> int:
        return len(self.curve(np.full(self.dimensions, 0.5)))

    def point(self, params: dict[str, float]) -> np.ndarray:
        return np.array([params[name] for name in self.names])

    def train(self, params: dict[str, float], rng: np.random.Generator) -> np.ndarray:
        """Return the curve of one training."""
        return self.curve(self.point(params)) + rng.normal(0, self.noise)

    def regret(self, params: dict[str, float]) -> float:
        """Return how far the true final loss of these values lies above the best."""
        return float(self.curve(self.point(params))[-1] - self.best_loss)


def bowl(
    rng: np.random.Generator, dimensions: int, reports: int = 9, noise: float = 0.003, cliff: bool = False
) -> Problem:
    """Return the loss 0.1 + 0.3·‖x − best‖². With `cliff`, training diverges a little above the first best value."""
    best = rng.uniform(0.15, 0.85, dimensions)
    still_to_learn = 0.4 * (1 / np.arange(1, reports + 1) - 1 / reports)

    def curve(point: np.ndarray) -> np.ndarray:
        if cliff and point[0] > best[0] + 0.08:
            return np.full(reports, DIVERGED_LOSS)
        return 0.1 + 0.3 * ((point - best) ** 2).sum() + still_to_learn

    return Problem(dimensions, curve, 0.1, noise)


def crossing(rng: np.random.Generator) -> Problem:
    """Return curves that cross late.

    The first dimension is a learning rate: the lower it is, the slower the start and the better the end. Two more have
    an optimum, and the fourth does nothing.
    """
    optimum = rng.uniform(0.15, 0.85, 2)
    speed = rng.lognormal(np.log(0.07), 0.3)

    def curve(point: np.ndarray) -> np.ndarray:
        floor = 0.1 + 0.5 * point[0] ** 2 + 0.5 * ((point[1:3] - optimum) ** 2).sum()
        return floor + (1.5 - floor) * np.exp(-np.arange(1, 28) * speed * 30 ** point[0])

    return Problem(4, curve, min(curve(np.array([rate, *optimum]))[-1] for rate in np.linspace(0, 1, 201)))


@functools.cache
def _recorded_curves(path: Path) -> tuple[np.ndarray, spatial.KDTree]:
    """Return the running minima of recorded curves, and a tree over the ranks of their settings."""
    with np.load(path) as stored:
        losses = np.fmin.accumulate(stored["valid"].astype(float), axis=2)
        configs = stored["configs"]
    losses = np.where(np.isnan(losses), np.nanmax(losses, axis=(1, 2), keepdims=True), losses)
    return losses, spatial.KDTree((stats.rankdata(configs, axis=0) - 1) / (len(configs) - 1))


def recorded(path: Path, task: int, mirror: np.random.Generator | None = None, noise: float = 0.0) -> Problem:
    """Return a recorded task, in which a point stands for the setting that is nearest in rank.

    With `mirror`, a random half of the axes is reversed.
    """
    losses, tree = _recorded_curves(path)
    curves = losses[task % len(losses)]
    reversed_axes = mirror.permutation(tree.m) < tree.m // 2 if mirror else np.zeros(tree.m, dtype=bool)

    def curve(point: np.ndarray) -> np.ndarray:
        return curves[tree.query(np.where(reversed_axes, 1 - point, point))[1]]

    return Problem(tree.m, curve, curves[:, -1].min(), noise)
