"""Show a launch's progress on standard error: one live line in a terminal, and plain lines elsewhere."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import rich.progress
from rich.console import Console

from sweeper.direction import Direction
from sweeper.errors import failure_kind, printable
from sweeper.records import FOLDER_LINE, Listener, Manifest, Point, Slot, TrialResult, TrialRow
from sweeper.report.caption import PREVIEW
from sweeper.report.tables import duration
from sweeper.report.time_left import TimeEstimator
from sweeper.report.wording import counted

SECONDS_BETWEEN_LINES = 30.0
SECONDS_BETWEEN_LINES_IN_TERMINAL = 5.0
MAX_SECONDS_OF_SILENCE = 60.0
MAX_ERRORS_SHOWN = 5


class Progress(Listener):
    """Print the plan, the first errors, and a status line as trials start and end.

    With `animated`, a terminal gets one live line. Inline runs turn that off, since the line would write over what
    trials print and over a debugger's prompt.
    """

    def __init__(self, animated: bool) -> None:
        self._animated = animated
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live_line: rich.progress.Progress | None = None
        self._running: set[Slot] = set()
        self._done = 0
        self._ran = 0
        self._failed = 0
        self._error_kinds: set[str] = set()
        self._score_sums: dict[int, float] = defaultdict(float)
        self._seed_counts: dict[int, int] = defaultdict(int)
        self._best_search_score: float | None = None
        self._first_started_at = 0.0
        self._last_shown_at = -math.inf
        self._update_pending = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    def stop(self) -> None:
        """Remove the live line, if there is one."""
        if self._live_line:
            self._live_line.stop()

    def planned(self, manifest: Manifest, folder: Path) -> None:
        """Print what the sweep will run, and where its results go."""
        self._manifest = manifest
        self._total = manifest.planned
        self._time_estimator = TimeEstimator(manifest)
        self.note(f"{manifest.name}: {describe(manifest)}")
        self.note(f"{FOLDER_LINE}{folder}")
        for message in plan_notes(manifest):
            self.note(message)

    def replanned(self, trials: int) -> None:
        """Take `trials` as the new total."""
        self._total = trials

    def note(self, message: str) -> None:
        """Print a message on a line of its own."""
        self._console.print(printable(message))

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        """Count a trial as running. The first one starts the clock and the live line."""
        self._running.add(slot)
        if not self._first_started_at:
            self._first_started_at = time.monotonic()
            if self._animated and self._console.is_terminal:
                self._start_live_line()
        self._show_status()

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        """Show the status if a long trial has kept it from being shown for a while."""
        if self._silent_too_long():
            self._show_status()

    def waiting(self) -> None:
        """Show the status if an update was put off, or if none has been shown for a while."""
        if self._running and (self._update_pending or self._silent_too_long()):
            self._show_status()

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        """Count a trial that has ended, and note its score or its error."""
        self._running.discard(trial.slot)
        self._time_estimator.add(trial)
        self._done += 1
        if trial.state == "failed":
            self._record_failure(trial)
        elif trial.state == "complete":
            self._record_score(trial)
        if trial.reused:
            return
        self._ran += 1
        # Plain lines wait for the next start, unless none will come, so that they do not catch a worker between trials.
        all_have_started = self._done + len(self._running) == self._total
        if self._live_line or all_have_started:
            self._show_status()

    def _start_live_line(self) -> None:
        self._live_line = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.BarColumn(20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live_line.add_task("", total=self._total)
        self._live_line.start()

    def _silent_too_long(self) -> bool:
        return time.monotonic() - self._last_shown_at > MAX_SECONDS_OF_SILENCE

    def _record_failure(self, trial: TrialRow) -> None:
        """Count a failed trial, and print its error if it is the first of its kind and few have been printed."""
        self._failed += 1
        kind = failure_kind(trial.error)
        if kind in self._error_kinds:
            return
        self._error_kinds.add(kind)
        if len(self._error_kinds) <= MAX_ERRORS_SHOWN:
            self.note(f"Failed ({self._manifest.cells[trial.slot.cell].label}, {trial.slot.name}): {trial.error}")

    def _record_score(self, trial: TrialRow) -> None:
        """Add a completed trial's score on the selection metric to its cell's mean, or to the searches' best."""
        score = trial.metrics.get(self._manifest.metric or "")
        if score is None:
            return
        if trial.slot.role == "final":
            self._score_sums[trial.slot.cell] += score
            self._seed_counts[trial.slot.cell] += 1
        elif trial.slot.role == "search":
            if self._best_search_score is not None:
                score = self._manifest.mode.best([score, self._best_search_score])
            self._best_search_score = score

    def _best_score(self) -> float | None:
        """Return the best mean of any cell, or the best search score while no final trial has completed."""
        if not self._score_sums:
            return self._best_search_score
        return self._manifest.mode.best(total / self._seed_counts[cell] for cell, total in self._score_sums.items())

    def _seconds_between_updates(self) -> float:
        """Return how long to wait between updates. A live line is slowed only in a sweep of many trials."""
        if not self._live_line:
            return SECONDS_BETWEEN_LINES_IN_TERMINAL if self._console.is_terminal else SECONDS_BETWEEN_LINES
        return 0.1 if self._ran > 200 else 0.0

    def _show_status(self) -> None:
        """Show the status line, or put that off if the last one was shown only just now."""
        now = time.monotonic()
        too_soon = now - self._last_shown_at < self._seconds_between_updates()
        is_last_live_update = self._live_line and self._done == self._total
        self._update_pending = too_soon and not is_last_live_update
        if self._update_pending:
            return
        self._last_shown_at = now
        status = self._status_text(elapsed=now - self._first_started_at)
        if self._live_line:
            task = self._live_line.task_ids[0]
            self._live_line.update(task, completed=self._done, total=self._total, description=printable(status))
        else:
            self.note(status)

    def _status_text(self, elapsed: float) -> str:
        """Return a line such as "3/10 done, 2 running, 0 failed, best acc 0.71, about 2 min left"."""
        manifest = self._manifest
        parts = [f"{self._done}/{self._total} done", f"{len(self._running)} running", f"{self._failed} failed"]
        best = self._best_score()
        if best is not None and manifest.mode is not Direction.NONE:
            shown = f"{best:.2%}" if manifest.score(str(manifest.metric)).percent else f"{best:.4g}"
            parts.append(f"best {manifest.metric} {shown}")
        seconds_left = self._time_estimator.seconds_left(elapsed, len(self._running))
        if seconds_left:
            parts.append(f"about {duration(seconds_left)} left")
        return ", ".join(parts)


