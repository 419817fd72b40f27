"""A Gaussian process over the unit cube, for the few scores that a small search has. A higher score is better.

Three things set it apart from Optuna's, which has neither enough scores nor paused ones to learn from:

- Its prior is a parabola that opens downward around the middle of the ranges, plus a Matérn kernel.
- It can build on the process of a lower rung, whose mean becomes a feature (Kennedy and O'Hagan, "Predicting the
  Output from a Complex Computer Code When Fast Approximations Are Available").
- Its hyperparameters are drawn at random and weighted by their marginal likelihood, since a handful of scores cannot
  support a fit. They include how strongly poor scores are compressed, so that one divergence does not hide the rest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

DRAWS = 48
KEPT_DRAWS = 4
COMPRESSIONS = (1000.0, 1.0, 0.2)
"""A gap to the best score is compressed logarithmically once it exceeds one of these multiples of the median gap."""


@dataclass(frozen=True)
class _Hyperparameters:
    """Each array has one row for each draw."""

    length_scales: np.ndarray  # [draws, dimensions]
    matern_variance: np.ndarray
    parabola_variance: np.ndarray
    noise_variance: np.ndarray

    @classmethod
    def draw(cls, dimensions: int, rng: np.random.Generator) -> Self:
        """Draw half for a rough landscape, and half for one that is nearly a parabola."""
        is_rough = np.arange(DRAWS) % 2 == 0
        spread = rng.normal(0, 0.4, (DRAWS, 1)) + rng.normal(0, 0.6, (DRAWS, dimensions))
        return cls(
            length_scales=0.5 * dimensions**0.5 * np.exp(spread),
            matern_variance=np.exp(np.where(is_rough, rng.normal(0, 0.6, DRAWS), rng.normal(-5, 1.5, DRAWS))),
            parabola_variance=np.where(is_rough, 0.1, 1.0),
            noise_variance=np.exp(rng.uniform(np.log(1e-4), np.log(0.3), DRAWS)),
        )

    def only(self, draws: np.ndarray) -> Self:
        """Return these draws alone."""
        return type(self)(*(array[draws] for array in vars(self).values()))


class GaussianProcess:
    """Fit to `scores` at `points` (`[n, dimensions]`). Predictions are in standard deviations of those scores."""

    def __init__(
        self, points: np.ndarray, scores: np.ndarray, rng: np.random.Generator, lower: "GaussianProcess | None" = None
    ) -> None:
        self.points = points
        self._lower = lower
        if lower:
            lower_means = lower.mean(points)
            self._lower_centre = float(lower_means.mean())
            self._lower_scale = max(float(lower_means.std()), 0.3)
        self._features, prior_mean = self._prior(points)
        self._prior_centre = float(prior_mean.mean())

        self._draws = _Hyperparameters.draw(points.shape[1], rng)
        targets, log_jacobians = _compressed(scores)
        residuals = targets - (prior_mean - self._prior_centre)
        noise = self._draws.noise_variance[:, None, None] * np.eye(len(points))
        covariance = self._covariance(points, self._features) + noise
        inverse = np.linalg.inv(covariance)
        coefficients = np.einsum("dij,dj->di", inverse, residuals)
        log_likelihoods = (
            log_jacobians - ((residuals * coefficients).sum(axis=1) + np.linalg.slogdet(covariance)[1]) / 2
        )

        kept = np.argsort(-log_likelihoods, kind="stable")[:KEPT_DRAWS]
        self._draws = self._draws.only(kept)
        likelihoods = np.exp(log_likelihoods[kept] - log_likelihoods.max())
        self._weights = likelihoods / likelihoods.sum()
        self._inverse = inverse[kept]
        self._coefficients = coefficients[kept]

    def mean(self, points: np.ndarray) -> np.ndarray:
        """Return the expected score at each point."""
        means, _ = self._posterior(points)
        return np.asarray(self._weights @ means)

    def expected_improvement(self, points: np.ndarray) -> np.ndarray:
        """Return by how much each point is expected to beat the best of those that have a score."""
        means, sds = self._posterior(points)
        best = self._posterior(self.points)[0].max(axis=1, keepdims=True)
        z = (means - best) / sds
        density = np.exp(-z * z / 2) / (2 * np.pi) ** 0.5
        return np.asarray(self._weights @ (sds * (z * special.ndtr(z) + density)))

    def _posterior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and standard deviations under each kept draw, as `[draws, points]`."""
        features, prior_mean = self._prior(points)
        cross = self._covariance(points, features)
        means = np.einsum("dmn,dn->dm", cross, self._coefficients) + prior_mean - self._prior_centre
        draws = self._draws
        prior_variance = draws.matern_variance[:, None] + draws.parabola_variance[:, None] * (features**2).sum(axis=1)
        variances = prior_variance - ((cross @ self._inverse) * cross).sum(axis=2)
        return means, np.sqrt(np.maximum(variances, 1e-9))

    def _prior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features whose coefficients are unknown, and the prior mean at each point."""
        centred = 2 * points - 1
        scale = (3 / points.shape[1]) ** 0.5
        constant = np.full((len(points), 1), 2.0)
        slopes = scale * centred
        curvatures = scale * (centred**2 - 1 / 3)
        shared_curvature = curvatures.sum(axis=1, keepdims=True)
        parabola = np.hstack([slopes, 0.4 * curvatures, shared_curvature])
        if self._lower is None:
            return np.hstack([constant, parabola]), -shared_curvature[:, 0]
        lower_mean = (self._lower.mean(points) - self._lower_centre) / self._lower_scale
        return np.hstack([constant, parabola / 2, lower_mean[:, None] / 2]), 0.8 * lower_mean

    def _covariance(self, points: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the prior covariance of `points` with the scored points, as `[draws, points, scored points]`."""
        draws = self._draws
        squared_gaps = (points[:, None] - self.points[None]) ** 2
        distance = np.sqrt(5 * squared_gaps @ (draws.length_scales**-2).T).transpose(2, 0, 1)
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        parabola = features @ self._features.T
        return np.asarray(
            draws.matern_variance[:, None, None] * matern + draws.parabola_variance[:, None, None] * parabola
        )


def _compressed(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised scores under each draw's compression, and the log Jacobian of that transformation."""
    gaps = scores.max() / 2 - scores / 2  # Halving first keeps a diverged score from overflowing.
    typical_gap = np.median(gaps)
    if typical_gap == 0:  # Most scores tie with the best.
        typical_gap = gaps.max()
    if typical_gap > 0:
        gaps = np.minimum(gaps / typical_gap, 1e6)
    # The draws cycle through three compressions and two kinds of landscape, and so meet every combination.
    thresholds = np.resize(COMPRESSIONS, DRAWS)[:, None]
    compressed = -np.log1p(gaps / thresholds)
    sds = compressed.std(axis=1, keepdims=True)
    sds[sds == 0] = 1.0
    log_jacobians = -np.log((thresholds + gaps) * sds).sum(axis=1)
    return (compressed - compressed.mean(axis=1, keepdims=True)) / sds, log_jacobians
