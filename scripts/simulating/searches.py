"""Measure the regret of the search by rounds, beside Optuna's own TPE with and without Hyperband.

The space is a unit cube whose centre is the configured values. Regret is how far the final loss of a cell's winner lies
above the best that the cell can reach.
"""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
from scipy import spatial, stats
from simulating.sweeps import Case, SimulatedSweep

BUDGET = 10


@dataclass(frozen=True)
class Cell:
    """A tuning problem, given by the loss curve at each point of the unit cube and the best final loss."""

    dimensions: int
    curve: Callable[[Sequence[float]], np.ndarray]
    best_loss: float

    @property
    def parameter_names(self) -> list[str]:
        return [f"x{number}" for number in range(self.dimensions)]


@functools.cache
def taskset_cells(path: Path) -> list[Cell]:
    """Return TaskSet's recorded tasks as cells.

    A point stands for the recorded configuration that is nearest in rank, and a curve is its running minimum.
    """
    with np.load(path) as stored:
        losses = np.fmin.accumulate(stored["valid"].astype(float), axis=2)
        configs = stored["configs"]
    tree = spatial.KDTree((stats.rankdata(configs, axis=0) - 1) / (len(configs) - 1))

    def nearest_curve(curves: np.ndarray, point: Sequence[float]) -> np.ndarray:
        _, nearest = tree.query(point)
        return curves[nearest]

    return [
        Cell(configs.shape[1], functools.partial(nearest_curve, curves), np.nanmin(curves[:, -1])) for curves in losses
    ]


def crossing_cells(sweep: int, count: int) -> list[Cell]:
    """Return generated cells whose curves cross late.

    The first dimension is a learning rate: the lower it is, the slower the start and the better the end. Two more have
    an optimum that differs a little between cells, and the fourth does nothing.
    """
    rng = np.random.default_rng(sweep)
    shared_optimum = rng.uniform(0.15, 0.85, 2)
    rates = np.linspace(0, 1, 1001)[::5]
    cells = []
    for _ in range(count):
        optimum = np.clip(rng.normal(shared_optimum, 0.1), 0, 1)
        speed = rng.lognormal(np.log(0.07), 0.3)
        curve = functools.partial(_crossing_curve, optimum=optimum, speed=speed)
        best_loss = min(curve([rate, *optimum])[-1] for rate in rates)
        cells.append(Cell(4, curve, best_loss))
    return cells


def _crossing_curve(point: Sequence[float], optimum: np.ndarray, speed: float) -> np.ndarray:
    """Return 27 losses that decay from 1.5 towards a floor, which rises with the learning rate `point[0]`."""
    steps = np.arange(1, 28)
    floor = 0.1 + 0.5 * point[0] ** 2 + 0.5 * ((np.array(point[1:3]) - optimum) ** 2).sum()
    return floor + (1.5 - floor) * np.exp(-steps * speed * 30 ** point[0])


def search_by_rounds(cells: Sequence[Cell], sweep: int, budget: int = BUDGET) -> tuple[float, float]:
    """Tune `cells` in one sweep. Return their mean regret, and the most full trainings that any cell's search ran."""
    names = cells[0].parameter_names
    trainings = [0.0] * len(cells)

    def train(params, trial):
        curve = cells[params["cell"]].curve([params[name] for name in names])
        if trial.role == "search":
            for step, loss in enumerate(curve.tolist()):
                trainings[params["cell"]] += 1 / len(curve)
                trial.report(step, {"loss": loss})
        return {"loss": float(curve[-1])}

    simulated = SimulatedSweep(
        train,
        params={"sweep": sweep, **dict.fromkeys(names, 0.5)},
        grid={"cell": list(range(len(cells)))},
        search={"budget": budget, "check": False, "space": {name: {"low": 0.0, "high": 1.0} for name in names}},
        metric="loss",
        seeds=1,
    )
    final_losses = simulated.verdicts.scores("loss")[:, 0]
    return float(np.mean(final_losses - [cell.best_loss for cell in cells])), max(trainings)


