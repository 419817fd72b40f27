"""The order in which ready trials start, and when a sweep that only fails gives up."""

import heapq
import itertools
from collections.abc import Iterator
from typing import Any

from sweeper.errors import failure_kind
from sweeper.plan.cells import Plan
from sweeper.records import TrialSpec, show


class Queue:
    """First trials whose fit has just arrived, then search trials, which others wait for, then the longest.

    Where time may run out, the cell that is farthest behind goes before the longest.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.given_up: str | None = None
        self._heap: list[tuple[tuple[Any, ...], int, TrialSpec]] = []
        self._order = itertools.count()
        self._held: dict[str, list[TrialSpec]] = {}
        self._failures: list[TrialSpec] | None = [] if plan.spec.trial.give_up else None
        self._error = ""

    def __len__(self) -> int:
        return len(self._heap) + sum(map(len, self._held.values()))

    def __iter__(self) -> Iterator[TrialSpec]:
        return itertools.chain((spec for *_, spec in self._heap), *self._held.values())

    def push(self, spec: TrialSpec, urgent: bool = False) -> None:
        order = (spec.slot.number, -spec.cost) if self.plan.spec.time else (-spec.cost, spec.slot.number)
        rank = (not urgent, spec.slot.role != "search", *order)
        heapq.heappush(self._heap, (rank, next(self._order), spec))

    def pop(self) -> TrialSpec | None:
        while self._heap and self.given_up is None:
            spec = self._least_like_failures() if self._failures else heapq.heappop(self._heap)[2]
            if self._held and (key := spec.fit_key) in self._held:
                self._held[str(key)].append(spec)
            else:
                return spec
        return None

    def hold(self, fit_key: str) -> None:
        """Trials that need this fit wait until it is released."""
        self._held.setdefault(fit_key, [])

    def release(self, fit_key: str | None) -> None:
        for spec in self._held.pop(fit_key or "", ()):
            self.push(spec, urgent=True)

    def _values(self, spec: TrialSpec) -> set[tuple[str, str]]:
        return {(name, show(value)) for name, value in self.plan.cells[spec.slot.cell].axes.items()}

    def _least_like_failures(self) -> TrialSpec:
        """One bad value of one axis must not stop the sweep, so look for a trial that works."""
        failures = self._failures or []
        tried, cells = set().union(*map(self._values, failures)), {spec.slot.cell for spec in failures}

        def novelty(index: int) -> tuple[int, int]:
            spec = self._heap[index][2]
            return len(self._values(spec) - tried), min(abs(spec.slot.cell - cell) for cell in cells)

        spec = self._heap.pop(max(range(len(self._heap)), key=novelty))[2]
        heapq.heapify(self._heap)
        return spec

    def observe(self, spec: TrialSpec, error: str) -> None:
        """Give up after `trial.give_up` like failures that cover every axis value, or after twice as many."""
        kind = failure_kind(error)
        if self._failures is None or not error or (self._failures and kind != self._error):
            self._failures = None
            return
        self._failures.append(spec)
        self._error, count, limit = kind, len(self._failures), self.plan.spec.trial.give_up
        tried = set().union(*map(self._values, self._failures))
        if count >= 2 * limit or (count >= limit and all(self._values(other) <= tried for other in self)):
            self.given_up = error
