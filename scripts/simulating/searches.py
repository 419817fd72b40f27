"""Measure the regret of our search and of its rivals: how far the winner's true final loss lies above the best."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from simulating import problems, rivals
from simulating.problems import Problem
from simulating.sweeps import Case, SimulatedSweep

BUDGETS = (10, 20)


def tune(cells: Sequence[Problem], number: int, leads: Sequence[float] = (), **settings: Any) -> SimulatedSweep:
    """Run a sweep with a cell for each problem, configured at the centre. `leads` lowers the first cells' losses."""
    names = cells[0].names

    def train(params, trial):
        cell = params["cell"]
        rng = np.random.default_rng([number, trial.seed, cell, *(int(params[name] * 2**30) for name in names)])
        curve = cells[cell].train(params, rng) - (leads[cell] if cell < len(leads) else 0.0)
        if trial.role == "search":
            for step, loss in enumerate(curve.tolist()):
                trial.report(step, {"loss": loss})
        return {"loss": float(curve[-1])}

    space = {name: {"low": 0.0, "high": 1.0} for name in names}
    return SimulatedSweep(
        train,
        params={"sweep": number, **dict.fromkeys(names, 0.5)},
        grid={"cell": list(range(len(cells)))},
        metric="loss",
        **settings | {"search": {"space": space} | settings.get("search", {})},
    )


def our_regrets(cells: Sequence[Problem], number: int) -> list[float]:
    """Return the mean regret of the cells of one sweep at each budget."""
    found = []
    for budget in BUDGETS:
        sweep = tune(cells, number, search={"budget": budget}, seeds=1)
        winners = [row for row in sweep.trials if row.slot.role == "final"]
        found.append(float(np.mean([cells[row.slot.cell].regret(row.values) for row in winners])))
    return found


def mean_regret(sweeps: int, regrets_of: Callable[[int], list[float]]) -> dict[str, float]:
    """Return the mean regret at each budget over the sweeps numbered from 0, with its standard error."""
    regrets = np.array([regrets_of(number) for number in range(sweeps)])
    figures = {}
    for budget, column in zip(BUDGETS, regrets.T):
        figures[f"at {budget}"] = float(column.mean())
        figures[f"error at {budget}"] = float(column.std(ddof=1) / sweeps**0.5)
    return figures


def _race(search: str, problem_of: Callable[[int], Problem], number: int) -> list[float]:
    """Return the regrets of one search on the problem with this number, which is the same for every search."""
    if search == "ours":
        return our_regrets([problem_of(number)], number)
    return rivals.regrets(rivals.RIVALS[search], problem_of(number), number, BUDGETS)


def cases(taskset_path: Path | None) -> dict[str, Case]:
    """Return this module's cases by name. Those on TaskSet need the path of its curves."""
    rng = np.random.default_rng
    problems_of: dict[str, Callable[[int], Problem]] = {
        "bowl 1": lambda number: problems.bowl(rng([1, number]), 1, reports=1),
        "bowl 3": lambda number: problems.bowl(rng([1, number]), 3, reports=1),
        "bowl 3 with curves": lambda number: problems.bowl(rng([1, number]), 3),
        "crossing": lambda number: problems.crossing(rng([1, number])),
    }
    cases = {}
    if taskset_path:
        problems_of["taskset"] = functools.partial(problems.recorded, taskset_path)
        together = [problems.recorded(taskset_path, task) for task in range(12)]
        cases["borrowing/taskset"] = functools.partial(mean_regret, regrets_of=functools.partial(our_regrets, together))
    for search in ("ours", *rivals.RIVALS):
        for name, problem_of in problems_of.items():
            race = functools.partial(_race, search, problem_of)
            cases[f"regret/{search}/{name}"] = functools.partial(mean_regret, regrets_of=race)
    return cases
