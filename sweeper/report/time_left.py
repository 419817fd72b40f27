"""Estimate how long a running sweep has left."""

import math
from dataclasses import dataclass

from sweeper.records import Manifest, TrialRow


@dataclass
class _Timing:
    """The total time and the total cost of some trials that ran."""

    seconds: float = 0.0
    cost: float = 0.0


class TimeEstimator:
    """Estimate the time left from the trials that have ended.

    A trial is weighted by its cell's relative cost, since the most expensive ones start first. Pruned trials are short,
    so until a final trial has ended, one is expected to take as long as the search trials that completed.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._cell_costs = [cell.cost if 0 < cell.cost < math.inf else 1.0 for cell in manifest.cells]
        study_costs = [self._cell_costs[index] for index, cell in enumerate(manifest.cells) if cell.tuned_on == index]
        search_trials = manifest.planned - len(manifest.cells) * manifest.first_seeds
        self._cost_left = {
            "final": sum(self._cell_costs) * manifest.first_seeds,
            "search": sum(study_costs) * search_trials / max(1, len(study_costs)),
        }
        self._timings = {kind: _Timing() for kind in ("all", "search", "final", "completed")}
        self._trials_run = 0

    def add(self, trial: TrialRow) -> None:
        """Take account of a trial that has ended. One that was reused lessens the work, but its time is not used."""
        cost = self._cell_costs[trial.slot.cell]
        role = "search" if trial.slot.role == "search" else "final"
        self._cost_left[role] = max(0.0, self._cost_left[role] - cost)
        if trial.reused:
            return
        self._trials_run += 1
        kinds = ["all", role]
        if trial.state == "complete":
            kinds.append("completed")
        for kind in kinds:
            self._timings[kind].seconds += max(trial.seconds, 1e-3)
            self._timings[kind].cost += cost

    def seconds_left(self, elapsed: float, running: int) -> float | None:
        """Return the seconds left, given the seconds `elapsed` and the trials `running`; None until a trial has run."""
        if not self._trials_run:
            return None
        final_work = self._cost_left["final"] * self._seconds_per_cost("final", "completed", "all")
        search_work = self._cost_left["search"] * self._seconds_per_cost("search", "all")
        work_left = final_work + search_work
        if work_left < 1e-6:  # All is done, but for rounding.
            return 0.0
        work_done = self._timings["all"].seconds
        # One running trial has just started, and the others are half done on average.
        work_under_way = min(max(0, running - 1) / 2 * work_done / self._trials_run, work_left / 2)
        return elapsed * (work_left - work_under_way) / (work_done + work_under_way)

    def _seconds_per_cost(self, *kinds: str) -> float:
        """Return the seconds that a unit of cost took in the first of these kinds of trial that has run."""
        timing = next(self._timings[kind] for kind in kinds if self._timings[kind].cost)
        return timing.seconds / timing.cost
