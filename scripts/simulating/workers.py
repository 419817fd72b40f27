"""How busy the real schedule keeps many workers, when the driver does one thing at a time."""

import functools
import heapq
import itertools
import random
import time

from sweeper.planning import plan_sweep
from sweeper.records import TrialResult
from sweeper.search.memory import InMemory
from sweeper.search.schedule import Schedule

DRIVER_SECONDS = 0.04  # for a trial in Tune, the ledger and MLflow: see the `workers` case of bench.py


def busy(sweeps: int, workers: int, cells: int, seconds: float) -> dict[str, float]:
    """Trials take `seconds` ± 10%. The schedule's own time is measured; the last trials' tail is left out."""
    search = {"budget": 10, "check": False, "space": {"x": {"low": 0.0, "high": 1.0}}}
    plan = plan_sweep([], {"grid": {"cell": list(range(cells))}, "metric": "score", "search": search}, lambda *_: None)
    schedule, rng, order = Schedule(plan, InMemory()), random.Random(0), itertools.count()
    now, thought, running, spans = 0.0, 0.0, [], []
    while not schedule.done:
        while len(running) < workers and (spec := schedule.next()):
            now += DRIVER_SECONDS / 2
            spans.append((now, now + seconds * rng.uniform(0.9, 1.1)))
            heapq.heappush(running, (spans[-1][1], next(order), spec))
        ended, _, spec = heapq.heappop(running)
        began = time.process_time()
        schedule.finish(spec.slot, TrialResult("complete", {"score": rng.gauss(-abs(spec.params["x"] - 0.3), 0.01)}))
        thought += (spent := time.process_time() - began)
        now = max(now, ended) + spent + DRIVER_SECONDS / 2
    last = spans[-1][0]
    return {
        "busy": sum(min(end, last) - start for start, end in spans) / last / workers,
        "schedule's seconds a trial": thought / len(spans),
    }


CASES = {
    f"workers/{workers}/{cells} cells/{seconds} s": functools.partial(
        busy, workers=workers, cells=cells, seconds=seconds
    )
    for workers, cells, seconds in ((64, 64, 5), (1000, 1000, 5), (1000, 1000, 60), (1000, 1000, 600))
}
