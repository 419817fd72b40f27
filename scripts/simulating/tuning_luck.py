"""Measure the verdicts on cells that are tuned apart, with the default search and `seeds=auto`."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
from simulating import problems
from simulating.problems import Problem
from simulating.searches import tune
from simulating.sweeps import Case

MARGIN = 0.01
ProblemOf = Callable[[np.random.Generator, int], Problem]
"""This makes one cell's problem, from the sweep's random generator and its number."""


def verdict_rates(sweeps: int, problem_of: ProblemOf, cells: int, lead: float = 0.0) -> dict[str, float]:
    """Return how often sweeps claim a lead or an equivalence, where cell 0 is truly better than the rest by `lead`."""
    outcomes = []
    for number in range(sweeps):
        rng = np.random.default_rng([2, number])
        settings = {"seeds": "auto", "seeds.margin": MARGIN}
        sweep = tune([problem_of(rng, number) for _ in range(cells)], number, [lead], **settings)
        (result,) = sweep.verdicts.conditions
        said = {verdict.claim.outcome for verdict in result.verdicts}
        outcomes.append(
            {
                "a lead": "worse" in said and (result.top == 0 or not lead),
                "an effect": any(effect.claim.difference.resolved for effect in result.effects),
                "equivalent": "equivalent" in said,
                "trainings a cell": sum(1.0 if row.spent is None else row.spent for row in sweep.trials) / cells,
            }
        )
    return {name: statistics.fmean(outcome[name] for outcome in outcomes) for name in outcomes[0]}


def _bowls(**options: object) -> ProblemOf:
    return lambda rng, number: problems.bowl(rng, **options)


def cases(taskset_path: Path | None) -> dict[str, Case]:
    """Return this module's cases by name. Those on TaskSet need the path of its curves."""
    landscapes = {"cliff": _bowls(dimensions=3, cliff=True)}
    for dimensions in (1, 3):
        landscapes[f"bowl {dimensions}"] = _bowls(dimensions=dimensions)
        landscapes[f"noisy bowl {dimensions}"] = _bowls(dimensions=dimensions, noise=0.01)
    if taskset_path:
        landscapes["mirrored taskset"] = lambda rng, number: problems.recorded(taskset_path, number, rng, noise=0.003)
    cases = {}
    for cells in (2, 4):
        for name, problem_of in landscapes.items():
            cases[f"luck/equal/{cells} cells/{name}"] = functools.partial(
                verdict_rates, problem_of=problem_of, cells=cells
            )
    for lead in (2 * MARGIN, 0.03):
        cases[f"luck/lead {lead}"] = functools.partial(
            verdict_rates, problem_of=landscapes["bowl 3"], cells=2, lead=lead
        )
    return cases
