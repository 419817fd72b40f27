"""Says when reading the scores at each trial's best epoch, and not at its last, would change a verdict."""

import math
from dataclasses import replace

from sweeper.records import TrialRow
from sweeper.report.summary import Summary
from sweeper.report.wording import listed
from sweeper.search import results
from sweeper.search.verdicts import Verdicts

MAX_REPORTS = 1_000_000
"""The curves of a sweep with more reports than this take too long to read for one sentence."""


def sentences(summary: Summary) -> list[str]:
    """Return the finding, or nothing if every verdict would stay as it is."""
    manifest = summary.manifest
    finals = [trial for cell in summary.cells for trial in cell.finals]
    if manifest.epoch != "last" or not manifest.metric or not summary.comparisons:
        return []
    # With two stages, `fit` has chosen its epoch itself.
    if any(trial.fit for trial in finals) or not len(finals) < sum(trial.steps for trial in finals) <= MAX_REPORTS:
        return []

    once_searched = replace(manifest, repeats=1)
    now = _leads(Verdicts(once_searched, finals))
    at_best = _leads(Verdicts(once_searched, [_at_best_epoch(summary, trial) for trial in finals]))
    changed = sorted({tuple(sorted(pair)) for pair in now ^ at_best})
    if not changed:
        return []
    pairs = [" against ".join(summary.names.cell(summary.cells[cell].info.axes) for cell in pair) for pair in changed]
    return [
        f"Scores are read at the last epoch. At the epoch with the best {manifest.metric}, the verdict would change "
        f"for {listed(pairs)}. metric.epoch=best reads them there, and reruns nothing that has run."
    ]


def _at_best_epoch(summary: Summary, trial: TrialRow) -> TrialRow:
    """Return a trial with the scores of its best epoch. A score that was not reported there keeps its last value."""
    result = summary.result(trial)
    if result is None:
        return trial
    best = results.at_best_epoch(summary.manifest, results.under_names(summary.manifest, result))
    return replace(
        trial, metrics=trial.metrics | {name: value for name, value in best.metrics.items() if math.isfinite(value)}
    )


def _leads(verdicts: Verdicts) -> set[tuple[int, int]]:
    """Return each pair of cells, the better first, whose difference on the leading score is resolved."""
    leads = set()
    for condition in verdicts.conditions:
        for verdict in condition.verdicts:
            if condition.metric == verdicts.metric and verdict.claim.difference.resolved:
                leads.add((verdict.a, verdict.b) if verdict.claim.outcome == "better" else (verdict.b, verdict.a))
    return leads
