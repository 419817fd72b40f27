"""Progress on standard error: one live line in a terminal, plain lines elsewhere."""

import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

from sweeper.direction import Direction
from sweeper.errors import failure_kind, printable
from sweeper.records import FOLDER_LINE, Listener, Manifest, Point, Slot, TrialResult, TrialRow
from sweeper.report.tables import PREVIEW, duration
from sweeper.report.time_left import Pace

PLAIN_SECONDS = 5.0
SILENT_SECONDS = 60.0
MOST_ERRORS = 5


class Progress(Listener):
    def __init__(self, animated: bool) -> None:
        """A live line would write over what inline trials print, and over a debugger's prompt."""
        self.animated = animated
        self.console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.live: bars.Progress | None = None
        self.running: set[Slot] = set()
        self.done = self.ran = self.failed = 0
        self.errors: set[str] = set()
        self.sums: dict[int, list[float]] = defaultdict(lambda: [0.0, 0])
        self.best_search: float | None = None
        self.first_start = self.printed = 0.0
        self.held_back = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    def stop(self) -> None:
        if self.live:
            self.live.stop()

    def planned(self, manifest: Manifest, folder: Path) -> None:
        self.manifest, self.pace, self.total = manifest, Pace(manifest), manifest.planned
        self.note(f"{manifest.name}: {describe(manifest)}")
        self.note(f"{FOLDER_LINE}{folder}")
        for note in preface(manifest):
            self.note(note)

    def replanned(self, trials: int) -> None:
        self.total = trials

    def note(self, message: str) -> None:
        self.console.print(printable(message))

    def started(self, slot: Slot, params: Mapping[str, Any], seed: int) -> None:
        self.running.add(slot)
        if not self.first_start:
            self.first_start = time.monotonic()
            if self.animated and self.console.is_terminal:
                columns = (
                    bars.SpinnerColumn(),
                    bars.BarColumn(20),
                    bars.TextColumn("{task.description}", markup=False),
                )
                self.live = bars.Progress(
                    *columns, console=self.console, transient=True, redirect_stdout=False, redirect_stderr=False
                )
                self.live.add_task("", total=self.total)
                self.live.start()
        self._show()

    def reported(self, slot: Slot, points: Sequence[Point]) -> None:
        if time.monotonic() - self.printed > SILENT_SECONDS:
            self._show()

    def waiting(self) -> None:
        if self.running and (self.held_back or time.monotonic() - self.printed > SILENT_SECONDS):
            self._show()

    def settled(self, trial: TrialRow, result: TrialResult, params: Mapping[str, Any]) -> None:
        self.running.discard(trial.slot)
        self.pace.add(trial)
        self.done += 1
        self.ran += not trial.reused
        self.failed += trial.state == "failed"
        if trial.state == "failed" and (kind := failure_kind(trial.error)) not in self.errors:
            self.errors.add(kind)
            if len(self.errors) <= MOST_ERRORS:
                self.note(f"Failed ({self.manifest.cells[trial.slot.cell].label}, {trial.slot.name}): {trial.error}")
        if trial.state == "complete" and (value := trial.metrics.get(self.manifest.metric or "")) is not None:
            if trial.slot.role == "final":
                self.sums[trial.slot.cell][0] += value
                self.sums[trial.slot.cell][1] += 1
            elif trial.slot.role == "search":
                self.best_search = self.manifest.mode.best(
                    [value, value if self.best_search is None else self.best_search]
                )
        # Plain lines wait for the next start, unless none will come, so that they do not catch a worker between trials.
        if not trial.reused and (self.live or self.done + len(self.running) == self.total):
            self._show()

    def _show(self) -> None:
        now, total = time.monotonic(), self.total
        gap = 0.1 if self.live and self.ran > 200 else 0 if self.live else PLAIN_SECONDS
        self.held_back = now - self.printed < gap and self.done < total
        if self.held_back:
            return
        parts = [f"{self.done}/{total} done", f"{len(self.running)} running", f"{self.failed} failed"]
        means = [added / count for added, count in self.sums.values()]
        best = self.manifest.mode.best(means) if means else self.best_search
        if best is not None and self.manifest.mode is not Direction.NONE:
            shown = f"{best:.2%}" if self.manifest.score(str(self.manifest.metric)).percent else f"{best:.4g}"
            parts.append(f"best {self.manifest.metric} {shown}")
        if left := self.pace.seconds_left(now - self.first_start, len(self.running)):
            parts.append(f"about {duration(left)} left")
        self.printed = now
        if self.live:
            self.live.update(
                self.live.task_ids[0], completed=self.done, total=total, description=printable(", ".join(parts))
            )
        else:
            self.note(", ".join(parts))


def preface(manifest: Manifest) -> list[str]:
    """What to know of a plan before it runs."""
    scores = {manifest.metric: manifest.mode} if manifest.metric and manifest.search_trials else {}
    directions = "; ".join(f"{name}: {way.words}" for name, way in (scores | manifest.compared).items())
    said = [*[PREVIEW] * manifest.preview, *manifest.notes, *[f"{directions}."] * bool(directions)]
    if manifest.looks and manifest.margin is None:
        margin = "1 point" if manifest.score(str(manifest.compare)).percent else "1% of the best mean"
        said.append(f"A difference under {margin} counts as none; seeds.margin sets another margin.")
    return [*said, *manifest.warnings]


def describe(manifest: Manifest) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    searched = manifest.planned - len(manifest.cells) * manifest.first_seeds
    search = f" + {counted(searched, 'search trial')}" if searched else ""
    grid = f"{counted(len(manifest.cells), 'cell')} × {counted(manifest.first_seeds, 'seed')}"
    search += f" ({manifest.budget} full trainings a study)" * bool(manifest.budget)
    more = [f"up to {len(manifest.seeds)} seeds where needed"] * bool(manifest.looks)
    more += ["a check of each lead for tuning luck"] * manifest.checks_luck
    return f"{grid}{search} = {counted(manifest.planned, 'trial')}" + f", then {' and '.join(more)}" * bool(more)
