"""A program's curves as they come, also across a pause or an interrupt.

A trial that goes on gets its files back, but only the program knows what it does with them. Its first report tells:
it has either gone on from where it stopped, or begun exactly as before. Anything else, such as training once more from
the weights that it finds, would not give the result of an undisturbed run.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from sweeper import scores
from sweeper.objectives.command.curves import Point
from sweeper.trial import Stop, Trial

_POINTS = ".points"


class CannotResume(Exception):
    """The program does not go on properly from the files of its earlier attempt."""


class Progress:
    """Reports a program's points to its trial, and keeps them for a later attempt."""

    def __init__(self, trial: Trial, metric: Sequence[str], resumes: bool) -> None:
        """`metric` holds the name that the sweep selects on, if there is one."""
        self.stop: Stop | None = None
        """This is set once the search has paused the trial. The program may run a little longer."""
        self._trial = trial
        self._metric = next(iter(metric), None)
        self._resumes = resumes
        self._names: set[str] = set()
        self._meant: str | None = None
        """The program's name for the metric, as far as its output has shown."""
        self._earlier: list[tuple[int, dict[str, float], bool]] = []
        """These are the earlier attempt's points, each with whether the program itself numbered it."""
        self._replayed: list[Point] = []
        self._has_reported_metric = False
        if resumes:
            with suppress(FileNotFoundError, ValueError):
                for line in (trial.folder / _POINTS).read_text().splitlines():
                    self._earlier.append(json.loads(line))
        counts = Counter(name for _, values, _ in self._earlier for name in values)
        repeated = [name for name, count in counts.most_common(1) if count > 1]
        self._followed = scores.sole_meaning(self._metric or "", counts) or next(iter(repeated), None)
        """The earlier attempt's curve of this score shows whether the program goes on, until that is clear."""
        self._file = (trial.folder / _POINTS).open("a" if resumes else "w", buffering=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @staticmethod
    def forget(trial: Trial) -> None:
        """Delete the points of a trial that has ended."""
        (trial.folder / _POINTS).unlink(missing_ok=True)

    @property
    def may_start_again(self) -> bool:
        """Return whether a failure may be due to the earlier attempt's files, and the trial can still be run anew."""
        return self._resumes and (self._trial.role != "search" or not self._has_reported_metric)

    def has_metric(self, names: Sequence[str]) -> bool:
        """Return whether the metric is among some names. If the sweep names none, any is."""
        return self._metric is None or bool(scores.meanings(self._metric, names))

    def report(self, point: Point, is_numbered: bool) -> None:
        """Pass on a point. `is_numbered` says whether its step is the program's own."""
        step, values = point
        self._note_names(values)
        if self._followed in values:
            self._join_earlier(self._followed, step, values[self._followed], is_numbered)
            self._followed = None
        self._has_reported_metric |= self._meant in values
        self._add(step, values, is_numbered)

    def require_continued(self) -> None:
        """Raise `CannotResume` if a program has ended without reporting what it reported before."""
        if self._followed:
            raise CannotResume("The program did not go on training.")

    def with_earlier(self, points: list[Point]) -> list[Point]:
        """Return a program's points, after those of the earlier attempt that lie before them."""
        first_steps: dict[str, int] = {}
        for step, values in points:
            for name in values:
                first_steps.setdefault(name, step)
        earlier = []
        for step, values in self._replayed:
            if before := {name: value for name, value in values.items() if step < first_steps.get(name, step + 1)}:
                earlier.append((step, before))
        return [(step, self._with_metric(values)) for step, values in earlier + points]

    def _note_names(self, values: dict[str, float]) -> None:
        """Work out again what the metric is called, if a point has a new name."""
        if self._metric and not values.keys() <= self._names:
            self._names |= values.keys()
            self._meant = scores.sole_meaning(self._metric, self._names)

    def _join_earlier(self, name: str, step: int, value: float, is_numbered: bool) -> None:
        """Report the earlier attempt's points that precede this attempt's first, if the program has gone on."""
        earlier = [(step, values[name], numbered) for step, values, numbered in self._earlier if name in values]
        first_step, first_value, _ = earlier[0]
        last_step, _, was_numbered = earlier[-1]
        is_search = self._trial.role == "search"
        if step <= first_step and value == first_value:
            step = 0  # It has begun as before.
        elif is_numbered and step > first_step:
            stride = last_step - earlier[-2][0] if len(earlier) > 1 else max(1, first_step)
            if is_search and step > last_step + stride:  # The search counts reports, and one was never seen.
                raise CannotResume("The program skipped a report.")
        elif was_numbered or is_search:
            raise CannotResume("The program neither went on from where it stopped, nor began as before.")
        self._file.truncate(0)
        for earlier_step, values, numbered in self._earlier:
            if earlier_step < step:
                self._replayed.append((earlier_step, values))
                self._add(earlier_step, values, numbered)

    def _add(self, step: int, values: dict[str, float], is_numbered: bool) -> None:
        """Keep a point, and report it unless the trial is paused."""
        self._file.write(json.dumps([step, values, is_numbered]) + "\n")
        if self.stop:
            return
        try:
            self._trial.report(step, self._with_metric(values))
        except Stop as stop:
            self.stop = stop

    def _with_metric(self, values: dict[str, float]) -> dict[str, float]:
        """Return scores with the metric under the sweep's name too, which is the one that a search knows."""
        if self._metric and self._meant in values:
            return values | {self._metric: values[str(self._meant)]}
        return values
