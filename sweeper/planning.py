"""Turns a launch's arguments into a plan, and says what that plan would do on this machine."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.cluster import connection
from sweeper.config import overrides
from sweeper.config.compose import Composed, compose
from sweeper.errors import Refusal
from sweeper.execution import resources
from sweeper.execution.packing import Packing
from sweeper.execution.resources import ResourceRequest
from sweeper.objectives.command.project import Project
from sweeper.objectives.snapshot import Snapshot
from sweeper.objectives.source import Source
from sweeper.plan.build import make_plan
from sweeper.plan.cells import Plan
from sweeper.report.wording import counted
from sweeper.search.memory import InMemoryLedger
from sweeper.search.schedule import Schedule
from sweeper.store import remote
from sweeper.store.folder import read_attachment
from sweeper.store.lineage import Lineage
from sweeper.store.migration import upgrade_spec
from sweeper.store.project_history import ProjectHistory, State
from sweeper.store.workspace import Workspace
from sweeper.trial import Objective

MAX_FILES_NAMED = 8


def plan_sweep(
    arguments: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | Objective | None = None,
    here: bool = True,
    keep_results: bool = False,
) -> Plan:
    """Return the checked plan for `key=value` arguments. `settings` and `function` come from `sweeper.run`.

    If the sweep is to run `here`, a workspace at an address is fetched. Whatever then calls the plan's objective must
    do so under `plan.source.code.active()`, so that it runs the code that was keyed. With `keep_results`, the changes
    to a command's files are accepted as harmless.
    """
    typed = [overrides.parse(argument) for argument in arguments]
    with connection.ray_import_settings(), Snapshot().active():
        composed = compose(typed, settings, function, upgrade_spec)
        if here and storage.is_address(composed.spec.out):
            remote.fetched(composed.spec.out)
        if composed.source.command:
            return _plan_command(composed, composed.source.command.project, keep_results)
        if keep_results:
            raise Refusal(
                "--keep-results is for commands. A function keeps its results through edits if its Objective has a "
                "version."
            )
        return make_plan(composed, _code_version(composed))


def _plan_command(composed: Composed, project: Project, keep_results: bool) -> Plan:
    """Return a command's plan. It warns of trials that changed files cost, or with `keep_results` reuses them."""
    version = composed.source.version
    history = ProjectHistory(storage.local_workspace(composed.spec.out), version)
    project.accepted = history.accepted
    plan = make_plan(composed, version)
    others = [state for state in history.states if project.changes_since(state)]
    if not others:
        return plan
    now = dry_schedule(plan, fresh=False)
    if now.done:
        return plan

    def trials_saved(earlier: State) -> int:
        """Return how many more trials would be reused if the files counted as they were."""
        project.accepted = project.accepting(earlier)
        try:
            return dry_schedule(make_plan(composed, version), fresh=False).counts.reused - now.counts.reused
        finally:
            project.accepted = history.accepted

    saved, earlier = max(((trials_saved(state), state) for state in others), key=lambda pair: pair[0])
    if saved <= 0:
        return plan
    changed = project.changes_since(earlier)
    files = ", ".join(changed[:MAX_FILES_NAMED])
    if len(changed) > MAX_FILES_NAMED:
        files += f" and {len(changed) - MAX_FILES_NAMED:,} more"
    trials = counted(saved, "trial")
    if not keep_results:
        warning = (
            f"Changed files: {files}. That costs {trials} that ran before. If no result can differ, add --keep-results."
        )
        return replace(plan, warnings=[*plan.warnings, warning])
    project.accepted = project.accepting(earlier)
    plan = make_plan(composed, version)
    return replace(
        plan, warnings=[*plan.warnings, f"The changes to {files} are accepted as harmless, which keeps {trials}."]
    )


def _code_version(composed: Composed) -> Any:
    """Return what stands for the objective's code in trial keys: its declared version, or else its hash."""
    source = composed.source
    objective = composed.objective
    if objective.version is None:
        return source.version
    lineage = lineage_of(source, objective, storage.local_workspace(composed.spec.out))
    if lineage:
        return lineage.key()
    return [source.name, objective.version]


def lineage_of(source: Source, objective: Objective, root: Path) -> Lineage | None:
    """Return the record that tells this objective from others in the workspace with its file name and version.

    An objective without a version needs none, nor does an installed module, whose name is unique.
    """
    is_installed = not source.path and not source.pickled
    if objective.version is None or is_installed:
        return None
    return Lineage(root, source.name, objective.version, source.version, source.place)


def local_resources(plan: Plan) -> tuple[ResourceRequest, int] | None:
    """Return the largest trial's resources on this machine and how many run at once, or None if a cluster decides."""
    if connection.runs_elsewhere(plan.spec):
        return None
    if plan.source.command:
        plan.source.command.require_program()
    machine = resources.this_machine()
    request = resources.request_for(plan, [machine], local=True)
    resources.check(request, [machine])
    if plan.spec.runner == "inline":
        return request, 1

    packing = Packing(plan, plan.manifest.planned, local=True)
    packing.update_nodes([machine])
    requests = [packing.requests(cell)[0] for cell in range(len(plan.cells))]
    largest = max(requests, key=lambda request: request.gpus)
    wanted_at_once = plan.spec.resources.parallel or plan.manifest.planned
    return largest, min(wanted_at_once, largest.slots(machine))


def dry_schedule(plan: Plan, fresh: bool) -> Schedule:
    """Return the plan's schedule over what the workspace has recorded. It writes nothing."""
    ledger = Workspace(plan.folder.parent).ledger(plan.folder, fresh)
    return Schedule(
        plan, InMemoryLedger(ledger), read_attachment=functools.partial(read_attachment, plan.folder.parent)
    )
