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


def simulate(
    number: int, noise: str, gaps: Sequence[float] = (0,) * (CELLS - 1), luck: float | None = None, **settings: Any
) -> SimulatedSweep:
    """Run one simulated sweep.

    Args:
        number: The seed of this sweep's random numbers.
        noise: A key of `OWN_NOISE`.
        gaps: How far each other cell is behind cell 0, in standard deviations of a per-seed difference.
        luck: If given, each cell is tuned, and a poor setting costs up to this much.
        settings: Further settings, as in an ablation file.
    """
    gap_of_cell = [0, *gaps]

    def train(params, trial):
        cell = params["cell"]
        x = params.get("x", 0.0)
        score = 0.8 - gap_of_cell[cell] * NOISE * 2**0.5
        if luck is not None:
            score -= luck * x
        if noise != "20 items":  # Shared noise would undo the ties that this case is about.
            score += np.random.default_rng([number, trial.seed]).normal(0, NOISE)
        own_rng = np.random.default_rng([number, trial.seed, cell, int(x * 2**50)])
        return {"score": score + OWN_NOISE[noise](own_rng, cell)}

    if luck is not None:
        search = {"trials": 3, "sampler": "random", "pruner": "none", "space": {"x": {"low": 0.0, "high": 1.0}}}
        settings["search"] = search | settings.get("search", {})
    grid = {"cell": list(range(CELLS))}
    return SimulatedSweep(train, params={"sweep": number}, grid=grid, metric="score", **settings)


def _result(sweep: SimulatedSweep) -> ConditionResult:
    """Return the result of a sweep's only condition."""
    (result,) = sweep.verdicts.conditions
    return result


def _is_settled(sweep: SimulatedSweep) -> bool:
    """Return whether the true leader came out on top, with no comparison left open."""
    result = _result(sweep)
    return result.top == 0 and all(verdict.outcome != "open" for verdict in result.verdicts)


def false_claims(sweeps: int, noise: str, **settings: Any) -> dict[str, float]:
    """Return the share of sweeps of identical cells that claim some difference."""
    claimed = []
    for number in range(sweeps):
        verdicts = _result(simulate(number, noise, **settings)).verdicts
        claimed.append(any(verdict.difference.resolved for verdict in verdicts))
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


def power(sweeps: int, **settings: Any) -> dict[str, float]:
    """Return how often a lead of three times the noise of a per-seed difference is found, after separate tuning."""
    found = []
    for number in range(sweeps):
        verdicts = _result(simulate(number, "normal", [3] * (CELLS - 1), luck=2 * NOISE, **settings)).verdicts
        shown_worse = {verdict.a for verdict in verdicts if verdict.outcome == "worse"}
        found.append([cell in shown_worse for cell in range(1, CELLS)])
    return {"leads found": float(np.mean(found)), "sweeps with all found": float(np.all(found, axis=1).mean())}


def cases() -> dict[str, Case]:
    """Return this module's cases by name."""
    cases = {}
    for noise in OWN_NOISE:
        for name, design in DESIGNS.items():
            cases[f"false/{noise}/{name}"] = partial(false_claims, noise=noise, **design)
    for luck in (5, 50):
        for name, design in DESIGNS.items():
            cases[f"false/tuned/{name}/luck {luck}"] = partial(
                false_claims, noise="normal", luck=luck * NOISE, **design
            )
    cases["false/unchecked"] = partial(false_claims, noise="normal", luck=50 * NOISE, search={"check": False})
    cases["false/baseline"] = partial(false_claims, noise="unequal", baseline=3, **DESIGNS["auto"])
    cases["settling/1 to 4"] = partial(settling, gaps=np.linspace(1, 4, CELLS - 1))
    for gap in (1.5, 3):
        cases[f"settling/all {gap}"] = partial(settling, gaps=[gap] * (CELLS - 1))
    cases["power/5 seeds"] = partial(power, seeds=5)
    cases["power/8 seeds"] = partial(power, seeds=8)
    cases["power/auto"] = partial(power, **DESIGNS["auto"])
    return cases
