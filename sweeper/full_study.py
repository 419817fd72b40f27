"""After a preview, the user is told which command runs the whole study, and how long that would take here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sweeper import planning, storage
from sweeper.errors import Refusal
from sweeper.execution import resources
from sweeper.execution.estimate import estimate
from sweeper.plan.cells import Plan

FULL_PRESET = "preset=full"


@dataclass(frozen=True)
class FullStudy:
    """These overrides launch the study of which a preview is the small version."""

    overrides: list[str]
    seconds_low: float | None = None
    """It takes at least this long on this machine. This is None where it cannot be timed here."""
    seconds_high: float | None = None


def full_study(preview_overrides: Sequence[str]) -> FullStudy | None:
    """Return the full study of the preview that these overrides launched, or None if it has none that can run."""
    overrides = [word for word in preview_overrides if not word.lstrip("+").startswith("preset=")]
    overrides.append(FULL_PRESET)
    try:
        plan = planning.plan_sweep(overrides)
    except Refusal:  # a typed key may apply to the preview alone
        return None
    with suppress(Refusal):
        if seconds := _seconds_here(plan):
            return FullStudy(overrides, *seconds)
    return FullStudy(overrides)


def _seconds_here(plan: Plan) -> tuple[float, float | None] | None:
    """Return the least and the most seconds of a whole sweep, from a few steps of one cell, timed once a machine."""
    local = planning.local_resources(plan)
    if local is None or plan.objective.estimate is None:
        return None
    request, slots = local
    path = storage.cache_dir() / "estimates" / storage.digest([plan.manifest.id, resources.describe(request), slots])
    with suppress(OSError, ValueError):
        low, high = json.loads(path.read_bytes())
        return low, high
    with plan.source.code.active():
        found = estimate(planning.dry_schedule(plan, fresh=True), request, slots, most_timed=1)
    with suppress(OSError):
        storage.write(path, json.dumps([found.low, found.high]))
    return found.low, found.high
