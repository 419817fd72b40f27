"""Asks Optuna for a study's new candidates."""

import math
from typing import TYPE_CHECKING, Any

from sweeper import storage
from sweeper.config.spec import Dimension
from sweeper.direction import Direction
from sweeper.plan.rounds import STARTUP_TRIALS
from sweeper.plan.space import CellSpace, StudyPlan
from sweeper.search import distributions
from sweeper.search.candidates import Candidates, Values
from sweeper.search.unit_cube import UnitCube

if TYPE_CHECKING:
    import optuna

SPARE_DRAWS = 30
"""A small space gives the same values again, so this many further draws are made before a step goes short."""


def new_study(name: str, direction: Direction, **options: Any) -> "optuna.Study":
    """Create an Optuna study that logs nothing but errors. `options` go to `optuna.create_study`."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(study_name=name, direction="maximize" if direction.sign > 0 else "minimize", **options)


def suggest(plan: StudyPlan, candidates: Candidates, count: int, step_name: str, taken: list[Values]) -> list[Values]:
    """Return up to `count` values that are neither among the `candidates` nor `taken`.

    The sampler is seeded by the study and `step_name`, so that no step depends on the draws of another.
    """
    import optuna

    seed = int(storage.digest([plan.seed, step_name])[:8], 16)
    study = new_study(plan.key, Direction.MAX, sampler=_sampler(plan, candidates, count, seed))
    if plan.search.sampler == "tpe" or plan.space.branches:
        study.add_trials(_trials_for_tpe(plan.space, candidates))
    found: list[Values] = []
    for draw in range(count + SPARE_DRAWS):
        if draw == count and plan.search.sampler == "tpe":  # It would only repeat itself.
            study.sampler = optuna.samplers.RandomSampler(seed)
        values = _ask(study, plan.space)
        if values not in candidates and storage.digest(values) not in map(storage.digest, taken + found):
            found.append(values)
        if len(found) == count:
            break
    return found


def uses_model(plan: StudyPlan, candidates: Candidates) -> bool:
    """Return whether the study's sampler has seen enough trials to do better than draw at random."""
    return plan.search.sampler != "random" and len(candidates.all()) > STARTUP_TRIALS


def frozen_trial(space: CellSpace, values: Values, **outcome: Any) -> "optuna.trial.FrozenTrial":
    """Return an ended trial in Optuna's form. `outcome` goes to `optuna.create_trial`."""
    import optuna

    params = {}
    param_distributions = {}
    for name, value in values.items():
        dimension = space.active(name, values)
        if dimension:
            optuna_name = _optuna_name(space, name, dimension)
            params[optuna_name] = distributions.to_optuna(dimension, value)
            param_distributions[optuna_name] = distributions.distribution(dimension)
    return optuna.create_trial(params=params, distributions=param_distributions, **outcome)


def _sampler(plan: StudyPlan, candidates: Candidates, count: int, seed: int) -> "optuna.samplers.BaseSampler":
    """Return the sampler that `search.sampler` names."""
    import optuna

    from sweeper.search.sampler import GaussianProcessSampler

    if plan.search.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    if plan.search.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS + 1)
    return GaussianProcessSampler(UnitCube(plan.space.unconditional), candidates.scored(), count, seed)


def _trials_for_tpe(space: CellSpace, candidates: Candidates) -> list["optuna.trial.FrozenTrial"]:
    """Return each candidate's furthest trial.

    TPE ranks completed trials first, and then pruned ones by how far they got. It would skip a failed trial, so that
    is given as one that was pruned at once.
    """
    from optuna.trial import TrialState

    trials = []
    for rung in (0, 1, 2):
        for candidate, score in candidates.at_rung(rung):
            if min(candidate.rungs) != rung:
                continue
            if math.isnan(score):
                outcome: dict[str, Any] = {"state": TrialState.PRUNED}
            elif rung == 0:
                outcome = {"value": score}
            else:
                outcome = {"state": TrialState.PRUNED, "intermediate_values": {3 - rung: score}}
            trials.append(frozen_trial(space, candidate.values, **outcome))
    return trials


def _ask(study: "optuna.Study", space: CellSpace) -> Values:
    """Draw values from the study's sampler. Conditional dimensions come last, since they depend on the others."""
    trial = study.ask()
    values = {name: distributions.suggest(trial, name, dimension) for name, dimension in space.unconditional.items()}
    for name in space.branches:
        dimension = space.active(name, values)
        if dimension:
            values[name] = distributions.suggest(trial, _optuna_name(space, name, dimension), dimension)
    return values


def _optuna_name(space: CellSpace, name: str, dimension: Dimension) -> str:
    """Return a parameter's name in Optuna. One with several conditional ranges is a parameter for each."""
    alternatives = space.branches.get(name, ())
    if len(alternatives) > 1:
        return f"{name} ({alternatives.index(dimension) + 1})"
    return name
