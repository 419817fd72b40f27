"""What a launch derives from its results: the report, Optuna's file and MLflow's runs. None of them stops a sweep."""

import threading
import time

from sweeper.errors import cause
from sweeper.plan.cells import Plan
from sweeper.records import Listener
from sweeper.report import page
from sweeper.report.summary import Summary
from sweeper.search.schedule import Schedule
from sweeper.store.recorder import Recorder
from sweeper.tracking import backend, optuna_db, publish
from sweeper.tracking.tracker import Tracker
from sweeper.tracking.up_to_date import UpToDateMarker

CATCHING_UP = "MLflow is catching up. Ctrl-C leaves that to the next launch."
OPTUNA_SECONDS = 30.0  # the least time between two updates of Optuna's file
OPTUNA_TIME_FRACTION = 0.01  # the most that those may take, since no trial starts meanwhile
QUIET_SECONDS = 5.0  # for which MLflow is waited for without a word
CLOSING_SECONDS = 4.0  # for which MLflow may end its open runs after an interrupt


class Views:
    """Keeps a sweep's views current while it runs, and completes them at its end."""

    def __init__(self, plan: Plan, recorder: Recorder, listener: Listener) -> None:
        self._plan = plan
        self._root = plan.folder.parent
        self._recorder = recorder
        self._listener = listener
        self._tracker: Tracker | None = None
        if plan.spec.mlflow.enabled:
            experiment = plan.spec.mlflow.experiment or plan.spec.name
            self._tracker = Tracker(plan.manifest, plan.folder, experiment, recorder.set_experiment)
        self._optuna_due = time.monotonic() + OPTUNA_SECONDS
        self._report_imports = threading.Thread(target=page.preload_libraries, daemon=True)
        self._stamp: UpToDateMarker | None = None
        """This says whether the workspace's views already show these results. A remote MLflow has none."""
        self._all_written = True

    @property
    def listeners(self) -> list[Listener]:
        """The listeners that the schedule must tell of every trial."""
        return [self._tracker] if self._tracker else []

    def start_mlflow(self) -> None:
        """Begin to write to MLflow, if that has not begun. What was queued for it until now is kept."""
        if self._tracker:
            self._tracker.start()

    def update(self, schedule: Schedule) -> None:
        """Do what is due while trials run."""
        if self._recorder.has_begun:  # until then, the first trials need the cores
            self.start_mlflow()
            if self._plan.spec.runner == "ray" and self._report_imports.ident is None:
                self._report_imports.start()
        if time.monotonic() > self._optuna_due:
            self._write_optuna_file(schedule)

    def write(self, summary: Summary, schedule: Schedule) -> None:
        """Write Optuna's file and the report, unless they are current. Raise `OSError` if the report cannot be."""
        if self._report_imports.ident is not None:
            self._report_imports.join()
        if backend.tracking_uri(self._root) == backend.local_uri(self._root):
            self._stamp = UpToDateMarker(self._plan.folder, [page.stamp(summary), self._plan.spec.mlflow.model_dump()])
        if self._stamp and self._stamp.holds() and not schedule.counts.ran:
            self._tracker = None  # it has not been started, and has nothing to add
        else:
            self._write_optuna_file(schedule)
        try:
            if not page.is_current(summary):
                page.write(summary, self._plan.objective.figures)
        except OSError:
            self._all_written = False
            raise

    def publish(self, summary: Summary) -> None:
        """Hand the sweep's conclusions to MLflow, without waiting for it."""
        if self._tracker:
            for work in publish.conclusions(summary):
                self._tracker.put(work)
            self._tracker.start()

    def wait_for_mlflow(self) -> None:
        """Wait until MLflow has everything or is given up on, and note in the folder if all views are current."""
        if self._tracker and not self._tracker.finish(QUIET_SECONDS):
            self._listener.note(CATCHING_UP)
            self._tracker.finish()
        if self._tracker and self._tracker.problem:
            self._listener.note(
                f"MLflow is not up to date ({self._tracker.problem}). Nothing is lost: the next launch fills it in."
            )
        elif self._stamp and self._all_written:
            self._stamp.mark()

    def abandon(self, seconds: float = CLOSING_SECONDS) -> None:
        """Drop what MLflow has not got yet, and wait at most so long for its open runs to be ended."""
        if self._tracker:
            self._tracker.abandon(seconds)

    def _write_optuna_file(self, schedule: Schedule) -> None:
        """Copy the studies into the workspace's optuna.db, and set the time of the next copy."""
        began = time.monotonic()
        studies = [(self._plan.manifest.cells[cell].label, study) for (cell, _), study in schedule.studies.items()]
        try:
            if studies:
                optuna_db.mirror(self._root, studies)
        except Exception as error:  # Optuna passes on whatever its database raised
            self._all_written = False
            schedule.note(f"optuna.db is not up to date ({cause(error)}). The next launch fills it in.")
        self._optuna_due = began + max(OPTUNA_SECONDS, (time.monotonic() - began) / OPTUNA_TIME_FRACTION)
