"""Measure how busy the real schedule keeps many workers, when the driver does one thing at a time."""

import functools
import heapq
import itertools
import random
import time

from simulating.sweeps import Case

from sweeper.planning import plan_sweep
from sweeper.records import TrialResult
from sweeper.search.memory import InMemoryLedger
from sweeper.search.schedule import Schedule

DRIVER_SECONDS = 0.04
"""The driver spends this long on each trial in Tune, the ledger and MLflow; see the `workers` case of bench.py."""


def utilisation(sweeps: int, workers: int, cells: int, seconds: float) -> dict[str, float]:
    """Simulate one sweep, whatever `sweeps` says, and return the share of the time that the workers were busy.

    Trials take `seconds` ± 10% on a simulated clock, to which the schedule's own measured time is added. The time
    after the last trial has started is left out.
    """
    search = {"budget": 10, "check": False, "space": {"x": {"low": 0.0, "high": 1.0}}}
    plan = plan_sweep([], {"grid": {"cell": list(range(cells))}, "metric": "score", "search": search}, lambda *_: None)
    schedule = Schedule(plan, InMemoryLedger())
    rng = random.Random(0)
    tie_breaker = itertools.count()
    now = 0.0
    schedule_seconds = 0.0
    running = []  # This is a heap, ordered by when each trial ends.
    spans = []
    while not schedule.done:
        while len(running) < workers and (spec := schedule.next()):
            now += DRIVER_SECONDS / 2
            end = now + seconds * rng.uniform(0.9, 1.1)
            spans.append((now, end))
            heapq.heappush(running, (end, next(tie_breaker), spec))
        end, _, spec = heapq.heappop(running)
        result = TrialResult("complete", {"score": rng.gauss(-abs(spec.params["x"] - 0.3), 0.01)})
        began = time.process_time()
        schedule.finish(spec.slot, result)
        spent = time.process_time() - began
        schedule_seconds += spent
        now = max(now, end) + spent + DRIVER_SECONDS / 2

    last_start, _ = spans[-1]
    busy_seconds = sum(min(end, last_start) - start for start, end in spans)
    return {"busy": busy_seconds / last_start / workers, "schedule's seconds a trial": schedule_seconds / len(spans)}


def cases() -> dict[str, Case]:
    """Return this module's cases by name."""
    cases = {}
    for workers, cells, seconds in ((64, 64, 5), (1000, 1000, 5), (1000, 1000, 60), (1000, 1000, 600)):
        name = f"workers/{workers}/{cells} cells/{seconds} s"
        cases[name] = functools.partial(utilisation, workers=workers, cells=cells, seconds=seconds)
    return cases
