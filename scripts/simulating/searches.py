"""Regret of the search by rounds, beside Optuna's own TPE with and without Hyperband.

The space is a unit cube whose centre is the configured values. Regret is how far the final loss of a cell's winner lies
above the best that the cell can reach.
"""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
from scipy import spatial, stats
from simulating.sweeps import Swept

BUDGET = 10


@dataclass(frozen=True)
class Cell:
    dimensions: int
    curve: Callable[[Sequence[float]], np.ndarray]
    best: float


@functools.cache
def taskset(path: Path) -> list[Cell]:
    """A point stands for the recorded configuration nearest in rank, and a curve is its running minimum."""
    with np.load(path) as stored:
        losses, configs = np.fmin.accumulate(stored["valid"].astype(float), 2), stored["configs"]
    tree = spatial.KDTree((stats.rankdata(configs, axis=0) - 1) / (len(configs) - 1))
    return [
        Cell(configs.shape[1], lambda point, task=task: task[tree.query(point)[1]], np.nanmin(task[:, -1]))
        for task in losses
    ]


def crossing(sweep: int, cells: int) -> list[Cell]:
    """The first dimension is a learning rate: the lower it is, the slower the start and the better the end, so that the
    curves cross late. Two more have an optimum that differs a little between cells, and one does nothing."""
    rng = np.random.default_rng(sweep)
    steps, shared, rates = np.arange(1, 28), rng.uniform(0.15, 0.85, 2), np.linspace(0, 1, 1001)

    def curve(point: Sequence[float], optimum: np.ndarray, pace: float) -> np.ndarray:
        floor = 0.1 + 0.5 * point[0] ** 2 + 0.5 * ((np.array(point[1:3]) - optimum) ** 2).sum()
        return floor + (1.5 - floor) * np.exp(-steps * pace * 30 ** point[0])

    made = [
        functools.partial(curve, optimum=np.clip(rng.normal(shared, 0.1), 0, 1), pace=rng.lognormal(np.log(0.07), 0.3))
        for _ in range(cells)
    ]
    return [Cell(4, one, min(one([rate, *one.keywords["optimum"]])[-1] for rate in rates[::5])) for one in made]


def by_rounds(cells: Sequence[Cell], sweep: int, budget: int = BUDGET) -> tuple[float, float]:
    """The mean regret, and the most full trainings that a cell's reports add up to."""
    names, reports = [f"x{number}" for number in range(cells[0].dimensions)], [0.0] * len(cells)

    def train(params, trial):
        curve = cells[params["cell"]].curve([params[name] for name in names])
        for step, loss in enumerate(curve.tolist() if trial.role == "search" else ()):
            reports[params["cell"]] += 1 / len(curve)
            trial.report(step, {"loss": loss})
        return {"loss": float(curve[-1])}

    swept = Swept(
        train,
        params={"sweep": sweep, **dict.fromkeys(names, 0.5)},
        grid={"cell": list(range(len(cells)))},
        search={"budget": budget, "check": False, "space": {name: {"low": 0.0, "high": 1.0} for name in names}},
        metric="loss",
        seeds=1,
    )
    return float(np.mean(swept.verdicts.scores("loss")[:, 0] - [cell.best for cell in cells])), max(reports)


def stock(cell: Cell, seed: int, budgets: Sequence[int], hyperband: bool = False) -> list[float]:
    """The regret after each of the budgets. It, too, starts from the configured values."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names, length = [f"x{number}" for number in range(cell.dimensions)], len(cell.curve([0.5] * cell.dimensions))
    pruner = optuna.pruners.HyperbandPruner(max_resource=length) if hyperband else optuna.pruners.NopPruner()
    study = optuna.create_study(study_name=str(seed), sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.enqueue_trial(dict.fromkeys(names, 0.5))
    # Hyperband decides only at these steps, so the others need not be reported.
    rungs, spent, found = [3**power for power in range(5) if 3**power < length] * hyperband, 0, []
    while spent < budgets[-1] * length:
        trial = study.ask()
        curve = cell.curve([trial.suggest_float(name, 0, 1) for name in names])
        for step in rungs:
            trial.report(curve[step - 1], step)
            if trial.should_prune():
                spent += step
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            spent += length
            found.append((spent, curve[-1]))
            study.tell(trial, curve[-1])
    return [min(loss for when, loss in found if when <= budget * length) - cell.best for budget in budgets]


def regrets(cells_of: Callable[[int], Sequence[Cell]], sweeps: int, hyperband: bool = False) -> dict[str, float]:
    rows, most = [], 0.0
    for sweep in range(sweeps):
        cells = cells_of(sweep)
        ours, spent = by_rounds(cells, sweep)
        seeded = [(cell, 1000 * sweep + number) for number, cell in enumerate(cells)]
        row = [ours, *np.mean([stock(*one, [BUDGET, 2 * BUDGET]) for one in seeded], 0)]
        rows.append(row + ([np.mean([stock(*one, [BUDGET], True) for one in seeded])] if hyperband else []))
        most = max(most, spent)
    names = [f"rounds at {BUDGET}", f"TPE at {BUDGET}", f"TPE at {2 * BUDGET}", f"TPE with Hyperband at {BUDGET}"]
    found = {name: statistics.fmean(column) for name, column in zip(names, zip(*rows))}
    errors = [statistics.stdev(column) / sweeps**0.5 for column in zip(*rows)]
    return found | {"largest standard error": max(errors), "most trainings spent by rounds": most}


def cases(path: Path | None) -> dict[str, Callable[[int], dict[str, float]]]:
    found = {
        "regret/crossing/cells": functools.partial(regrets, lambda sweep: crossing(sweep, 6)),
        "regret/crossing/single": functools.partial(regrets, lambda sweep: crossing(sweep, 1)),
    }
    if path:
        found["regret/taskset/cells"] = functools.partial(regrets, lambda sweep: taskset(path), hyperband=True)
        found["regret/taskset/single"] = functools.partial(regrets, lambda sweep: [taskset(path)[sweep % 12]])
    return found
