"""Records become the points of curves, and each score's last value."""

import math
import re
from collections.abc import Collection

from sweeper.objectives.command.lines import BLANK, STEPS, Record

MAX_SCORES = 2000  # A program that prints a new label in every line has no more names read.
_HELD_OUT = re.compile(r"(?i)val|test|dev")

Point = tuple[int, dict[str, float]]


class Curves:
    """The scores from one source, such as printed lines or a file."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        """`ignored` are the names of what the program was given, and may echo."""
        self.last: dict[str, float] = {}
        self.sources: dict[str, str] = {}
        """This says where each last value was read."""
        self.unreadable: dict[str, str] = {}
        """This says, for each name whose last value was no single number, what that was."""
        self.points: list[Point] = []
        self.has_counter = False
        """This is true once the program has numbered its epochs or steps."""
        self._ignored = {*ignored, *STEPS, "seed"}
        self._counter: float | None = None
        self._evaluation_step = 0
        self._evaluated_at: float | None = None
        self._steps: dict[str, int] = {}
        self._seen_with_counter: set[str] = set()
        self._was_blank: set[str] = set()

    def add(self, record: Record) -> Point | None:
        """Take in a record, and return its step and scores if it is a point.

        A record without a counter belongs to the latest epoch. Where a score's step would not rise, the next number
        is used. A score that comes without a counter, after it has come with one, is a summary and no point.
        """
        scores = self.note(record)
        counter = next((record.scores[name] for name in STEPS if name in record.scores), None)
        if counter is not None and math.isfinite(counter):
            self._counter = counter
            self.has_counter = True
            self._seen_with_counter |= scores.keys()
        else:
            scores = {name: value for name, value in scores.items() if name not in self._seen_with_counter}
        if not scores:
            return None
        least = max(self._steps.get(name, -1) for name in scores) + 1
        step = max(least, int(self._counter or 0))
        # The scores of one evaluation share a step, also if they come in several lines.
        if any(map(_HELD_OUT.search, scores)):
            is_later = self._evaluated_at is not None and self._counter != self._evaluated_at
            step = max(step, self._evaluation_step + 1 if is_later else self._evaluation_step)
            self._evaluation_step = step
            self._evaluated_at = self._counter
        self._steps |= dict.fromkeys(scores, step)
        self.points.append((step, scores))
        return step, scores

    def note(self, record: Record) -> dict[str, float]:
        """Make a record's values the last ones, and return its scores."""
        self._note_blanks(record)
        scores = {}
        for name, value in record.scores.items():
            if name not in self._ignored and (name in self.last or len(self.last) < MAX_SCORES):
                scores[name] = value
                self.last[name] = value
                self.sources[name] = record.source
                self.unreadable.pop(name, None)
        for name, what in record.unreadable.items():
            if what != BLANK and name not in self._ignored and len(self.unreadable) < MAX_SCORES:
                self.last.pop(name, None)
                self.sources[name] = record.source
                self.unreadable[name] = what
        return scores

    def _note_blanks(self, record: Record) -> None:
        """Make a score NaN if it turns blank for the first time, since that is how pandas, R and JSON write NaN.

        A score that has been blank before is only computed now and then. So is one that is blank in a record with new
        names, such as the row of test scores that ends Lightning's log.
        """
        has_new_names = any(name not in self.last and name not in self._ignored for name in record.scores)
        for name, what in record.unreadable.items():
            if what != BLANK or name in self._was_blank or len(self._was_blank) >= MAX_SCORES:
                continue
            self._was_blank.add(name)
            if name in self.last and not has_new_names:
                self.last[name] = math.nan
                self.sources[name] = record.source