def plan_notes(manifest: Manifest) -> list[str]:
    """Return the notes and warnings that a person should read before a plan runs."""
    messages = []
    if manifest.preview:
        messages.append(PREVIEW)
    messages += manifest.notes

    directions = {}
    if manifest.metric and manifest.search_trials:
        directions[manifest.metric] = manifest.mode
    directions.update(manifest.compared)
    if directions:
        messages.append("; ".join(f"{name}: {direction.words}" for name, direction in directions.items()) + ".")

    if manifest.interim_seeds and manifest.margin is None:
        margin = "1 point" if manifest.score(str(manifest.compare)).percent else "1% of the best mean"
        messages.append(f"A difference under {margin} counts as none; seeds.margin sets another margin.")
    return messages + manifest.warnings


def describe(manifest: Manifest) -> str:
    """Return the size of a plan, as in "4 cells × 5 seeds + 80 search trials = 100 trials"."""
    text = f"{counted(len(manifest.cells), 'cell')} × {counted(manifest.first_seeds, 'seed')}"
    search_trials = manifest.planned - len(manifest.cells) * manifest.first_seeds
    if search_trials:
        text += f" + {counted(search_trials, 'search trial')}"
    if manifest.budget:
        text += f" ({manifest.budget} full trainings a study)"
    text += f" = {counted(manifest.planned, 'trial')}"

    later = []
    if manifest.interim_seeds:
        later.append(f"up to {len(manifest.seeds)} seeds where needed")
    if manifest.repeats > 1:
        later.append(f"{manifest.repeats} searches in all of the cells that a claim is about")
    if later:
        text += f", then {' and '.join(later)}"
    return text
