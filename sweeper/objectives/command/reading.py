"""The scores of one run of a program, from everywhere that it may leave them."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sweeper import scores
from sweeper.objectives import own_mlflow
from sweeper.objectives.command import score_files
from sweeper.objectives.command.curves import Curves, Point
from sweeper.objectives.command.lines import STEPS, Record
from sweeper.objectives.command.printed import PrintedScores
from sweeper.objectives.command.program import Program
from sweeper.objectives.command.progress import Progress
from sweeper.objectives.command.wandb_log import WandbLog
from sweeper.objectives.command.working_folder import WorkingFolder

MAX_SOURCES_SHOWN = 5
MAX_UNNAMED_FILE_BYTES = 50e6
_NAMED_LIKE_SCORES = re.compile(r"(?i)metric|result|score|history|log|state|eval|summary|progress|stats")
_SOURCES = ("unnamed files", "printed", "mlflow", "wandb", "files")
"""Where several have a score, the last of these counts. `files` are those that `command.scores` names."""


def written_at(key: str, name: str, folder: WorkingFolder) -> list[Path]:
    """Return what a trial wrote at or below a path or pattern, which starts from `{dir}` or else its folder."""
    written = folder.written()
    for start in (folder.trial_dir, folder.cwd):
        pattern = str((start / name).resolve())
        found = [path for path in written if path.is_relative_to(pattern)]
        found = found or [
            path for path in written if any(fnmatch.fnmatch(str(p), pattern) for p in (path, *path.parents))
        ]
        if found:
            return found
    others = [str(path).removeprefix(f"{folder.cwd}/").replace(str(folder.trial_dir), "{dir}") for path in written]
    raise FileNotFoundError(
        f"{key}: the program did not write {name}. It wrote: {', '.join(others[-10:]) or 'nothing'}."
    )


class Reading:
    """Collects scores while a program runs."""

    def __init__(
        self,
        program: Program,
        given: Collection[str],
        progress: Progress,
        receiver: own_mlflow.Receiver,
        folder: WorkingFolder,
    ) -> None:
        """`given` are the names of the parameters, which the program may echo."""
        self.last_line = ""
        self.uncaught_error = ""
        """This is the last line of the standard error, if that ends with a Python traceback."""
        self._is_in_traceback = False
        self._last_error_line = ""
        self._program = program
        self._progress = progress
        self._receiver = receiver
        self._folder = folder
        self._curves = {source: Curves(() if source in ("mlflow", "wandb") else given) for source in _SOURCES}
        self._live = program.live_source
        """The search follows this source. Unless the script shows which, it is the first that has the metric."""
        self._streams = (PrintedScores(), PrintedScores())
        self._wandb = WandbLog(folder.private)

    def take_line(self, stream: int, line: str) -> None:
        """Read a line of the program's standard output, which is stream 0, or of its standard error."""
        self.last_line = line.strip() or self.last_line
        if stream == 1 and line.strip():
            self._follow_traceback(line)
        for record in self._streams[stream].read(line):
            self._add("printed", record)

    def _follow_traceback(self, line: str) -> None:
        """Read a line of the standard error. A traceback's first line without indentation names its error."""
        self.uncaught_error = ""
        if line.startswith("Traceback (most recent call last)"):
            # Python reports an error in a destructor or at exit like this, and goes on.
            self._is_in_traceback = not self._last_error_line.startswith("Exception ignored")
        elif self._is_in_traceback and not line.startswith(" "):
            self._is_in_traceback = False
            self.uncaught_error = line.strip()[:200]
        self._last_error_line = line

    def poll(self) -> None:
        """Read what the program has logged to MLflow or W&B since the last call."""
        for step, metrics, _ in self._receiver.new_points():
            self._add("mlflow", Record({**metrics, "step": step}, source="MLflow"))
        if not self._program.uses_wandb:
            return
        for record, is_summary in self._wandb.new_records():
            if is_summary:
                self._curves["wandb"].note(record)
            else:
                self._add("wandb", record)

    def finish(self) -> None:
        """Read what is left once the program has ended."""
        for stream in self._streams:
            for record in stream.finish():
                self._add("printed", record)
        self.poll()

    def read_files(self, paths: Sequence[Path]) -> None:
        """Read the scores in files that the trial wrote. Of several, only those that can hold scores are read."""
        for record in self._records_in(paths):
            self._curves["files"].add(record)

    def _records_in(self, paths: Sequence[Path]) -> list[Record]:
        """Return the records of files that the trial wrote."""
        if len(paths) > 1:
            events = [path for path in paths if score_files.is_events(path)]
            paths = events or [path for path in paths if score_files.can_hold_scores(path)]
        return score_files.read_all({path: self._folder.original_content(path) for path in paths})

    def last(self) -> dict[str, float]:
        """Return each score's last value."""
        return {name: value for curves in self._curves.values() for name, value in curves.last.items()}

    def scores(self, needed: Sequence[str], fallback: Mapping[str, float]) -> dict[str, float]:
        """Return the scores. Written files are searched for a `needed` one that is missing, or has no curve."""
        self._curves["files"].note(Record(dict(fallback), source="the mean of its items"))
        if not self._program.scores and (self._lacks(needed) or self._lacks_curve(needed)):
            self._look_in_files(needed)
        found = self.last()
        for name in needed:
            for curves in self._curves.values():
                unreadable = scores.sole_meaning(name, {*curves.unreadable, *found})
                if unreadable in curves.unreadable and unreadable not in found:
                    raise ValueError(
                        f"The score {unreadable} is {curves.unreadable[unreadable]}. Let the program give one number. "
                        f"It was read from: {curves.sources[unreadable]}"
                    )
        if not found:
            raise ValueError(
                "The program gave no score. Let it print lines such as val_acc=0.81, or name the CSV, JSON or "
                "TensorBoard file that it writes with command.scores."
            )
        return found

    def points(self) -> list[Point]:
        """Return each score's curve, from the source that counts most among those that have one."""
        lengths: dict[str, dict[str, int]] = {}
        for source, curves in self._curves.items():
            for _, values in curves.points:
                for name in values:
                    counts = lengths.setdefault(name, {})
                    counts[source] = counts.get(source, 0) + 1
        chosen = {
            name: max(reversed(counts), key=lambda source: counts[source] > 1) for name, counts in lengths.items()
        }
        points = []
        for source, curves in self._curves.items():
            for step, values in curves.points:
                if own := {name: value for name, value in values.items() if chosen[name] == source}:
                    points.append((step, own))
        return points

    def sources(self) -> dict[str, tuple[float, str]]:
        """Return the value of each score that the sweep asks for, or else of the first few, and where it was read."""
        found = self.last()
        where = {name: curves.sources[name] for curves in self._curves.values() for name in curves.last}
        meant = {name: scores.sole_meaning(name, found) for name in self._program.wanted or found}
        shown = [(name, full) for name, full in meant.items() if full][:MAX_SOURCES_SHOWN]
        return {name: (found[full], where[full]) for name, full in shown}

    def _add(self, source: str, record: Record) -> None:
        """Take in a record, and report it if its source is the one that the search follows."""
        curves = self._curves[source]
        point = curves.add(record)
        if point is None:
            return
        if self._live is None and self._progress.has_metric(list(point[1])):
            self._live = source
        if source == (self._live or "printed"):
            self._progress.report(point, curves.has_counter)

    def _lacks(self, needed: Sequence[str]) -> bool:
        """Return whether there is no score at all, or none that a needed name may mean."""
        found = self.last()
        return not found or any(not scores.meanings(name, found) for name in needed)

    def _lacks_curve(self, needed: Sequence[str]) -> bool:
        """Return whether the score that the sweep selects on has been given only once."""
        name = scores.sole_meaning(needed[0], self.last()) if needed else None
        counts = [sum(name in values for _, values in curves.points) for curves in self._curves.values()]
        return name is not None and max(counts) < 2

    def _look_in_files(self, needed: Sequence[str]) -> None:
        """Read the tables and JSON files that are named like scores, and if need be TensorBoard's events."""
        written = [path for path in self._folder.written() if path.stat().st_size < MAX_UNNAMED_FILE_BYTES]
        named = [path for path in written if score_files.can_hold_scores(path) and _NAMED_LIKE_SCORES.search(path.name)]
        for paths in (named, [path for path in written if score_files.is_events(path)]):
            is_for_curves_alone = not self._lacks(needed)
            if not paths or (is_for_curves_alone and not self._lacks_curve(needed)):
                continue
            known = {*self.last(), *STEPS}
            with suppress(ValueError):
                for record in self._records_in(paths):
                    if is_for_curves_alone:
                        record.scores = {name: value for name, value in record.scores.items() if name in known}
                    self._curves["unnamed files"].add(record)
