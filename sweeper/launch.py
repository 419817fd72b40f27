"""A launch from start to end: run what is missing, report, and let MLflow catch up."""

import errno
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sweeper import storage
from sweeper.cluster import connection
from sweeper.config.spec import seconds_in
from sweeper.errors import Refusal, cause
from sweeper.execution import resources
from sweeper.execution.dispatch import Dispatcher, OutOfTime
from sweeper.execution.inline import run_inline
from sweeper.execution.interrupts import Interrupts
from sweeper.objectives.imports import PACKAGE
from sweeper.objectives.inputs import Changed
from sweeper.plan.cells import Plan
from sweeper.planning import lineage_of, local_share
from sweeper.records import Listener
from sweeper.report import page
from sweeper.report.summary import Summary
from sweeper.search.schedule import Counts, Schedule
from sweeper.store import provenance
from sweeper.store.folder import Recorded
from sweeper.store.recorder import Recorder
from sweeper.store.remote import Remote
from sweeper.store.weights import Weights
from sweeper.store.workspace import Workspace
from sweeper.tracking import backend, dashboard, publish
from sweeper.tracking.current import Current
from sweeper.tracking.runs import Runs
from sweeper.tracking.tracker import Tracker

MAKE_ROOM = "Make room and launch again; what finished is kept."
GAVE_UP = "The first trials all failed alike, so the rest were not started (trial.give_up=0 runs them)."
CATCHING_UP = "MLflow is catching up. Ctrl-C leaves that to the next launch."
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
MIRROR_SECONDS = 30.0
MIRROR_SHARE = 0.01  # of the time, at most: no trial starts while the studies are copied
REPORT_SECONDS = 20.0  # kept back from a bound on time
QUIET_SECONDS = 5.0  # for which MLflow is waited for without a word


@dataclass
class Launched:
    counts: Counts = field(default_factory=Counts)
    status: str = "interrupted"
    """`finished`, `incomplete` or `interrupted`."""
    summary: Summary | None = None
    stopped: str | None = None
    """Why it ended early."""


@contextmanager
def launch(plan: Plan, watcher: Listener, fresh: bool = False) -> Iterator[Launched]:
    """Yields as soon as the report is written, so that the caller can show it before MLflow is waited for."""
    with ExitStack() as stack:
        stack.enter_context(plan.source.code.active())
        try:
            running = _Launch(plan, watcher, fresh, stack)
        except OSError as error:
            remedy = MAKE_ROOM if error.errno in NO_ROOM else "Choose another out=."
            raise Refusal(f"Cannot write to {plan.folder.parent}: {error.strerror}. {remedy}") from None
        except Changed as change:
            raise Refusal(str(change)) from None
        yield running.run()
        running.catch_up()


