"""How much each hyperparameter mattered to one cell's search, by Optuna's PED-ANOVA."""

import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

from sweeper.records import TrialRow, show
from sweeper.report.summary import CellSummary, Summary
from sweeper.search.suggestions import new_study

if TYPE_CHECKING:
    import optuna

MIN_TRIALS = 5


def importances(summary: Summary, cell: CellSummary) -> dict[str, float]:
    """Return each searched parameter's share of the importance, or nothing if too few trials can be compared."""
    import optuna

    metric = str(summary.manifest.metric)
    space = cell.info.space
    trials = _comparable_trials(summary, cell)
    if len(space) < 2 or len(trials) < MIN_TRIALS or len({trial.metrics[metric] for trial in trials}) < 2:
        return {}

    distributions = {}
    for name, dimension in space.items():
        if all(name in trial.values for trial in trials):
            distributions[name] = _distribution(dimension, [trial.values[name] for trial in trials])

    study = new_study("importances", summary.manifest.mode)
    for trial in trials:
        params = {}
        for name, value in trial.values.items():
            if name in distributions:
                params[name] = show(value) if "choices" in space[name] else value
        score = trial.metrics[metric]
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=score))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return dict(optuna.importance.get_param_importances(study, evaluator=evaluator))


def _comparable_trials(summary: Summary, cell: CellSummary) -> list[TrialRow]:
    """Return search trials that trained for equally long.

    Those are the completed ones. A search that pauses trials completes few, so its largest set of trials that were
    paused at the same point is taken if there are more of those.
    """
    completed = [trial for trial in cell.search_trials if trial.state == "complete" and trial.source != "confirmation"]
    metric = str(summary.manifest.metric)
    paused = [trial for trial in cell.search_trials if trial.state == "pruned" and metric in trial.metrics]
    if not paused:
        return completed
    commonest_length, count = Counter(trial.steps for trial in paused).most_common(1)[0]
    if count <= len(completed):
        return completed
    return [trial for trial in paused if trial.steps == commonest_length]


def _distribution(dimension: dict[str, Any], tried: list[Any]) -> "optuna.distributions.BaseDistribution":
    """Return an Optuna distribution for one dimension that holds all the `tried` values. Choices become text."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    if "choices" in dimension:
        return CategoricalDistribution(sorted({show(value) for value in tried}))
    low = min(dimension["low"], *tried)
    high = max(dimension["high"], *tried)
    return FloatDistribution(low, high, log=dimension.get("log", False) and low > 0)
