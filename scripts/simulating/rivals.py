"""Other libraries' searches, run on the same problems. Syne Tune and NePS must be installed by hand.

Each starts from the centre, runs one trial at a time, and pays only for the steps that it trains: unlike ours, a
promoted trial goes on for free from where it paused. Each yields the steps spent, the values and the final loss of
every training that it completes.
"""

import datetime
import itertools
import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import optuna
from simulating.problems import Problem

Completed = tuple[int, dict[str, float], float]
Rival = Callable[[Problem, int, int], Iterator[Completed]]
"""A rival takes a problem, a seed, and the steps after which it stops."""


def optuna_sampler(problem: Problem, seed: int, limit: int, sampler: type) -> Iterator[Completed]:
    """Run one of Optuna's samplers with 3 start-up trials."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng = np.random.default_rng(seed)
    study = optuna.create_study(sampler=sampler(seed=seed, n_startup_trials=3))
    study.enqueue_trial(dict.fromkeys(problem.names, 0.5))
    for spent in range(problem.length, limit + 1, problem.length):
        trial = study.ask()
        params = {name: trial.suggest_float(name, 0, 1) for name in problem.names}
        loss = float(problem.train(params, rng)[-1])
        study.tell(trial, loss)
        yield spent, params, loss


def syne_tune(problem: Problem, seed: int, limit: int, model_based: bool) -> Iterator[Completed]:
    """Run Syne Tune's ASHA, with random candidates or those of CQR. Without curves these are plain searches."""
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import uniform
    from syne_tune.optimizer import baselines

    logging.disable(logging.WARNING)
    rng = np.random.default_rng(seed)
    space = {name: uniform(0, 1) for name in problem.names}
    options = {"random_seed": seed, "points_to_evaluate": [dict.fromkeys(problem.names, 0.5)]}
    if problem.length > 1:
        kind = baselines.ASHACQR if model_based else baselines.ASHA
        scheduler = kind(space, metric="loss", time_attr="step", max_t=problem.length, **options)
    elif model_based:
        scheduler = baselines.CQR(space, metric="loss", **options)
    else:
        scheduler = baselines.RandomSearch(space, metrics=["loss"], **options)

    spent = 0
    for number in itertools.count():
        if spent >= limit:
            return
        trial = Trial(number, scheduler.suggest().config, datetime.datetime.now())
        scheduler.on_trial_add(trial)
        for step, loss in enumerate(problem.train(trial.config, rng).tolist(), start=1):
            spent += 1
            result = {"loss": loss, "step": step}
            decision = scheduler.on_trial_result(trial, result)
            if step == problem.length:
                scheduler.on_trial_complete(trial, result)
                yield spent, trial.config, loss
            elif decision != "CONTINUE":
                break


def priorband(problem: Problem, seed: int, limit: int) -> Iterator[Completed]:
    """Run NePS's PriorBand, with the centre as its prior. Without curves it samples from that prior."""
    import neps
    import torch

    logging.disable(logging.WARNING)
    torch.manual_seed(seed)
    np.random.seed(seed)
    rng = np.random.default_rng(seed)
    space = {name: neps.HPOFloat(0, 1, prior=0.5, prior_confidence="low") for name in problem.names}
    if problem.length > 1:
        space["step"] = neps.HPOInteger(1, problem.length, is_fidelity=True)
        optimizer = neps.algorithms.priorband(neps.SearchSpace(space), sample_prior_first="highest_fidelity")
    else:
        optimizer = neps.algorithms.random_search(neps.SearchSpace(space), use_priors=True)
    search = neps.AskAndTell(optimizer)

    curves = {}
    reached = {}
    spent = 0
    while spent < limit:
        trial = search.ask()
        params = {name: trial.config[name] for name in problem.names}
        key = tuple(params.values())
        step = int(trial.config.get("step", 1))
        loss = float(curves.setdefault(key, problem.train(params, rng))[step - 1])
        spent += max(1, step - reached.get(key, 0))
        reached[key] = step
        search.tell(trial, loss)
        if step == problem.length:
            yield spent, params, loss


RIVALS: dict[str, Rival] = {
    "TPE": partial(optuna_sampler, sampler=optuna.samplers.TPESampler),
    "GPSampler": partial(optuna_sampler, sampler=optuna.samplers.GPSampler),
    "ASHA": partial(syne_tune, model_based=False),
    "CQR": partial(syne_tune, model_based=True),
    "PriorBand": priorband,
}


def regrets(rival: Rival, problem: Problem, seed: int, budgets: tuple[int, ...]) -> list[float]:
    """Return the regret of the best training that a rival has completed within each budget."""
    completed = list(rival(problem, seed, max(budgets) * problem.length))
    found = []
    for budget in budgets:
        within = [(loss, params) for spent, params, loss in completed if spent <= budget * problem.length]
        _, best = min(within, key=lambda pair: pair[0], default=(0, dict.fromkeys(problem.names, 0.5)))
        found.append(problem.regret(best))
    return found
