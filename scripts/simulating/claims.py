"""Measure how often identical cells are told apart, and how often and how cheaply a real lead is found."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from simulating.sweeps import Case, SimulatedSweep

from sweeper.search.verdicts import ConditionResult

CELLS = 8
NOISE = 0.01
"""This is a cell's own noise. A per-seed difference has √2 times as much, and all cells share as much again."""

OWN_NOISE: dict[str, Callable[[np.random.Generator, int], float]] = {
    "normal": lambda rng, cell: rng.normal(0, NOISE),
    "20 items": lambda rng, cell: rng.binomial(20, 0.9) / 20 - 0.8,
    "unequal": lambda rng, cell: rng.normal(0, NOISE * 0.2 * 25 ** (cell / (CELLS - 1))),
    "skewed": lambda rng, cell: NOISE * (1 - rng.exponential()),
}
DESIGNS = {"fixed": {"seeds": 5}, "auto": {"seeds": "auto", "seeds.margin": NOISE / 2}}


def simulate(number: int, noise: str, gaps: Sequence[float] = (0,) * (CELLS - 1), **settings: Any) -> SimulatedSweep:
    """Run one simulated sweep.

    Args:
        number: The seed of this sweep's random numbers.
        noise: A key of `OWN_NOISE`.
        gaps: How far each other cell is behind cell 0, in standard deviations of a per-seed difference.
        settings: Further settings, as in an ablation file.
    """
    gap_of_cell = [0, *gaps]

    def train(params, trial):
        cell = params["cell"] + CELLS // 2 * params.get("half", 0)
        score = 0.8 - gap_of_cell[cell] * NOISE * 2**0.5
        if noise != "20 items":  # Shared noise would undo the ties that this case is about.
            score += np.random.default_rng([number, trial.seed]).normal(0, NOISE)
        own_rng = np.random.default_rng([number, trial.seed, cell])
        return {"score": score + OWN_NOISE[noise](own_rng, cell)}

    settings.setdefault("grid", {"cell": list(range(CELLS))})
    return SimulatedSweep(train, params={"sweep": number}, metric="score", **settings)


def _result(sweep: SimulatedSweep) -> ConditionResult:
    """Return the result of a sweep's only condition."""
    (result,) = sweep.verdicts.conditions
    return result


def _is_settled(sweep: SimulatedSweep) -> bool:
    """Return whether the true leader came out on top, with no comparison left open."""
    result = _result(sweep)
    return result.top == 0 and all(verdict.claim.outcome != "open" for verdict in result.verdicts)


def false_claims(sweeps: int, noise: str, **settings: Any) -> dict[str, float]:
    """Return the share of sweeps of identical cells that claim some difference."""
    claimed = []
    for number in range(sweeps):
        verdicts = _result(simulate(number, noise, **settings)).verdicts
        claimed.append(any(verdict.claim.difference.resolved for verdict in verdicts))
    return {"sweeps with a claim": statistics.fmean(claimed)}


def settling(sweeps: int, gaps: Sequence[float]) -> dict[str, float]:
    """Compare the runs of `seeds=auto` with the fewest fixed seeds that settle as many of the same sweeps."""

    def run(number: int, seeds: int | str) -> SimulatedSweep:
        return simulate(number, "normal", gaps, seeds=seeds, **{"seeds.margin": NOISE})

    adaptive = [run(number, "auto") for number in range(sweeps)]
    settled = [_is_settled(sweep) for sweep in adaptive]
    runs = statistics.fmean(len(sweep.trials) for sweep in adaptive)

    def settles_as_many(seeds: int) -> bool:
        misses_left = settled.count(False)
        for number in range(sweeps):
            if not _is_settled(run(number, seeds)):
                misses_left -= 1
            if misses_left < 0:
                return False
        return True

    seeds = 2
    while not settles_as_many(seeds):
        seeds += 1
    return {
        "settled": statistics.fmean(settled),
        "runs": runs,
        "fixed seeds": seeds,
        "share of their runs": runs / seeds / CELLS,
    }


def false_effects(sweeps: int, noise: str, **settings: Any) -> dict[str, float]:
    """Return the share of sweeps of identical cells, on a grid of 4 × 2, that claim an effect or an interaction."""
    claimed = []
    for number in range(sweeps):
        effects = _result(simulate(number, noise, grid={"cell": [0, 1, 2, 3], "half": [0, 1]}, **settings)).effects
        claimed.append(any(effect.claim.difference.resolved or effect.interaction for effect in effects))
    return {"sweeps with a claim": statistics.fmean(claimed)}


def cases() -> dict[str, Case]:
    """Return this module's cases by name."""
    cases = {}
    for noise in OWN_NOISE:
        for name, design in DESIGNS.items():
            cases[f"false/{noise}/{name}"] = partial(false_claims, noise=noise, **design)
            cases[f"effects/{noise}/{name}"] = partial(false_effects, noise=noise, **design)
    cases["false/baseline"] = partial(false_claims, noise="unequal", baseline=3, **DESIGNS["auto"])
    cases["settling/1 to 4"] = partial(settling, gaps=np.linspace(1, 4, CELLS - 1))
    for gap in (1.5, 3):
        cases[f"settling/all {gap}"] = partial(settling, gaps=[gap] * (CELLS - 1))
    return cases