class _Launch:
    def __init__(self, plan: Plan, watcher: Listener, fresh: bool, stack: ExitStack) -> None:
        began = time.monotonic()
        self.plan, self.watcher, local = plan, watcher, local_share(plan)
        self.share = local and local[0]
        self.workspace = workspace = Workspace(plan.folder.parent)
        stack.enter_context(workspace.held(plan.folder))
        self.interrupts = stack.enter_context(Interrupts().installed())
        watcher.planned(plan.manifest, plan.folder)
        self._claim_version()
        self.recorder = Recorder(plan)
        self.tracker = self._tracker() if plan.spec.mlflow.enabled else None
        if self.tracker:
            stack.callback(self.tracker.abandon, 4.0)
        ledger = workspace.pinned_ledger(plan.folder, fresh)
        ledger.on_damage = lambda path: self._note_once(f"{path} is damaged; only that record will be redone.")
        self._noted: set[str] = set()
        self.schedule = Schedule(plan, ledger, [self.recorder, watcher, *filter(None, [self.tracker])])
        origin = {} if self.schedule.done and provenance.launches(plan.folder) else self._keep_snapshots(stack)
        self.dispatcher = Dispatcher(self.schedule, Weights(ledger), origin, self._tick)
        if seconds := seconds_in(plan.spec.time):
            self.dispatcher.deadline = began + seconds - min(REPORT_SECONDS, seconds / 10)
        self.recorder.open()
        if storage.is_address(plan.spec.out):
            try:
                stack.enter_context(Remote(plan.spec.out).kept_current(watcher.note))
            except Refusal:
                self.recorder.close("interrupted")
                raise
        self._mirror_due = time.monotonic() + MIRROR_SECONDS
        self.views: Current | None = None
        self._behind = False
        self._warming = threading.Thread(target=page.warm, daemon=True)

    def _note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self.watcher.note(message)

    def _claim_version(self) -> None:
        plan = self.plan
        if lineage := lineage_of(plan.source, plan.objective, self.workspace.root):
            with self.workspace.lock:
                if lineage.record(plan.resolve.version):
                    self.watcher.note(
                        f"The objective's code has changed, but still says version={lineage.version}, so earlier "
                        "results are reused. Raise it if they would differ."
                    )

    def _tracker(self) -> Tracker:
        plan, uri = self.plan, backend.prepare(self.workspace.root)
        experiment = plan.spec.mlflow.experiment or plan.spec.name
        return Tracker(
            lambda: Runs(plan.manifest, plan.folder, self.workspace, uri, experiment), self.recorder.tracked_in
        )

    def _keep_snapshots(self, stack: ExitStack) -> dict[str, str]:
        plan, copies = self.plan, self.plan.folder / ".inputs"
        shutil.rmtree(copies, ignore_errors=True)
        stack.callback(shutil.rmtree, copies, ignore_errors=True)
        if not self.schedule.done:
            plan.resolve.inputs.copy_into(copies)
            plan.resolve.live = True
        project = next((file.parent for file in (plan.source.path, *plan.source.code.files) if file), None)
        project = plan.source.command.folder if plan.source.command else project
        project = project or (Path.cwd() if plan.source.users_own else PACKAGE)
        hardware = resources.described(self.share) if self.share else "the nodes of a Ray cluster"
        return provenance.keep(plan.folder, plan.source.texts(), project, plan.resolve.inputs.digests, hardware)

    def run(self) -> Launched:
        launched, queue = Launched(self.schedule.counts), self.schedule.queue
        try:
            try:
                self._execute()
            except OutOfTime:
                self.recorder.cut = self.plan.spec.time
                launched.stopped = f"Stopped at time={self.recorder.cut}. The same command goes on from here."
            except Changed as change:
                launched.stopped = str(change)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                launched.stopped = f"Cannot write to {self.workspace.root}: {error.strerror}. {MAKE_ROOM}"
            if queue.given_up and queue:
                launched.stopped = GAVE_UP
            with self.interrupts.immediately():
                self._conclude(launched)
        except (KeyboardInterrupt, SystemExit):  # while Ray starts, its own handler turns SIGTERM into an exit
            launched.status = "interrupted"
            if self.tracker:
                self.tracker.abandon(0)
        finally:
            self.recorder.close(launched.status)
        return launched

    def _execute(self) -> None:
        if self.schedule.done:
            return
        if self.share and self.plan.spec.runner == "inline":
            self.tracker.start() if self.tracker else None
            run_inline(self.dispatcher, self.share, self.interrupts)
            return
        machine = resources.this_machine()
        with connection.connected(connection.address_of(self.plan.spec.ray.address), machine) as scratch:
            from sweeper.execution.tune import run_on_ray

            self.interrupts.install()
            self.interrupts.check()
            run_on_ray(self.dispatcher, machine if self.share else None, self.interrupts, scratch)
        self.interrupts.install()

    def _tick(self) -> None:
        self.watcher.waiting()
        if self.recorder.has_begun and not self._warming.ident:  # until then, the first trials need the cores
            self.tracker.start() if self.tracker else None
            self._warming.start() if self.plan.spec.runner == "ray" else None
        if time.monotonic() > self._mirror_due:
            self._mirror()

    def _mirror(self) -> None:
        cells, began = self.plan.manifest.cells, time.monotonic()
        try:
            if studies := [(cells[cell].label, study) for cell, study in self.schedule.studies.items()]:
                dashboard.mirror(self.workspace.root, studies)
        except Exception as error:  # Optuna passes on whatever its database raised
            self._behind = True
            self._note_once(f"optuna.db is not up to date ({cause(error)}). The next launch fills it in.")
        self._mirror_due = began + max(MIRROR_SECONDS, (time.monotonic() - began) / MIRROR_SHARE)

    def _conclude(self, launched: Launched) -> None:
        self.recorder.status("running")
        launched.summary = summary = Summary(Recorded.read(self.plan.folder))
        if self._warming.ident:
            self._warming.join()
        root = self.workspace.root
        if backend.tracking_uri(root) == backend.local_uri(root):
            self.views = Current(self.plan.folder, [page.stamp(summary), self.plan.spec.mlflow.model_dump()])
        if current := bool(self.views and self.views.holds() and not launched.counts.ran):
            self.tracker = None
        try:
            self.dispatcher.trim()
            if not current:
                self._mirror()
            if not page.is_current(summary):
                page.write(summary, self.plan.objective.figures)
        except OSError as error:
            self._behind = True
            launched.stopped = launched.stopped or f"Cannot write the report: {error.strerror}. {MAKE_ROOM}"
        launched.status = "finished" if summary.complete and not launched.stopped else "incomplete"
        if self.tracker:
            for work in publish.conclusions(summary):
                self.tracker.put(work)
            self.tracker.start()

    def catch_up(self) -> None:
        if self.interrupts.asked:
            return
        with suppress(KeyboardInterrupt), self.interrupts.immediately():
            if self.tracker and not self.tracker.finish(QUIET_SECONDS):
                self.watcher.note(CATCHING_UP)
                self.tracker.finish()
            if self.views and not self._behind and not (self.tracker and self.tracker.problem):
                self.views.mark()
        if self.tracker and self.tracker.problem:
            self.watcher.note(
                f"MLflow is not up to date ({self.tracker.problem}). Nothing is lost: the next launch fills it in."
            )


if __name__ == "__main__":
    import sys

    from sweeper.cli.main import main

    sys.exit(main(["launch", *sys.argv[1:]]))
