"""`--dry-run --estimate`: time a few real steps of each distinct cell, and predict the sweep's time and memory."""

import heapq
import math
import subprocess
import sys
import threading
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from sweeper.errors import Refusal
from sweeper.execution import restoring
from sweeper.execution.inline import time_limit
from sweeper.execution.process import limited_threads
from sweeper.execution.resources import Share, this_machine
from sweeper.execution.running import Running, TimedOut
from sweeper.objectives import output
from sweeper.plan.cells import Plan
from sweeper.plan.keys import Configuration
from sweeper.records import Slot
from sweeper.search.schedule import Schedule

MOST_TIMED = 48
PATIENCE = 20.0  # seconds that an objective without an estimate of its own may run
# A launch's fixed time is mostly imports, in a dozen processes, so it is counted in this machine's imports of Tune.
RAY_IMPORTS = 8  # a launch of empty trials, from start to report
FIGURE_IMPORTS = 2  # an objective's own figures
DRIVER_CORES = 0.15  # what the driver and Ray take while trials run
TRIAL_SECONDS = 0.05
RAY_GB = 1.0  # Ray and the driver


@dataclass(frozen=True)
class Estimate:
    low: float
    high: float | None
    """None where a trial did not end within the time it was given."""
    memory_gb: float
    cells: dict[int, tuple[float, float]]


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    process, peak, stop = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not stop.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield peak
    finally:
        stop.set()
        thread.join()
        peak[0] = max(peak[0], process.memory_info().rss)


def _time(plan: Plan, configuration: Configuration, share: Share) -> tuple[float, float]:
    spec = configuration.trial(Slot(0, "search", 0), plan.seeds[0], {})
    spec.threads, spec.gpus = share.threads, share.gpus
    trial, started = Running(spec), time.perf_counter()
    try:
        with output.captured(), plan.source.as_script(), restoring.restored():
            if plan.objective.estimate:
                return plan.objective.estimate(trial.params(spec.params), trial)
            with time_limit(PATIENCE):
                trial.run(plan.objective)
    except TimedOut:
        return PATIENCE, math.inf
    except Exception as error:
        raise Refusal(f"The objective failed while it was timed: {type(error).__name__}: {error}") from None
    return (time.perf_counter() - started,) * 2


def _import_seconds() -> float:
    """The better of two, since the first may wait for the disk."""
    command = [sys.executable, "-P", "-c", "import ray.tune"]
    return min(timeit.repeat(lambda: subprocess.run(command, capture_output=True, check=False), number=1, repeat=2))


def _makespan(seconds: list[float], slots: int) -> float:
    ends = [0.0] * slots
    for length in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + length + TRIAL_SECONDS)
    return max(ends)


def _cells_to_time(cells: list[int], most_timed: int) -> list[int]:
    """Choose cells evenly from a list that is sorted by cost: the cheapest first, then the costliest, then others."""
    count = min(most_timed, len(cells))
    if count <= 1:
        return cells[:1]
    chosen = [cells[position * (len(cells) - 1) // (count - 1)] for position in range(count)]
    return [chosen[0], chosen[-1], *chosen[1:-1]]


def estimate(schedule: Schedule, share: Share, slots: int, most_timed: int = MOST_TIMED) -> Estimate:
    plan = schedule.plan
    # Each waiting trial: its cell, whether pruning may cut it short, and whether another trial trains for it.
    waiting, fits = [], set()
    for spec in schedule.queue:
        if spec.slot.role != "search":
            waiting.append((spec.slot.cell, spec.fit_key in fits))
            fits |= {spec.fit_key} - {None}
    for index, cell in enumerate(plan.cells):
        if cell.study and not (study := schedule.studies[cell.study.cell]).finished:
            share_left = 1 - len(study.observed) / study.expected if cell.study.cell == index else 0
            searches = round(share_left * (study.search.budget or study.search.trials))
            waiting += [(index, study.plan.prunes and not study.search.budget)] * searches
            waiting += [(index, False)] * plan.manifest.first_seeds
    # What the results may yet call for: every seed in every cell, and a check of each.
    seeds, growing = len(plan.seeds), range(len(plan.cells) if waiting else 0)
    perhaps = [
        cell for cell in growing for _ in range(seeds * (1 + plan.manifest.checks_luck) - plan.manifest.first_seeds)
    ]
    cells = sorted({*(cell for cell, _ in waiting), *perhaps}, key=lambda index: plan.cells[index].base.checked.cost)
    timed: dict[int, tuple[float, float]] = {}
    warming = 0.0
    with limited_threads(share.threads), _peak_memory() as peak:
        for index in _cells_to_time(cells, most_timed):
            # What the first call takes beyond a second one, each worker spends on imports and on reading data.
            walls, left = [], plan.cells[index].base.checked.work_left
            for _ in range(2 if plan.objective.estimate and most_timed > 1 and index in (cells[0], cells[-1]) else 1):
                started = time.perf_counter()
                timed[index] = _time(plan, plan.cells[index].base, share)
                timed[index] = (timed[index][0] * left, timed[index][1] * left)
                walls.append(time.perf_counter() - started)
            warming += max(0.0, walls[0] - walls[-1])
    for before, index in zip(cells, cells[1:]):  # noqa: RUF007
        ratio = plan.cells[index].base.checked.cost / plan.cells[before].base.checked.cost
        timed.setdefault(index, (timed[before][0] * ratio, timed[before][1] * ratio))
    fixed, crowding = warming, 1.0
    if plan.spec.runner == "ray" and waiting:
        fixed += _import_seconds() * (RAY_IMPORTS + FIGURE_IMPORTS * bool(plan.objective.figures))
        crowding = max(1.0, (min(slots, len(waiting)) * share.cpus + DRIVER_CORES) / this_machine().cpus)
    low = fixed + crowding * _makespan([timed[cell][0] / (4 if shorter else 1) for cell, shorter in waiting], slots)
    high = fixed + crowding * _makespan([timed[cell][1] for cell in (*(c for c, _ in waiting), *perhaps)], slots)
    memory = min(slots, len(waiting)) * peak[0] / 1e9 + RAY_GB
    return Estimate(low, high if math.isfinite(high) else None, memory, timed)
