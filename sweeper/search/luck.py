"""The check for tuning luck. Cells that are tuned apart end with different settings, some luckier than others, and
fresh seeds measure that luck precisely. So a lead counts only if it holds when the other cell takes the same settings.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sweeper.config.spec import Dimension
from sweeper.records import DIVERGED, REFUSED, CellInfo, Slot, TrialRow
from sweeper.stats import ties
from sweeper.stats.comparisons import Difference
from sweeper.stats.sequential import Looks


@dataclass
class Check:
    """Of one claim: that the cell `ahead` is better than the cell `behind`."""

    ahead: int
    behind: int
    values: dict[str, Any]
    """What `behind` runs with."""
    left_out: list[str]
    """The settings that it cannot take."""
    outcome: Literal["holds", "goes", "unknown"] = "unknown"
    lead: Difference | None = None
    """What is left of it."""
    wanted: list[tuple[Slot, dict[str, Any]]] = field(default_factory=list)


def tuned_apart(one: CellInfo, other: CellInfo) -> bool:
    return None not in (one.study, other.study) and one.study != other.study


def carried(chosen: dict[str, Any], to: CellInfo) -> dict[str, Any]:
    return {name: v for name, v in chosen.items() if name in to.space and Dimension(**to.space[name]).holds(v)}


def run(
    check: Check,
    own: dict[str, Any],
    seeds: list[int],
    looks: Looks,
    rivals: int,
    margin: float | None,
    row: Callable[[Slot], TrialRow | None],
    score: Callable[[TrialRow], float],
) -> None:
    """Replay it on the trials so far. `own` are the leader's settings, and `score` is the higher the better.

    The claim has passed a test already, so this one is one-sided, and shared among the leader's `rivals` alone. Over
    several looks it is half as lenient again, since the leader's lucky seeds have then had more chances.
    Where it needs more seeds than the leader has, the leader runs those too, outside its mean.
    """
    tests = rivals * min(2, len(looks.seeds))
    for n in looks.seeds:
        theirs = [Slot(check.behind, "check", seed, check.ahead) for seed in seeds[:n]]
        finals = [Slot(check.ahead, "final", seed) for seed in seeds[:n]]
        ours = [slot if row(slot) else Slot(check.ahead, "check", slot.number, check.ahead) for slot in finals]
        check.wanted = [
            (s, values) for slots, values in ((theirs, check.values), (ours, own)) for s in slots if not row(s)
        ]
        if check.wanted:
            return
        rows = [[found for slot in slots if (found := row(slot))] for slots in (ours, theirs)]
        scores = np.array([[score(found) for found in side] for side in rows])
        check.lead = lead = looks.difference(check.behind, scores[0] - scores[1], ties.least_sd(scores), tests)
        if lead.seeds < 2:  # a cell that cannot run with those settings does not catch up with them
            unable = all(found.error.startswith((DIVERGED, REFUSED)) for found in rows[1] if found.error)
            check.outcome = "holds" if unable and np.isnan(scores[1]).sum() >= n - 1 else "unknown"
            return
        if lead.resolved and lead.diff > 0:
            check.outcome = "holds"
            return
        if lead.high is None or lead.high < (margin or 0.0):
            break
    check.outcome = "goes"
