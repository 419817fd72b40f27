"""`--dry-run --estimate`: time a few real steps of each distinct cell, and predict the sweep's time and memory."""

import heapq
import itertools
import math
import subprocess
import sys
import time
import timeit
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from sweeper.errors import Refusal
from sweeper.execution.inline import inline_runner, wait_for_result
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.isolation import TIMED_OUT, IsolatedRunner
from sweeper.execution.resources import ResourceRequest, this_machine
from sweeper.plan.cells import Plan
from sweeper.records import Slot
from sweeper.search.schedule import Schedule
from sweeper.trial import Objective, Params, Trial

MOST_TIMED = 48
PATIENCE = 20.0  # seconds that an objective without an estimate of its own may run
# A launch's fixed time is mostly imports, in a dozen processes, so it is counted in this machine's imports of Tune.
RAY_IMPORTS = 8  # a launch of empty trials, from start to report
FIGURE_IMPORTS = 2  # an objective's own figures
DRIVER_CORES = 0.15  # what the driver and Ray take while trials run
TRIAL_SECONDS = 0.05  # what a trial costs beyond its objective
SHORTENED = 0.25  # of a whole trial: the least that a pruned one, or one that shares a fit, is assumed to take
RAY_GB = 1.0  # Ray and the driver


@dataclass(frozen=True)
class Estimate:
    """The least and the most seconds that the rest of a sweep will take, and its peak memory."""

    low: float
    high: float | None
    """This is None if a trial did not end within the time that it was given."""
    memory_gb: float
    cells: dict[int, tuple[float, float]]
    """These are the least and the most seconds of one trial of each cell."""


class _WaitingTrial(NamedTuple):
    """A trial that is still to run."""

    cell: int
    may_be_shorter: bool
    """Pruning may cut it short, or another trial does its training."""


def estimate(schedule: Schedule, request: ResourceRequest, slots: int, most_timed: int = MOST_TIMED) -> Estimate:
    """Predict the time and memory of the trials that a schedule has left, if `slots` of them run at once here.

    At most `most_timed` cells are really timed, and the others are scaled by their `cost`. With 1, the cheapest is
    timed once. With 2, the cheapest and the costliest are timed.
    """
    plan = schedule.plan
    waiting = _waiting_trials(schedule)
    possible = _cells_of_possible_trials(plan) if waiting else []
    every_trial = [trial.cell for trial in waiting] + possible
    cells = sorted(set(every_trial), key=lambda cell: _cost(plan, cell))
    with inline_runner(plan, request, echoes=False) as runner:
        timer = _Timer(plan, request, runner)
        for cell in _cells_to_time(cells, most_timed):
            timer.time_cell(cell, twice=most_timed > 1 and cell in (cells[0], cells[-1]))
    seconds = _scaled_by_cost(plan, cells, timer.seconds)

    at_once = min(slots, len(waiting))
    start_up = timer.warm_up_seconds
    crowding = 1.0
    if plan.spec.runner == "ray" and waiting:
        imports = RAY_IMPORTS + FIGURE_IMPORTS if plan.objective.figures else RAY_IMPORTS
        start_up += imports * _import_seconds()
        crowding = max(1.0, (at_once * request.cpus + DRIVER_CORES) / this_machine().cpus)
    least = [seconds[cell][0] * (SHORTENED if may_be_shorter else 1) for cell, may_be_shorter in waiting]
    most = [seconds[cell][1] for cell in every_trial]
    low = start_up + crowding * _makespan(least, slots)
    high = start_up + crowding * _makespan(most, slots)
    memory_gb = at_once * timer.peak_bytes / 1e9 + RAY_GB
    return Estimate(low, high if math.isfinite(high) else None, memory_gb, seconds)


def _waiting_trials(schedule: Schedule) -> list[_WaitingTrial]:
    """Return the final trials in the queue, and the trials that unfinished studies are expected to bring."""
    plan = schedule.plan
    waiting = []
    fit_keys = set()
    for spec in schedule.queue:
        if spec.slot.role != "search":
            waiting.append(_WaitingTrial(spec.slot.cell, may_be_shorter=spec.fit_key in fit_keys))
            if spec.fit_key:
                fit_keys.add(spec.fit_key)
    for index, cell in enumerate(plan.cells):
        if not cell.study:
            continue
        study = schedule.studies[cell.study.cell, 0]
        if study.finished:
            continue
        if cell.study.cell == index:  # other cells may take their settings from this one's study
            part_left = 1 - sum(trial.result is not None for trial in study.trials) / study.expected
            waiting += [_WaitingTrial(index, may_be_shorter=False)] * round(part_left * study.plan.search.budget)
        waiting += [_WaitingTrial(index, may_be_shorter=False)] * plan.manifest.first_seeds
    return waiting