def search_by_optuna(cell: Cell, seed: int, budgets: Sequence[int], hyperband: bool = False) -> list[float]:
    """Tune a cell with Optuna's own TPE, from the configured values, and return the regret after each budget."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    length = len(cell.curve([0.5] * cell.dimensions))
    if hyperband:
        pruner = optuna.pruners.HyperbandPruner(max_resource=length)
        # Hyperband decides only at these steps, so the others need not be reported.
        decision_steps = [3**power for power in range(5) if 3**power < length]
    else:
        pruner = optuna.pruners.NopPruner()
        decision_steps = []
    study = optuna.create_study(study_name=str(seed), sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.enqueue_trial(dict.fromkeys(cell.parameter_names, 0.5))

    steps_spent = 0
    loss_by_steps_spent = {}
    while steps_spent < budgets[-1] * length:
        trial = study.ask()
        curve = cell.curve([trial.suggest_float(name, 0, 1) for name in cell.parameter_names])
        pruned_at = _step_of_pruning(trial, curve, decision_steps)
        if pruned_at is None:
            steps_spent += length
            loss_by_steps_spent[steps_spent] = curve[-1]
            study.tell(trial, curve[-1])
        else:
            steps_spent += pruned_at
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    regrets = []
    for budget in budgets:
        losses = [loss for spent, loss in loss_by_steps_spent.items() if spent <= budget * length]
        regrets.append(min(losses) - cell.best_loss)
    return regrets


def _step_of_pruning(trial: optuna.Trial, curve: np.ndarray, steps: list[int]) -> int | None:
    """Report a curve at `steps`, and return the step at which the trial is pruned, or None."""
    for step in steps:
        trial.report(curve[step - 1], step)
        if trial.should_prune():
            return step
    return None


def compare_searches(
    cells_of: Callable[[int], Sequence[Cell]], sweeps: int, hyperband: bool = False
) -> dict[str, float]:
    """Return each search's mean regret over `sweeps` sweeps. `cells_of` gives the cells of a sweep by its number."""
    regrets = defaultdict(list)
    most_trainings = 0.0
    for sweep in range(sweeps):
        cells = cells_of(sweep)
        regret, trainings = search_by_rounds(cells, sweep)
        regrets[f"rounds at {BUDGET}"].append(regret)
        most_trainings = max(most_trainings, trainings)

        seeds = [1000 * sweep + number for number in range(len(cells))]
        by_cell = [search_by_optuna(cell, seed, [BUDGET, 2 * BUDGET]) for cell, seed in zip(cells, seeds)]
        at_budget, at_twice_the_budget = np.mean(by_cell, axis=0)
        regrets[f"TPE at {BUDGET}"].append(at_budget)
        regrets[f"TPE at {2 * BUDGET}"].append(at_twice_the_budget)
        if hyperband:
            by_cell = [search_by_optuna(cell, seed, [BUDGET], hyperband=True) for cell, seed in zip(cells, seeds)]
            regrets[f"TPE with Hyperband at {BUDGET}"].append(np.mean(by_cell))

    figures = {name: statistics.fmean(values) for name, values in regrets.items()}
    figures["largest standard error"] = max(statistics.stdev(values) / sweeps**0.5 for values in regrets.values())
    figures["most trainings spent by rounds"] = most_trainings
    return figures


def cases(taskset_path: Path | None) -> dict[str, Case]:
    """Return this module's cases by name. Those on TaskSet need the path of its curves."""
    cases = {
        "regret/crossing/cells": functools.partial(compare_searches, lambda sweep: crossing_cells(sweep, 6)),
        "regret/crossing/single": functools.partial(compare_searches, lambda sweep: crossing_cells(sweep, 1)),
    }
    if taskset_path:
        cases["regret/taskset/cells"] = functools.partial(
            compare_searches, lambda sweep: taskset_cells(taskset_path), hyperband=True
        )
        cases["regret/taskset/single"] = functools.partial(
            compare_searches, lambda sweep: [taskset_cells(taskset_path)[sweep % 12]]
        )
    return cases
