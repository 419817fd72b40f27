"""Whether a trial that failed on a queue's worker is to blame, or only lost its job.

When a queue ends a job it signals all its processes, and a trial may report that as a crash or an error of its own. So
every failure is held until the queue has said what became of the job.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sweeper.records import Slot, TrialResult

MOST_EXCUSES = 8  # in a row without progress; a trial that takes its job down with it must fail at last
LATE_START = 0.1  # of a job's working time; a trial that began within it has had the whole job
TOO_LONG = (
    "The trial needs more than slurm.time, and does not go on from a checkpoint. Raise the limit, or use trial.save."
)

Fate = Literal["unrelated", "withdrawn", "timed out"]
"""A trial's failure has nothing to do with the queue; or its job was taken away; or its job reached its limit."""


class NoWorkers(Exception):
    """Raised when a queue's jobs cannot become workers. The message says why."""


@dataclass
class Attempt:
    """One run of a trial, as far as its worker has reported it."""

    slot: Slot
    has_folder: Callable[[], bool]
    """This says whether the trial has files of its own, from which it may go on."""
    node_id: str | None = None
    began: float = math.inf
    last_step: int | None = None
    has_saved: bool = False

    def on_message(self, kind: str, payload: Any) -> None:
        """Take note of the progress that a message shows."""
        if kind == "point":
            self.last_step = max(self.last_step or 0, payload.step)
        elif kind in ("checkpoint", "weights"):
            self.has_saved = True


@dataclass(eq=False)
class _Held:
    """A failure whose cause is not yet known."""

    attempt: Attempt
    result: TrialResult
    at: float = field(default_factory=time.monotonic)


class Losses:
    """Holds failures, and excuses those that a queue has caused."""

    def __init__(self, fate: Callable[[str | None, float], Fate | None]) -> None:
        """`fate` says what had become of a node's job at a time, or None while that is unknown."""
        self._fate = fate
        self._held: list[_Held] = []
        self._first_use: dict[str | None, float] = {}
        self._farthest_step: dict[Slot, int] = {}
        self._excuses: Counter[Slot] = Counter()

    def on_start(self, attempt: Attempt) -> None:
        """Take note that an attempt has begun on its node."""
        self._first_use.setdefault(attempt.node_id, attempt.began)

    def hold(self, attempt: Attempt, result: TrialResult) -> None:
        """Keep a failure until its cause is known."""
        self._held.append(_Held(attempt, result))

    def settled(self) -> Iterator[tuple[Slot, TrialResult | None]]:
        """Yield each failure whose cause is now known: with the result to record, or with None if it is excused."""
        for held in list(self._held):
            if fate := self._fate(held.attempt.node_id, held.at):
                self._held.remove(held)
                yield held.attempt.slot, self._judge(held, fate)

    def _judge(self, held: _Held, fate: Fate) -> TrialResult | None:
        """Return the result that a failure counts as, or None if it does not count."""
        if fate == "unrelated":
            return held.result
        attempt = held.attempt
        if self._has_progressed(attempt):
            self._excuses[attempt.slot] = 0
            return None
        first_use = self._first_use.get(attempt.node_id, held.at)
        had_whole_job = attempt.began - first_use <= LATE_START * (held.at - first_use)
        self._excuses[attempt.slot] += 1
        is_out_of_excuses = self._excuses[attempt.slot] > MOST_EXCUSES
        if fate == "timed out" and had_whole_job and (is_out_of_excuses or not attempt.has_folder()):
            return replace(held.result, error=TOO_LONG, lost=True)
        return replace(held.result, lost=True) if is_out_of_excuses else None

    def _has_progressed(self, attempt: Attempt) -> bool:
        """Return whether an attempt got farther than the earlier ones: by its reports, or else by saving."""
        if attempt.last_step is None:
            return attempt.has_saved
        farthest = self._farthest_step.get(attempt.slot, -1)
        self._farthest_step[attempt.slot] = max(farthest, attempt.last_step)
        return attempt.last_step > farthest
