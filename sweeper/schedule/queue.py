"""The order in which ready trials start, and when a sweep that only fails gives up."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sweeper.errors import failure_kind
from sweeper.plan.cells import Plan
from sweeper.plan.keys import Configuration
from sweeper.results import Slot, show


@dataclass(slots=True)
class Task:
    slot: Slot
    seed: int
    values: dict[str, Any]
    configuration: Configuration
    deaths: int = 0

    @property
    def key(self) -> str:
        return self.configuration.key(self.seed, self.slot.role)

    @property
    def fit_key(self) -> str | None:
        return self.configuration.fit_key(self.seed)


class Queue:
    """First trials whose fit has just arrived, then search trials, which others wait for, then the longest."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.given_up: str | None = None
        self._heap: list[tuple[tuple[Any, ...], int, Task]] = []
        self._order = itertools.count()
        self._held: dict[str, list[Task]] = {}
        self._failures: list[Task] | None = [] if plan.spec.trial.give_up else None
        self._error = ""

    def __len__(self) -> int:
        return len(self._heap) + sum(map(len, self._held.values()))

    def __iter__(self) -> Iterator[Task]:
        return itertools.chain((task for *_, task in self._heap), *self._held.values())

    def keys(self) -> set[str]:
        """Of the weights and checkpoints that waiting trials would use."""
        return {key for task in self for key in (task.fit_key, task.key if task.deaths else None) if key}

    def push(self, task: Task, urgent: bool = False) -> None:
        rank = (not urgent, task.slot.role == "final", -task.configuration.checked.cost, task.slot.number)
        heapq.heappush(self._heap, (rank, next(self._order), task))

    def pop(self) -> Task | None:
        while self._heap and self.given_up is None:
            task = self._least_like_failures() if self._failures else heapq.heappop(self._heap)[2]
            if self._held and (key := task.fit_key) in self._held:
                self._held[str(key)].append(task)
            else:
                return task
        return None

    def hold(self, fit_key: str) -> None:
        """Trials that need this fit wait until it is released."""
        self._held.setdefault(fit_key, [])

    def release(self, fit_key: str | None) -> None:
        for task in self._held.pop(fit_key or "", ()):
            self.push(task, urgent=True)

    def _values(self, task: Task) -> set[tuple[str, str]]:
        return {(name, show(value)) for name, value in self.plan.cells[task.slot.cell].axes.items()}

    def _least_like_failures(self) -> Task:
        """One bad value of one axis must not stop the sweep, so look for a trial that works."""
        failures = self._failures or []
        tried, cells = set().union(*map(self._values, failures)), {task.slot.cell for task in failures}

        def novelty(index: int) -> tuple[int, int]:
            task = self._heap[index][2]
            return len(self._values(task) - tried), min(abs(task.slot.cell - cell) for cell in cells)

        task = self._heap.pop(max(range(len(self._heap)), key=novelty))[2]
        heapq.heapify(self._heap)
        return task

    def observe(self, task: Task, error: str) -> None:
        """Give up after `trial.give_up` like failures that cover every axis value, or after twice as many."""
        kind = failure_kind(error)
        if self._failures is None or not error or (self._failures and kind != self._error):
            self._failures = None
            return
        self._failures.append(task)
        self._error, count, limit = kind, len(self._failures), self.plan.spec.trial.give_up
        tried = set().union(*map(self._values, self._failures))
        if count >= 2 * limit or (count >= limit and all(self._values(other) <= tried for other in self)):
            self.given_up = error
