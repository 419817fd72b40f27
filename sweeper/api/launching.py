"""A launch from start to end: plan, run what is missing, report."""

import errno
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sweeper.executors import cluster, resources
from sweeper.executors.inline import run_inline
from sweeper.executors.interrupts import Interrupts
from sweeper.executors.resources import Share
from sweeper.plan import overrides
from sweeper.plan.cells import Plan, make_plan
from sweeper.plan.compose import compose
from sweeper.report import page
from sweeper.report.summary import Summary
from sweeper.results import Listener, Recorded
from sweeper.schedule.schedule import Counts, Schedule
from sweeper.store.recorder import Recorder
from sweeper.store.workspace import Workspace
from sweeper.tracking import dashboard
from sweeper.tracking.runs import Runs
from sweeper.tracking.tracker import Tracker
from sweeper.trial import Objective

MAKE_ROOM = "Make room and launch again; what finished is kept."
MIRROR_SECONDS = 30.0
PATIENCE_WHEN_INTERRUPTED = 4.0


@dataclass
class Launched:
    plan: Plan
    counts: Counts = field(default_factory=Counts)
    status: str = "interrupted"
    """`finished`, `incomplete` or `interrupted`."""
    summary: Summary | None = None
    stopped: str | None = None
    """Why it ended early."""
    experiment: str | None = None


def plan_sweep(
    arguments: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | Objective | None = None,
) -> Plan:
    return make_plan(compose([overrides.parse(argument) for argument in arguments], settings, function))


def local_share(plan: Plan) -> tuple[Share, int] | None:
    """A trial's resources on this machine and how many run at once; None where a cluster will decide."""
    if plan.spec.runner == "ray" and cluster.address_of(plan.spec):
        return None
    machine = resources.this_machine()
    share = resources.share_for(plan, [machine], local=True)
    resources.check(share, [machine])
    most = 1 if plan.spec.runner == "inline" else plan.spec.resources.parallel or plan.manifest.planned
    return share, min(most, share.slots(machine))


def dry_schedule(plan: Plan, fresh: bool) -> Schedule:
    return Schedule(plan, Workspace(plan.folder.parent).ledger(plan.folder, fresh, record=False), dry=True)


def launch(plan: Plan, watcher: Listener, fresh: bool = False) -> Launched:
    local = local_share(plan)
    workspace, launched = Workspace(plan.folder.parent), Launched(plan)
    with workspace.held(plan.folder.name), Interrupts().installed() as interrupts:
        watcher.planned(plan.manifest, plan.folder)
        ledger = workspace.ledger(plan.folder, fresh)
        ledger.sweep_partials()
        recorder = Recorder(plan)
        experiment = plan.spec.mlflow.experiment or plan.spec.name
        tracker = Tracker(lambda: Runs(plan.manifest, plan.folder, workspace.id, experiment), recorder.tracked_in)
        tracked = plan.spec.mlflow.enabled
        try:
            schedule = Schedule(plan, ledger, [recorder, watcher, *[tracker] * tracked])
            launched.counts = schedule.counts
            recorder.open()
            try:
                _run(schedule, local and local[0], interrupts, watcher, tracker.start if tracked else lambda: None)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
                    raise
                launched.stopped = f"Cannot write to {workspace.root}: {error.strerror}. {MAKE_ROOM}"
            if schedule.queue.given_up and schedule.queue:
                launched.stopped = (
                    "The first trials all failed alike, so the rest were not started (trial.give_up=0 runs them)."
                )
            with interrupts.immediately():
                _conclude(launched, schedule, tracker if tracked else None)
        except (KeyboardInterrupt, SystemExit):  # while Ray starts, its own handler turns SIGTERM into an exit
            launched.status = "interrupted"
        finally:
            tracker.close(PATIENCE_WHEN_INTERRUPTED)
            launched.experiment = recorder.experiment
            recorder.close(launched.status)
        if tracker.problem:
            watcher.note(f"MLflow is not up to date ({tracker.problem}). Nothing is lost: the next launch fills it in.")
    return launched


def _mirror(schedule: Schedule) -> None:
    if schedule.studies:
        cells = schedule.plan.manifest.cells
        try:
            dashboard.mirror(
                schedule.ledger.root, [(cells[cell].label, study) for cell, study in schedule.studies.items()]
            )
        except Exception as error:  # Optuna passes on whatever its database raised
            schedule.note(
                f"optuna.db is not up to date ({str(error).partition(chr(10))[0]}). The next launch fills it in."
            )


def _run(
    schedule: Schedule, share: Share | None, interrupts: Interrupts, watcher: Listener, ready: Callable[[], None]
) -> None:
    mirrored = time.monotonic()

    def tick() -> None:
        nonlocal mirrored
        watcher.waiting()
        if time.monotonic() - mirrored > MIRROR_SECONDS:
            _mirror(schedule)
            mirrored = time.monotonic()

    if schedule.done:
        return
    if share and schedule.plan.spec.runner == "inline":
        ready()
        run_inline(schedule, share, interrupts, tick)
        return
    with cluster.connected(cluster.address_of(schedule.plan.spec), resources.this_machine()) as scratch:
        from sweeper.executors.tune import Coordinator, run_on_ray

        interrupts.install()
        interrupts.check()
        coordinator = Coordinator(schedule, share, interrupts, tick)
        ready()
        run_on_ray(coordinator, scratch)
    interrupts.install()


def _conclude(launched: Launched, schedule: Schedule, tracker: Tracker | None) -> None:
    plan = launched.plan
    launched.summary = summary = Summary(Recorded.read(plan.folder))
    try:
        schedule.trim()
        _mirror(schedule)
        if not page.is_current(summary):
            page.write(summary, plan.objective.figures)
    except OSError as error:
        launched.stopped = launched.stopped or f"Cannot write the report: {error.strerror}. {MAKE_ROOM}"
    launched.status = "finished" if summary.complete and not launched.stopped else "incomplete"
    if tracker:
        tracker.put(lambda runs: _publish(runs, summary))
        with suppress(OSError):
            tracker.close()


def _publish(runs: Runs, summary: Summary) -> None:
    seeds = len(summary.manifest.seeds)
    differences = {comparison.a.index: comparison.difference for comparison in summary.comparisons}
    for cell in summary.cells:
        metrics: dict[str, float | None] = {}
        # MLflow's plots open on the first metric logged.
        for name, found in sorted(cell.metrics.items(), key=lambda item: item[0] != summary.metric):
            metrics |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high, f"{name}_sd": found.sd}
        if difference := differences.get(cell.index):
            metrics |= {"diff": difference.diff, "p_adjusted": difference.p_adjusted}
        known = {name: value for name, value in metrics.items() if value is not None}
        runs.summarise(cell.index, cell.info.axes | cell.chosen, known, len(cell.finals) == seeds)
    runs.conclude(
        [path for path in page.files(summary.recorded.folder) if path.exists()],
        page.stamp(summary),
        summary.complete,
    )
