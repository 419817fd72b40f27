"""The order in which ready trials start, and when a sweep that only fails gives up."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sweeper.errors import failure_kind
from sweeper.plan.cells import Plan
from sweeper.records import TrialSpec, show


class _Entry(NamedTuple):
    """A trial in the heap. The lowest `priority` starts first, and among equals the one that arrived first."""

    priority: tuple[Any, ...]
    arrival: int
    spec: TrialSpec


class Queue:
    """The trials that are ready to start.

    First come the trials whose fit has just arrived, then search trials, which others wait for, and then the most
    expensive. Under a time limit, the cell that is farthest behind goes before the most expensive.

    Attributes:
        given_up: The error that the sweep gave up on. While this is None, trials are handed out.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.given_up: str | None = None
        self._heap: list[_Entry] = []
        self._arrivals = itertools.count()
        self._waiting_for_fit: dict[str, list[TrialSpec]] = {}
        # A sweep may give up only while every trial so far has failed, and all with the same kind of error.
        self._may_give_up = bool(plan.spec.trial.give_up)
        self._failures: list[TrialSpec] = []
        self._failure_kind = ""

    def __len__(self) -> int:
        return len(self._heap) + sum(len(specs) for specs in self._waiting_for_fit.values())

    def __iter__(self) -> Iterator[TrialSpec]:
        for entry in self._heap:
            yield entry.spec
        for specs in self._waiting_for_fit.values():
            yield from specs

    def push(self, spec: TrialSpec, urgent: bool = False) -> None:
        """Add a trial. An `urgent` one goes before all that are not."""
        order = (spec.slot.number, -spec.cost) if self.plan.spec.time else (-spec.cost, spec.slot.number)
        priority = (not urgent, spec.slot.role != "search", *order)
        heapq.heappush(self._heap, _Entry(priority, next(self._arrivals), spec))

    def pop(self) -> TrialSpec | None:
        """Remove and return the next trial to start, or return None if none can start now."""
        while self._heap and self.given_up is None:
            spec = self._pop_least_like_failures() if self._failures else heapq.heappop(self._heap).spec
            if spec.fit_key is None or spec.fit_key not in self._waiting_for_fit:
                return spec
            self._waiting_for_fit[spec.fit_key].append(spec)
        return None

    def remove(self, is_unwanted: Callable[[TrialSpec], bool]) -> list[TrialSpec]:
        """Remove and return the trials that could start now and are not wanted."""
        removed = [entry.spec for entry in self._heap if is_unwanted(entry.spec)]
        self._heap = [entry for entry in self._heap if not is_unwanted(entry.spec)]
        heapq.heapify(self._heap)
        return removed

    def hold(self, fit_key: str) -> None:
        """Keep back the trials that need this fit, until it is released."""
        self._waiting_for_fit.setdefault(fit_key, [])

    def release(self, fit_key: str | None) -> None:
        """Put the trials that waited for this fit at the front of the queue."""
        if fit_key is None:
            return
        for spec in self._waiting_for_fit.pop(fit_key, []):
            self.push(spec, urgent=True)

    def observe(self, spec: TrialSpec, error: str) -> None:
        """Take note of a trial that has ended, with its error or "", and give up if the sweep only fails.

        That takes `trial.give_up` like failures that cover every waiting axis value, or else twice as many.
        """
        if not self._may_give_up:
            return
        kind = failure_kind(error)
        if not error or (self._failures and kind != self._failure_kind):
            self._may_give_up = False
            self._failures = []
            return
        self._failures.append(spec)
        self._failure_kind = kind

        limit = self.plan.spec.trial.give_up
        if len(self._failures) < limit:
            return
        failed_values = self._failed_axis_values()
        every_value_failed = all(self._axis_values(waiting) <= failed_values for waiting in self)
        if every_value_failed or len(self._failures) >= 2 * limit:
            self.given_up = error

    def _axis_values(self, spec: TrialSpec) -> set[tuple[str, str]]:
        """Return the pairs of axis and value that make up a trial's cell."""
        return {(name, show(value)) for name, value in self.plan.cells[spec.slot.cell].axes.items()}

    def _failed_axis_values(self) -> set[tuple[str, str]]:
        """Return the pairs of axis and value that some failed trial had."""
        return {pair for spec in self._failures for pair in self._axis_values(spec)}

    def _pop_least_like_failures(self) -> TrialSpec:
        """Remove and return the trial that is likeliest to work, so that one bad axis value cannot stop the sweep.

        That is the one with the most axis values that have not failed, and then the farthest from any failed cell.
        """
        failed_values = self._failed_axis_values()
        failed_cells = {spec.slot.cell for spec in self._failures}

        def novelty(index: int) -> tuple[int, int]:
            spec = self._heap[index].spec
            untried_values = len(self._axis_values(spec) - failed_values)
            distance = min(abs(spec.slot.cell - cell) for cell in failed_cells)
            return untried_values, distance

        entry = self._heap.pop(max(range(len(self._heap)), key=novelty))
        heapq.heapify(self._heap)
        return entry.spec
