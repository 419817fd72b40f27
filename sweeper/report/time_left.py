"""How long a running sweep has left."""

import math
from collections import defaultdict

from sweeper.records import Manifest, TrialRow


class Pace:
    """Trials count by their cell's cost, since the dearest start first.

    Pruned trials are short, so a final trial is expected to take as long as those that ran to their end.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._costs = [cell.cost if 0 < cell.cost < math.inf else 1.0 for cell in manifest.cells]
        searched = [self._costs[index] for index, cell in enumerate(manifest.cells) if cell.tuned_on == index]
        searches = manifest.planned - len(manifest.cells) * manifest.first_seeds
        self._left = {
            "final": sum(self._costs) * manifest.first_seeds,
            "search": sum(searched) * searches / max(1, len(searched)),
        }
        self._seconds: dict[str, float] = defaultdict(float)
        self._done: dict[str, float] = defaultdict(float)
        self._trials = 0

    def add(self, trial: TrialRow) -> None:
        cost = self._costs[trial.slot.cell]
        role = "search" if trial.slot.role == "search" else "final"
        self._left[role] = max(0.0, self._left[role] - cost)
        if not trial.reused:
            self._trials += 1
            for kind in ("any", role, *["whole"] * (trial.state == "complete")):
                self._seconds[kind] += max(trial.seconds, 1e-3)
                self._done[kind] += cost

    def _rate(self, *kinds: str) -> float:
        """Seconds for a unit of cost, in the first kind that has run."""
        return next(self._seconds[kind] / self._done[kind] for kind in (*kinds, "any") if self._done[kind])

    def seconds_left(self, elapsed: float, running: int) -> float | None:
        if not self._trials:
            return None
        work = self._left["final"] * self._rate("final", "whole") + self._left["search"] * self._rate("search")
        if work < 1e-6:  # all is done, but for rounding
            return 0.0
        # One running trial has just started; the others are half done on average.
        begun = min(max(0, running - 1) / 2 * self._seconds["any"] / self._trials, work / 2)
        return elapsed * (work - begun) / (self._seconds["any"] + begun)