def _cells_of_possible_trials(plan: Plan) -> list[int]:
    """Return the cell of each training that results may yet call for: every further seed, and every repeat."""
    cells = []
    for index, cell in enumerate(plan.manifest.cells):
        trainings = len(plan.seeds) - plan.manifest.first_seeds
        if cell.study:
            searching = plan.spec.search.budget if cell.tuned_on == index else 0
            trainings += (plan.manifest.repeats - 1) * (searching + len(plan.seeds))
        cells += [index] * trainings
    return cells


def _cost(plan: Plan, cell: int) -> float:
    """Return the relative running time that the objective states for a cell."""
    return plan.cells[cell].base.checked.cost


def _cells_to_time(cells: list[int], most_timed: int) -> list[int]:
    """Choose cells evenly from a list that is sorted by cost: the cheapest first, then the costliest, then others."""
    count = min(most_timed, len(cells))
    if count <= 1:
        return cells[:1]
    chosen = [cells[position * (len(cells) - 1) // (count - 1)] for position in range(count)]
    return [chosen[0], chosen[-1], *chosen[1:-1]]


def _scaled_by_cost(
    plan: Plan, cells: list[int], timed: dict[int, tuple[float, float]]
) -> dict[int, tuple[float, float]]:
    """Give each cell that was not timed the seconds of the next cheaper one, times the ratio of their costs."""
    seconds = dict(timed)
    for cheaper, cell in itertools.pairwise(cells):
        if cell not in seconds:
            ratio = _cost(plan, cell) / _cost(plan, cheaper)
            low, high = seconds[cheaper]
            seconds[cell] = (low * ratio, high * ratio)
    return seconds


def _makespan(trial_seconds: Iterable[float], slots: int) -> float:
    """Return when the last trial ends, if each in turn, longest first, takes the slot that is free first."""
    ends = [0.0] * slots
    for seconds in sorted(trial_seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds + TRIAL_SECONDS)
    return max(ends)


def _import_seconds() -> float:
    """Return how long importing Ray Tune takes: the better of two tries, since the first may wait for the disk."""
    command = [sys.executable, "-P", "-c", "import ray.tune"]
    return min(timeit.repeat(lambda: subprocess.run(command, capture_output=True, check=False), number=1, repeat=2))


def _estimating(objective: Objective) -> Objective:
    """Return an objective whose trials call the given one's `estimate`, and score its `low` and `high` seconds."""

    def train(params: Params, trial: Trial) -> dict[str, float]:
        assert objective.estimate is not None
        low, high = objective.estimate(params, trial)
        return {"low": low, "high": high}

    return Objective(train)


class _Timer:
    """Times cells in a trial process, and watches that process's memory."""

    def __init__(self, plan: Plan, request: ResourceRequest, runner: IsolatedRunner) -> None:
        self.seconds: dict[int, tuple[float, float]] = {}
        """These are the least and the most seconds of one trial of each timed cell."""
        self.warm_up_seconds = 0.0
        """Each worker spends this long, once, on imports and on reading data."""
        self.peak_bytes = 0
        self._plan = plan
        self._request = request
        self._runner = runner
        self._process_id: int | None = None

    def time_cell(self, cell: int, twice: bool) -> None:
        """Time a cell. With `twice`, what an objective's first estimate takes beyond a second counts as warming up."""
        began = time.perf_counter()
        low, high = self._time_once(cell)
        if twice and self._plan.objective.estimate:
            between = time.perf_counter()
            low, high = self._time_once(cell)
            self.warm_up_seconds += max(0.0, (between - began) - (time.perf_counter() - between))
        work_left = self._plan.cells[cell].base.checked.work_left
        self.seconds[cell] = (low * work_left, high * work_left)

    def _time_once(self, cell: int) -> tuple[float, float]:
        """Return a trial's least and most seconds, from the objective's `estimate` or else by running one."""
        spec = self._plan.cells[cell].base.trial(Slot(0, "search", 0), self._plan.seeds[0], {})
        spec.threads = self._request.threads
        spec.gpus = self._request.gpus
        if self._plan.objective.estimate:
            self._runner.start(spec, timeout=None, wrap=_estimating)
        else:
            self._runner.start(spec, timeout=PATIENCE)
        result = wait_for_result(self._runner, self._on_message, Interrupts(), self._sample_memory)
        if result.error.startswith(TIMED_OUT):
            return PATIENCE, math.inf
        if result.error:
            raise Refusal(f"The objective failed while it was timed: {result.error}")
        if self._plan.objective.estimate:
            return result.metrics["low"], result.metrics["high"]
        return result.seconds, result.seconds

    def _on_message(self, kind: str, payload: Any) -> None:
        """Learn which process runs the trial, and drop all other messages."""
        if kind == "started":
            self._process_id = payload

    def _sample_memory(self) -> None:
        """Raise the peak to the memory that the trial process holds now."""
        if self._process_id:
            with suppress(psutil.Error):
                self.peak_bytes = max(self.peak_bytes, psutil.Process(self._process_id).memory_info().rss)
