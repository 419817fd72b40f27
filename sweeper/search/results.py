"""Turn what an objective returned into what a sweep lists: check its scores, and make its row."""

import math
from dataclasses import replace

from sweeper import scores
from sweeper.errors import nearest
from sweeper.records import DIVERGED, Manifest, TrialResult, TrialRow, TrialSpec

MAX_ERROR_CHARACTERS = 2000


def check_scores(manifest: Manifest, spec: TrialSpec, result: TrialResult) -> TrialResult:
    """Return the result as this sweep reads it, marked as failed if a score that it needs is missing or not finite.

    The ledger keeps what the objective returned, since another sweep may need other scores of the same trial.
    """
    if result.state != "complete":
        return result
    last = under_names(manifest, result)
    result = at_best_epoch(manifest, last) if manifest.epoch == "best" else last
    for name in _needed_scores(manifest, spec, result):
        if name in last.metrics and name not in result.metrics:
            error = f"metric.epoch=best: {name} was not reported at the epoch at which {manifest.metric} was best."
            return replace(result, state="failed", error=error)
        if name in result.metrics:
            if not math.isfinite(result.metrics[name]):
                return replace(result, state="failed", error=f"{DIVERGED}{name} is {result.metrics[name]}.")
        elif name == manifest.metric or name not in manifest.scores:
            # Any other score that the objective declares may be one that only some of its cells have.
            ambiguity = scores.why_ambiguous(name, result.metrics) if manifest.command else None
            return replace(result, state="failed", error=ambiguity or _missing_score_error(name, result))
    return result


def under_names(manifest: Manifest, result: TrialResult) -> TrialResult:
    """Return a command's result with its scores under the sweep's names, as `test_loss` for `test_average_loss`."""
    wanted = filter(None, [manifest.metric, *manifest.compared])
    new_names = scores.renaming(wanted, result.metrics) if manifest.command else {}
    if not new_names:
        return result
    curve = [point._replace(metrics=scores.renamed(point.metrics, new_names)) for point in result.curve]
    return replace(result, metrics=scores.renamed(result.metrics, new_names), curve=curve)


def at_best_epoch(manifest: Manifest, result: TrialResult) -> TrialResult:
    """Return a result with its scores as they were when the sweep's metric was best."""
    return replace(
        result, metrics=scores.at_best_epoch(result.metrics, result.curve, str(manifest.metric), manifest.mode)
    )


def _needed_scores(manifest: Manifest, spec: TrialSpec, result: TrialResult) -> list[str]:
    """Return the scores that the sweep selects or compares this trial on. If it names none, that is the first one."""
    names = []
    if manifest.metric:
        names.append(manifest.metric)
    if spec.slot.role != "search":
        names += manifest.compared
    return names or list(result.metrics)[:1]


def _missing_score_error(name: str, result: TrialResult) -> str:
    """Say that the score `name` was not returned, and which were."""
    error = f"The objective returned no {name}, which metric names. It gave {', '.join(result.metrics)}."
    hint = nearest(name, result.metrics)
    if hint.startswith("Did you mean"):  # Any other hint would only list the scores again.
        error += f" {hint}"
    return error[:MAX_ERROR_CHARACTERS]


def trial_row(spec: TrialSpec, result: TrialResult, reused: bool, spent: float | None) -> TrialRow:
    """Return a trial as its sweep lists it, with its finite scores. A pruned trial has those of its last report too."""
    scores = result.metrics
    if result.state == "pruned":
        scores = result.curve[-1].metrics | result.metrics
    return TrialRow(
        slot=spec.slot,
        key=spec.key,
        seed=spec.seed,
        values=spec.values,
        state=result.state,
        reused=reused,
        metrics={name: value for name, value in scores.items() if math.isfinite(value)},
        error=result.error,
        started=result.started,
        seconds=result.seconds,
        steps=len(result.curve),
        attachments=result.attachments,
        fit=spec.fit_key,
        spent=spent,
    )
