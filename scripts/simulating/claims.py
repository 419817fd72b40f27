"""How often identical cells are told apart, and how often and how cheaply a real lead is found."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from simulating.sweeps import Swept

CELLS = 8
NOISE = 0.01  # of a cell; a per-seed difference has √2 times as much, and all cells share as much again
Draw = Callable[[np.random.Generator, int], float]
DRAWS: dict[str, Draw] = {
    "normal": lambda rng, cell: rng.normal(0, NOISE),
    "20 items": lambda rng, cell: rng.binomial(20, 0.9) / 20 - 0.8,
    "unequal": lambda rng, cell: rng.normal(0, NOISE * 0.2 * 25 ** (cell / (CELLS - 1))),
    "skewed": lambda rng, cell: NOISE * (1 - rng.exponential()),
}


def sweep(
    number: int, noise: str, gaps: Sequence[float] = (0,) * 7, luck: float | None = None, **settings: Any
) -> Swept:
    """`gaps` say how far each other cell is behind cell 0, in standard deviations of a per-seed difference.

    With `luck`, each cell is tuned, and a poor setting costs up to so much.
    """

    def train(params, trial):
        cell, x = params["cell"], params.get("x", 0.0)
        rng = np.random.default_rng([number, trial.seed, cell, int(x * 2**50)])
        shared = np.random.default_rng([number, trial.seed]).normal(0, NOISE) * (noise != "20 items")
        return {"score": 0.8 - [0, *gaps][cell] * NOISE * 2**0.5 - (luck or 0) * x + shared + DRAWS[noise](rng, cell)}

    if luck is not None:
        settings["search"] = {"trials": 3, "sampler": "random", "pruner": "none"} | settings.get("search", {})
        settings["search"]["space"] = {"x": {"low": 0.0, "high": 1.0}}
    return Swept(train, params={"sweep": number}, grid={"cell": list(range(CELLS))}, metric="score", **settings)


def _verdicts(swept: Swept) -> list[Any]:
    return [verdict for standing in swept.verdicts.standings for verdict in standing.verdicts]


def false_claims(sweeps: int, noise: str, **settings: Any) -> dict[str, float]:
    found = [any(v.difference.resolved for v in _verdicts(sweep(n, noise, **settings))) for n in range(sweeps)]
    return {"sweeps with a claim": statistics.fmean(found)}


def _settled(swept: Swept) -> bool:
    (standing,) = swept.verdicts.standings
    return standing.top == 0 and all(verdict.word != "open" for verdict in standing.verdicts)


def settling(sweeps: int, gaps: Sequence[float]) -> dict[str, float]:
    """Against the fewest fixed seeds that settle as many of the same sweeps, with the same margin."""
    margin = {"seeds.margin": NOISE}
    swept = [sweep(number, "normal", gaps, seeds="auto", **margin) for number in range(sweeps)]
    settled, runs = statistics.fmean(map(_settled, swept)), statistics.fmean(len(one.trials) for one in swept)

    def enough(seeds: int) -> bool:
        misses = (not _settled(sweep(number, "normal", gaps, seeds=seeds, **margin)) for number in range(sweeps))
        return all(count <= round((1 - settled) * sweeps) for count in itertools.accumulate(misses))

    seeds = next(filter(enough, itertools.count(2)))
    return {"settled": settled, "runs": runs, "fixed seeds": seeds, "share of their runs": runs / seeds / CELLS}


def power(sweeps: int, **settings: Any) -> dict[str, float]:
    """Of a lead of three times the noise of a per-seed difference, after tuning apart."""
    found = []
    for number in range(sweeps):
        verdicts = _verdicts(sweep(number, "normal", [3] * 7, luck=2 * NOISE, **settings))
        found.append([any(v.word == "worse" and v.a == cell for v in verdicts) for cell in range(1, CELLS)])
    return {"leads found": float(np.mean(found)), "sweeps with all found": float(np.all(found, 1).mean())}


DESIGNS = {"fixed": {"seeds": 5}, "auto": {"seeds": "auto", "seeds.margin": NOISE / 2}}
CASES: dict[str, Callable[[int], dict[str, float]]] = {
    **{
        f"false/{noise}/{name}": functools.partial(false_claims, noise=noise, **design)
        for noise in DRAWS
        for name, design in DESIGNS.items()
    },
    **{
        f"false/tuned/{name}/luck {luck}": functools.partial(false_claims, noise="normal", luck=luck * NOISE, **design)
        for luck in (5, 50)
        for name, design in DESIGNS.items()
    },
    "false/unchecked": functools.partial(false_claims, noise="normal", luck=50 * NOISE, search={"check": False}),
    "false/baseline": functools.partial(false_claims, noise="unequal", baseline=3, **DESIGNS["auto"]),
    "settling/1 to 4": functools.partial(settling, gaps=np.linspace(1, 4, 7)),
    **{f"settling/all {gap}": functools.partial(settling, gaps=[gap] * 7) for gap in (1.5, 3)},
    "power/5 seeds": functools.partial(power, seeds=5),
    "power/8 seeds": functools.partial(power, seeds=8),
    "power/auto": functools.partial(power, **DESIGNS["auto"]),
}
