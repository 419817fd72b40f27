"""The check for tuning luck.

Cells that are tuned separately end with different settings, some luckier than others, and fresh seeds measure that luck
precisely. So a lead counts only if it holds when the cell behind takes the settings of the cell ahead.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sweeper import storage
from sweeper.config.spec import Dimension
from sweeper.direction import Direction
from sweeper.records import DIVERGED, REFUSED, CellInfo, Manifest, Slot, TrialRow
from sweeper.stats import ties
from sweeper.stats.difference import Difference
from sweeper.stats.sequential import InterimAnalyses


@dataclass(frozen=True)
class Claim:
    """The claim that the cell `ahead` is better than the cell `behind` on one score."""

    metric: str
    direction: Direction
    ahead: int
    behind: int
    rivals: int
    """The condition has this many cells besides `ahead`."""
    margin: float | None


@dataclass
class LuckCheck:
    """The state of the check of one claim."""

    left_out: list[str]
    """The cell behind cannot take these settings of the cell ahead, since they lie outside its search space."""
    outcome: Literal["confirmed", "refuted", "unknown"] = "unknown"
    lead: Difference | None = None
    """This is the lead that is left when both cells have the same settings."""
    needed_trials: dict[Slot, dict[str, Any]] = field(default_factory=dict)
    """The check waits for these trials, which are given with the values to run them with."""


def tuned_separately(one: CellInfo, other: CellInfo) -> bool:
    """Return whether both cells were tuned, and by different studies."""
    return one.study is not None and other.study is not None and one.study != other.study


def check(
    claim: Claim,
    ahead_values: dict[str, Any],
    behind_values: dict[str, Any],
    manifest: Manifest,
    analyses: InterimAnalyses,
    rows: Mapping[Slot, TrialRow],
) -> LuckCheck:
    """Replay the check of a claim on the trials in `rows`, given the values that each cell's search chose.

    The claim has passed a test already, so this one is one-sided, and shares its error rate only among the leader's
    rivals. With several interim analyses that rate is halved, since the leader's lucky seeds have had more chances.
    """
    behind = manifest.cells[claim.behind]
    if manifest.cells[claim.ahead].space == behind.space:
        swapped_values = ahead_values
        result = LuckCheck(left_out=[])
    else:
        transferred = _inside_space(ahead_values, behind)
        swapped_values = behind_values | transferred
        result = LuckCheck(left_out=[name for name in ahead_values if name not in transferred])
    if storage.digest(swapped_values) == storage.digest(behind_values):  # It had those settings all along.
        result.outcome = "confirmed"
        return result

    tests = claim.rivals * min(2, len(analyses.seed_counts))
    for n in analyses.seed_counts:
        behind_slots = [Slot(claim.behind, "check", seed, claim.ahead) for seed in manifest.seeds[:n]]
        ahead_slots = [_leader_slot(claim.ahead, seed, rows) for seed in manifest.seeds[:n]]
        trials = dict.fromkeys(behind_slots, swapped_values) | dict.fromkeys(ahead_slots, ahead_values)
        result.needed_trials = {slot: values for slot, values in trials.items() if slot not in rows}
        if result.needed_trials:
            return result

        ahead_scores = np.array([_signed_score(rows[slot], claim) for slot in ahead_slots])
        behind_scores = np.array([_signed_score(rows[slot], claim) for slot in behind_slots])
        sd_floor = ties.sd_floor(np.array([ahead_scores, behind_scores]))
        lead = analyses.one_sided_test(claim.behind, ahead_scores - behind_scores, sd_floor, tests)
        result.lead = lead
        if lead.seeds < 2:
            # A cell that cannot run with those settings does not catch up with them.
            if ties.seeds_present(behind_scores) <= 1 and _failed_by_settings([rows[slot] for slot in behind_slots]):
                result.outcome = "confirmed"
            return result
        if lead.resolved and lead.diff > 0:
            result.outcome = "confirmed"
            return result
        if lead.high is None or lead.high < (claim.margin or 0.0):  # More seeds would show no lead that matters.
            break
    result.outcome = "refuted"
    return result


def _inside_space(values: dict[str, Any], cell: CellInfo) -> dict[str, Any]:
    """Return those of `values` that lie inside a cell's search space."""
    return {
        name: value
        for name, value in values.items()
        if name in cell.space and Dimension(**cell.space[name]).holds(value)
    }


def _leader_slot(leader: int, seed: int, rows: Mapping[Slot, TrialRow]) -> Slot:
    """Return the leader's final trial on `seed`. If it has none, return a check trial, which stays out of its mean."""
    final = Slot(leader, "final", seed)
    return final if final in rows else Slot(leader, "check", seed, leader)


def _signed_score(row: TrialRow, claim: Claim) -> float:
    """Return a trial's score, signed so that higher is better, or NaN if it has none."""
    if row.state != "complete":
        return math.nan
    return claim.direction.sign * row.metrics.get(claim.metric, math.nan)


def _failed_by_settings(rows: list[TrialRow]) -> bool:
    """Return whether every failure among `rows` is a divergence or a refusal of the settings."""
    return all(row.error.startswith((DIVERGED, REFUSED)) for row in rows if row.error)
