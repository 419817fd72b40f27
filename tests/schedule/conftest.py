import random

import pytest

from sweeper.api.planning import plan_sweep
from sweeper.executors.running import execute
from sweeper.records import Listener
from sweeper.report.summary import Summary
from sweeper.schedule.memory import InMemory
from sweeper.schedule.schedule import Schedule
from sweeper.store.folder import Recorded
from sweeper.trial import Objective


@pytest.fixture
def sweep():
    """Drives the schedule with no disk. `workers` trials run at once, and end in a random order."""

    def run(train, *words, ledger=None, workers=1, at_most=None, **settings):
        objective = train if isinstance(train, Objective) else Objective(train)
        stages = {name: getattr(objective, name) and (lambda *_: 0) for name in ("train", "fit", "evaluate")}
        plan = plan_sweep(words, {"metric": "score", **settings}, Objective(**vars(objective) | stages))
        rows, listener, running, rng = [], Listener(), [], random.Random(workers)
        listener.settled = lambda row, *_: rows.append(row)
        schedule = Schedule(plan, ledger or InMemory(), [listener])
        while not schedule.done and schedule.counts.ran != at_most:
            while len(running) < workers and (spec := schedule.next()):
                running.append(spec)
            spec = running.pop(rng.randrange(len(running)))
            schedule.finish(spec.slot, execute(objective, spec, lambda *_: None, {}))
        rows.sort(key=lambda row: (row.slot.cell, row.slot.role, row.slot.lender or 0, row.slot.number))
        summary = Summary(Recorded(plan.folder, plan.manifest, rows, {}))
        summary.counts, summary.planned = schedule.counts, schedule.planned
        summary.history = [(row.slot, row.values, row.state, row.metrics, row.steps) for row in rows]
        return summary

    return run
