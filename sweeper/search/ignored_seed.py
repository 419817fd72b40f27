"""Finds out that a script ignores its seed, so that its remaining seeds need not be paid for."""

import re
from collections.abc import Iterable

from sweeper.records import Manifest, Slot, TrialRow

TELLING_SEEDS = 3
"""Fewer seeds than this tie too often by chance."""
_TIMING = re.compile(r"time|sec|speed|throughput|duration|elapsed|eta\b|mem", re.IGNORECASE)


def telling_slots(manifest: Manifest) -> list[Slot]:
    """Return the final trials that show whether the seed is ignored. There are none where no seed could be saved.

    `seeds=auto` stops by itself, and a function is handed its seed, so this is for scripts with fixed seeds alone.
    """
    if not manifest.command or manifest.interim_seeds or len(manifest.seeds) <= TELLING_SEEDS:
        return []
    return [Slot(cell, "final", seed) for cell in range(len(manifest.cells)) for seed in manifest.seeds[:TELLING_SEEDS]]


def ignores_seed(manifest: Manifest, rows: Iterable[TrialRow]) -> bool:
    """Return whether each cell gave the very same scores, timings apart, on each of its first seeds."""
    slots = set(telling_slots(manifest))
    outcomes = {
        row.slot: (row.slot.cell, repr([item for item in sorted(row.metrics.items()) if _tells(manifest, item[0])]))
        for row in rows
        if row.slot in slots and row.state == "complete"
    }
    return len(slots) > 0 and len(outcomes) == len(slots) and len(set(outcomes.values())) == len(manifest.cells)


def is_needless(manifest: Manifest, slot: Slot) -> bool:
    """Return whether a trial would add nothing, given that the seed is ignored."""
    return slot.role != "search" and slot.number not in manifest.seeds[:TELLING_SEEDS]


def _tells(manifest: Manifest, score: str) -> bool:
    """Return whether a change in this score shows that the seed matters. An echo of the seed itself does not."""
    return score in manifest.compared or not (_TIMING.search(score) or "seed" in score.lower())
