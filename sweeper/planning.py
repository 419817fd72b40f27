"""From arguments to a plan, and what a plan would do here."""

import glob
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper import storage
from sweeper.cluster import connection
from sweeper.config import overrides
from sweeper.config.compose import compose
from sweeper.errors import Refusal
from sweeper.execution import resources
from sweeper.execution.packing import Packing
from sweeper.execution.resources import Share
from sweeper.objectives.snapshot import Snapshot
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan, make_plan
from sweeper.search.memory import InMemory
from sweeper.search.schedule import Schedule
from sweeper.store import remote
from sweeper.store.lineage import Lineage
from sweeper.store.workspace import Workspace
from sweeper.trial import Objective


def plan_sweep(
    arguments: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | Objective | None = None,
    here: bool = True,
) -> Plan:
    """Whatever then calls the plan's objective must do so under `plan.source.code.active()`.

    For a sweep that is to run `here`, a workspace at an address is fetched.
    """
    typed = [overrides.parse(argument) for argument in arguments]
    plan = _plan(typed, settings, function, here)
    # A command that the first release ran goes on meaning the sweep that it left in this workspace.
    named = plan.folder.parent.glob(f"{glob.escape(plan.folder.name[:-8])}*/spec.yaml")
    older = [spec.parent for spec in named if spec.read_bytes().startswith(b"format: 1\n")]
    if older and plan.spec.format > 1 and (plan.folder in older or not plan.folder.exists()):
        with suppress(Refusal):
            released = _plan([*typed, overrides.parse("format=1")], settings, function)
            return released if released.folder in older else plan
    return plan


def _plan(
    typed: list[overrides.Override], settings: Mapping[str, Any] | None, function: Any, fetches: bool = False
) -> Plan:
    with Snapshot().active():
        composed = compose(typed, settings, function)
        source, version = composed.source, composed.objective.version
        if fetches and storage.is_address(composed.spec.out):
            remote.fetched(composed.spec.out)
        if lineage := lineage_of(source, composed.objective, storage.local_workspace(composed.spec.out)):
            return make_plan(composed, lineage.key())
        return make_plan(composed, None if version is None else [source.name, version])


def lineage_of(source: Source, objective: Objective, root: Path) -> Lineage | None:
    """An installed module has a name that no other has."""
    if objective.version is None or not (source.path or source.pickled):
        return None
    return Lineage(root, source.name, objective.version, source.version, source.place)


def local_share(plan: Plan) -> tuple[Share, int] | None:
    """The largest trial's resources on this machine and how many run at once; None where a cluster will decide."""
    if plan.spec.runner == "ray" and connection.address_of(plan.spec.ray.address):
        return None
    if plan.source.command:
        plan.source.command.require_program()
    machine = resources.this_machine()
    share = resources.share_for(plan, [machine], local=True)
    resources.check(share, [machine])
    if plan.spec.runner == "inline":
        return share, 1
    (packing := Packing(plan, plan.manifest.planned, local=True)).survey([machine])
    share = max((packing.shares(cell)[0] for cell in range(len(plan.cells))), key=lambda share: share.gpus)
    return share, min(plan.spec.resources.parallel or plan.manifest.planned, share.slots(machine))


def dry_schedule(plan: Plan, fresh: bool) -> Schedule:
    return Schedule(plan, InMemory(Workspace(plan.folder.parent).ledger(plan.folder, fresh)))
