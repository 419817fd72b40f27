"""An analysis of variance, which says where the variation in a sweep's scores comes from."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

SHARED_NOISE = "seeds, shared by all cells"
OWN_NOISE = "seeds, within cells"
HIGHER_INTERACTIONS = "higher interactions"

MAX_FITTED_CELLS = 2000
"""Least squares is too slow beyond this many cells, so a larger grid with gaps is treated like a full one."""

Axes = Mapping[str, Sequence[Hashable]]


def variance_shares(scores: np.ndarray, axes: Axes) -> dict[str, float]:
    """Split the total sum of squares of `scores` (`[cells, seeds]`) among the axes, their pairs, and seed noise.

    `axes` gives each cell's value on each axis. On a full grid this is the usual analysis of variance. On any other,
    each term takes what the earlier ones left, by least squares, and one that the design lacks is left out.
    """
    scores = scores / (np.abs(scores).max() or 1)  # A diverged cell's squares would overflow.
    centred = scores - scores.mean()
    total = float((centred**2).sum())
    if total <= 1e-26 * scores.size:
        return {}

    cells, seeds = scores.shape
    cell_means = centred.mean(axis=1)
    seed_means = centred.mean(axis=0)
    sums = {term: float((effect**2).sum()) * seeds for term, effect in _axis_effects(cell_means, axes).items()}
    if seeds > 1:
        sums[SHARED_NOISE] = float((seed_means**2).sum()) * cells
        sums[OWN_NOISE] = float(((centred - cell_means[:, None] - seed_means) ** 2).sum())
    return {term: value / total for term, value in sums.items()}


def _axis_effects(cell_means: np.ndarray, axes: Axes) -> dict[str, np.ndarray]:
    """Return what each axis, each pair of axes, and all higher interactions together add to each cell's mean."""
    cells = len(cell_means)
    varied = [name for name, values in axes.items() if len(set(values)) > 1]
    is_full_grid = math.prod(len(set(axes[name])) for name in varied) == cells
    terms = [*itertools.combinations(varied, 1), *itertools.combinations(varied, 2)]

    effects = {}
    unexplained = cell_means
    basis = np.ones((cells, 1)) / cells**0.5  # Its orthonormal columns span the terms that are fitted so far.
    for term in terms:
        levels = _level_numbers([axes[name] for name in term])
        if is_full_grid or cells > MAX_FITTED_CELLS:
            level_means = np.bincount(levels, unexplained) / np.bincount(levels)
            effect = level_means[levels]
        else:
            directions = _new_directions(levels, basis)
            if directions.size == 0:  # The design cannot tell this term from the earlier ones.
                continue
            effect = directions @ (directions.T @ unexplained)
            basis = np.hstack([basis, directions])
        effects[" × ".join(term)] = effect
        unexplained = unexplained - effect
    if len(varied) > 2 and basis.shape[1] < cells:
        effects[HIGHER_INTERACTIONS] = unexplained
    return effects


def _level_numbers(columns: list[Sequence[Hashable]]) -> np.ndarray:
    """Number the distinct combinations of values in `columns` from 0, and return each cell's number."""
    combinations = list(zip(*columns))
    numbers = {combination: number for number, combination in enumerate(dict.fromkeys(combinations))}
    return np.array([numbers[combination] for combination in combinations])


def _new_directions(levels: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span what a term with these `levels` can explain and `basis` cannot."""
    indicators = np.eye(levels.max() + 1)[levels]
    outside_basis = indicators - basis @ (basis.T @ indicators)
    directions, singular_values, _ = np.linalg.svd(outside_basis, full_matrices=False)
    return np.asarray(directions[:, singular_values > 1e-8])
