"""A launch from start to end: open the sweep, run what is missing, write the report, and let MLflow catch up."""

# `python -m sweeper.launch` hands over to the command line before the imports below, so that --help answers at once.
if __name__ == "__main__":
    import sys

    from sweeper.cli.main import main

    sys.exit(main(["launch", *sys.argv[1:]]))

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sweeper.cluster import connection
from sweeper.cluster.inventory import NodeInventory
from sweeper.errors import Refusal
from sweeper.execution import resources
from sweeper.execution.dispatch import OutOfTime
from sweeper.execution.inline import run_inline
from sweeper.execution.losses import NoWorkers
from sweeper.execution.resources import Node
from sweeper.execution.running import NO_ROOM
from sweeper.objectives.inputs import InputChanged
from sweeper.opening import OpenSweep, open_sweep
from sweeper.plan.cells import Plan
from sweeper.records import Listener
from sweeper.report.summary import Summary
from sweeper.search.schedule import Counts
from sweeper.store.folder import Recorded

if TYPE_CHECKING:
    from sweeper.execution.coordinator import Cluster

MAKE_ROOM = "Make room and launch again; what finished is kept."
GAVE_UP = "The first trials all failed alike, so the rest were not started (trial.give_up=0 runs them)."


@dataclass
class Launched:
    """What came of a launch."""

    counts: Counts = field(default_factory=Counts)
    status: str = "interrupted"
    """This is `finished`, `incomplete` or `interrupted`."""
    summary: Summary | None = None
    stopped: str | None = None
    """This says why the launch ended early, if it did."""


@contextmanager
def launch(plan: Plan, listener: Listener, fresh: bool = False) -> Iterator[Launched]:
    """Run the trials of a plan that the ledger lacks, or with `fresh` all of them, and report on the sweep.

    This yields as soon as the report is written, so that the caller can show it before MLflow is waited for.
    """
    with plan.source.code.active(), ExitStack() as stack:
        with _explaining_failure_to_open(plan):
            sweep = open_sweep(plan, listener, fresh, stack)
        launched = Launched(sweep.schedule.counts)
        with _recording_status(sweep, launched):
            launched.stopped = _run_missing_trials(sweep)
            _write_report(sweep, launched)
        yield launched
        _wait_for_mlflow(sweep)


@contextmanager
def _explaining_failure_to_open(plan: Plan) -> Iterator[None]:
    """Turn a folder that cannot be written to, or an input that has just changed, into a refusal."""
    try:
        yield
    except OSError as error:
        remedy = MAKE_ROOM if error.errno in NO_ROOM else "Choose another out=."
        raise Refusal(f"Cannot write to {plan.folder.parent}: {error.strerror}. {remedy}") from None
    except InputChanged as change:
        raise Refusal(str(change)) from None


@contextmanager
def _recording_status(sweep: OpenSweep, launched: Launched) -> Iterator[None]:
    """Take an interrupt as an orderly end, and write the launch's status to its folder however it ends."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):  # while Ray starts, its own handler turns SIGTERM into an exit
        launched.status = "interrupted"
        sweep.views.abandon(seconds=0)
    finally:
        sweep.recorder.close(launched.status)


def _run_missing_trials(sweep: OpenSweep) -> str | None:
    """Run the trials that are left. Return why they were stopped early, or None if they were not."""
    if sweep.schedule.done:
        return None
    if sweep.request and (unused := resources.why_gpus_go_unused(sweep.plan, [resources.this_machine()])):
        sweep.dispatcher.note(unused)
    reason = None
    try:
        if sweep.request and sweep.plan.spec.runner == "inline":
            sweep.views.start_mlflow()
            run_inline(sweep.dispatcher, sweep.request, sweep.interrupts)
        else:
            _run_on_ray(sweep)
    except OutOfTime:
        sweep.recorder.time_limit_hit = sweep.plan.spec.time
        reason = f"Stopped at time={sweep.plan.spec.time}. The same command goes on from here."
    except (InputChanged, NoWorkers) as cause:
        reason = str(cause)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        reason = f"Cannot write to {sweep.plan.folder.parent}: {error.strerror}. {MAKE_ROOM}"
    if sweep.schedule.queue.given_up and sweep.schedule.queue:
        return GAVE_UP
    return reason


def _run_on_ray(sweep: OpenSweep) -> None:
    """Run the trials on Ray."""
    with _ray_nodes(sweep) as (nodes, scratch):
        from sweeper.execution.tune import run_on_ray  # Ray reads its settings when it is imported

        sweep.interrupts.install()
        sweep.interrupts.check()
        run_on_ray(sweep.dispatcher, nodes, sweep.interrupts, scratch)
    sweep.interrupts.install()


@contextmanager
def _ray_nodes(sweep: OpenSweep) -> Iterator[tuple["Node | Cluster", Path]]:
    """Start a private Ray, or a head for Slurm's jobs, or join a cluster. Yield its nodes and a scratch folder."""
    spec = sweep.plan.spec
    if spec.cluster == "slurm":
        from sweeper.cluster.slurm.nodes import slurm_nodes

        with slurm_nodes(sweep.plan, sweep.dispatcher.note) as started:
            yield started
        return
    machine = resources.this_machine()
    with connection.connected(connection.address_of(spec.ray.address), machine) as scratch:
        sweep.interrupts.install()
        yield machine if sweep.request else NodeInventory(sweep.dispatcher.note, sweep.interrupts.check), scratch


def _write_report(sweep: OpenSweep, launched: Launched) -> None:
    """Summarise the results so far, write the report and the other views, and set the launch's status."""
    with sweep.interrupts.immediately():
        sweep.recorder.status("running")
        summary = Summary(Recorded.read(sweep.plan.folder))
        launched.summary = summary
        try:
            sweep.dispatcher.trim()
            sweep.views.write(summary, sweep.schedule)
        except OSError as error:
            launched.stopped = launched.stopped or f"Cannot write the report: {error.strerror}. {MAKE_ROOM}"
        launched.status = "finished" if summary.complete and not launched.stopped else "incomplete"
        sweep.views.publish(summary)


def _wait_for_mlflow(sweep: OpenSweep) -> None:
    """Wait for MLflow to catch up, unless the user has interrupted the launch or does so now."""
    with suppress(KeyboardInterrupt), sweep.interrupts.immediately():
        sweep.views.wait_for_mlflow()
