"""The first step of a launch: take hold of the sweep's folder, and work out from the ledger what is left to run."""

import functools
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sweeper import storage
from sweeper.config.spec import seconds_in
from sweeper.errors import Refusal
from sweeper.execution import resources
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.resources import ResourceRequest
from sweeper.objectives.command.objective import Command
from sweeper.objectives.command.working_folder import tidy
from sweeper.objectives.imports import PACKAGE
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan
from sweeper.planning import lineage_of, local_resources
from sweeper.records import Listener
from sweeper.search.schedule import Schedule
from sweeper.store import provenance
from sweeper.store.folder import read_attachment
from sweeper.store.outputs import OutputKeeper
from sweeper.store.project_history import ProjectHistory
from sweeper.store.recorder import Recorder
from sweeper.store.remote import RemoteWorkspace
from sweeper.store.weights import Weights
from sweeper.store.workspace import Workspace
from sweeper.views import Views

REPORT_SECONDS = 20.0  # kept back from `time=` for writing the report, but at most a tenth of it


@dataclass(frozen=True)
class OpenSweep:
    """A sweep whose folder this process holds, with the parts that the later steps of a launch use."""

    plan: Plan
    request: ResourceRequest | None
    """This is what the largest trial gets on this machine, or None if a cluster runs the trials."""
    interrupts: Interrupts
    recorder: Recorder
    schedule: Schedule
    dispatcher: Dispatcher
    views: Views


def open_sweep(plan: Plan, listener: Listener, fresh: bool, stack: ExitStack) -> OpenSweep:
    """Open a sweep for a launch. It stays open until `stack` is closed."""
    deadline = _deadline(plan)
    local = local_resources(plan)
    request = local[0] if local else None
    workspace = Workspace(plan.folder.parent)
    stack.enter_context(workspace.held(plan.folder))
    interrupts = stack.enter_context(Interrupts().installed())
    listener.planned(plan.manifest, plan.folder)
    _record_version(plan, workspace, listener)

    recorder = Recorder(plan)
    views = Views(plan, recorder, listener)
    stack.callback(views.abandon)
    note_once = functools.cache(listener.note)
    ledger = workspace.pinned_ledger(plan.folder, fresh)
    ledger.on_damage = lambda path: note_once(f"{path} is damaged; only that record will be redone.")
    keepers = [_open_command(plan, plan.source.command, workspace, listener, stack)] if plan.source.command else []
    schedule = Schedule(
        plan,
        ledger,
        [recorder, *keepers, listener, *views.listeners],
        functools.partial(read_attachment, workspace.root),
    )

    origin: dict[str, str] = {}
    if not schedule.done:
        _copy_inputs(plan, stack)
    if not schedule.done or not provenance.launches(plan.folder) or _accepted_files(plan):
        origin = _record_provenance(plan, request)

    def tick() -> None:
        listener.waiting()
        views.update(schedule)

    dispatcher = Dispatcher(schedule, Weights(ledger), origin, tick, deadline)
    recorder.open()
    if storage.is_address(plan.spec.out):
        _keep_remote_current(plan, recorder, listener, stack)
    return OpenSweep(plan, request, interrupts, recorder, schedule, dispatcher, views)


def _deadline(plan: Plan) -> float:
    """Return the time on the monotonic clock at which trials must stop, so that the launch keeps to its `time=`."""
    seconds = seconds_in(plan.spec.time)
    if not seconds:
        return float("inf")
    return time.monotonic() + seconds - min(REPORT_SECONDS, seconds / 10)


def _record_version(plan: Plan, workspace: Workspace, listener: Listener) -> None:
    """Record which code an objective's own `version` stands for, and warn if it stood for other code before."""
    lineage = lineage_of(plan.source, plan.objective, workspace.root)
    if lineage is None:
        return
    with workspace.lock:
        code_has_changed = lineage.record(plan.resolve.version)
    if code_has_changed:
        listener.note(
            f"The objective's code has changed, but still says version={lineage.version}, so earlier "
            "results are reused. Raise it if they would differ."
        )


def _open_command(plan: Plan, command: Command, workspace: Workspace, listener: Listener, stack: ExitStack) -> Listener:
    """Record the state of a command's files, and return the listener that bounds what its trials write."""
    project = command.project
    with workspace.lock:
        ProjectHistory(workspace.root, plan.source.version).record(project.state(), project.accepted)
    # What the trials of a launch that was killed have written goes back to them, as will that of this one's.
    tidy(project.scratch.parent)
    stack.callback(tidy, project.scratch.parent)
    keeper = OutputKeeper(plan.folder, plan.spec.keep.gb)
    stack.callback(keeper.tell, listener.note)
    return keeper


def _accepted_files(plan: Plan) -> list[str]:
    """Return the files whose changes `--keep-results` has accepted, now or earlier."""
    return plan.source.command.project.accepted_files() if plan.source.command else []


def _copy_inputs(plan: Plan, stack: ExitStack) -> None:
    """Keep copies of the input files for the length of the launch, in case the originals are edited meanwhile."""
    copies = plan.folder / ".inputs"
    shutil.rmtree(copies, ignore_errors=True)
    stack.callback(shutil.rmtree, copies, ignore_errors=True)
    plan.resolve.inputs.copy_into(copies)
    plan.resolve.live = True


def _record_provenance(plan: Plan, request: ResourceRequest | None) -> dict[str, str]:
    """Keep the code, versions and hardware of this launch with the sweep. Return what each trial's record cites."""
    hardware = resources.describe(request) if request else "the nodes of a Ray cluster"
    project = _project_folder(plan.source)
    inputs = plan.source.command.project.file_digests() if plan.source.command else plan.resolve.inputs.digests
    return provenance.record_launch(plan.folder, plan.source.texts(), project, inputs, hardware, _accepted_files(plan))


def _project_folder(source: Source) -> Path:
    """Return the folder whose git commit is recorded: that of the user's code, or else sweeper's."""
    if source.command:
        return source.command.folder
    if file := source.path or next(iter(source.code.files), None):
        return file.parent
    return Path.cwd() if source.is_user_code else PACKAGE


def _keep_remote_current(plan: Plan, recorder: Recorder, listener: Listener, stack: ExitStack) -> None:
    """Upload the workspace to the address in `out=`, now and for the length of the launch."""
    try:
        stack.enter_context(RemoteWorkspace(plan.spec.out).syncing(listener.note))
    except Refusal:
        recorder.close("interrupted")
        raise
