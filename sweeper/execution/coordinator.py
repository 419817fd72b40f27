"""The driver's side of a sweep on Ray: which trial starts next, and what its worker's messages mean.

Tune calls it through the small classes in `tune`, always on the driver's main thread.
"""

import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import ray

from sweeper.execution import nvidia, resources
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.file_server import start_file_server
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.packing import Packing
from sweeper.execution.resources import Node, ResourceRequest
from sweeper.execution.running import LESS_MEMORY, OUT_OF_MEMORY
from sweeper.execution.settings import TrialSettings
from sweeper.execution.worker import Assignment, Driver, Opaque
from sweeper.records import Slot, TrialResult

TICK_SECONDS = 0.2
INVENTORY_SECONDS = 2.0
PENDING_SECONDS = 0.5  # a trial that has waited this long for an actor is not merely being handed to one
GPU_TYPE_PREFIX = "accelerator_type:"  # of the resource by which Ray names a node's kind of GPU
LOW_MEMORY = "running low on memory"  # in the error of a worker that Ray's memory monitor ended
NO_GPUS_KNOWN = (
    "No node with a GPU is known, so trials run without one until such a node joins. resources.gpus=1 waits for it."
)


class Cluster(Protocol):
    """The nodes of a Ray cluster."""

    def present(self) -> list[Node]:
        """Return the nodes that are up."""

    def addable(self) -> list[Node]:
        """Return one node of each kind that the autoscaler may add."""


class EndOfRun(Exception):
    """Raised through Tune to end its run, because the sweep is done or interrupted."""


@dataclass
class _Submitted:
    """A trial that Tune has been given, and that has no result yet."""

    slot: Slot
    assignment: Opaque[Assignment]
    since: float = field(default_factory=time.monotonic)
    node_id: str | None = None
    """This is known once its worker has reported."""


class Coordinator:
    """Feeds a dispatcher's trials to Tune, as far as there is room for them, and records what comes back."""

    def __init__(self, dispatcher: Dispatcher, nodes: Node | Cluster, interrupts: Interrupts, spool: Path) -> None:
        """`nodes` is the only node of a private Ray, or a cluster. Trials' large files arrive in `spool`."""
        self.pending: dict[str, Any] = {}
        """These are Tune's trials that have no actor yet, by id and oldest first. The scheduler keeps them."""
        self.failure: Exception | None = None
        """This is an error of the driver's own that `poll` is yet to raise."""
        self._dispatcher = dispatcher
        self._nodes = nodes
        self._is_local = isinstance(nodes, Node)
        self._interrupts = interrupts
        self._spec = dispatcher.plan.spec
        self._settings = TrialSettings.of_plan(dispatcher.plan)
        self._submitted: dict[str, _Submitted] = {}
        self._idle: set[str] = set()
        """These Tune trials have delivered their result, and only keep their actor alive."""
        self._actor_is_free = False
        self._last_tick = self._last_inventory = -math.inf
        self._packing = Packing(dispatcher.plan, dispatcher.schedule.left, local=self._is_local)
        self._update_nodes(must_fit=not self._spec.ray.wait)
        may_want_gpus = not self._is_local and self._spec.ray.wait and self._spec.resources.gpus is None
        if may_want_gpus and not self._packing.whole.gpus:
            dispatcher.note(NO_GPUS_KNOWN)
        file_server = None if self._is_local else start_file_server(spool)
        folder = Path.cwd()
        self._driver = Driver(ray.get_runtime_context().get_node_id(), folder, folder.stat().st_ino, spool, file_server)

    def poll(self) -> None:
        """Do the driver's periodic work, and raise if Tune is to stop."""
        if self.failure:
            raise self.failure
        if self._is_local:
            # This skips Tune's clean-up, which would wait for a private Ray that the same signal may have ended.
            self._interrupts.check()
        if self._dispatcher.done or self._interrupts.asked:
            raise EndOfRun
        self._dispatcher.check_deadline()
        now = time.monotonic()
        if now - self._last_inventory > INVENTORY_SECONDS:
            self._last_inventory = now
            self._update_nodes()
            self._cancel_outdated()
        if now - self._last_tick > TICK_SECONDS:
            self._last_tick = now
            self._dispatcher.tick()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """Return the Tune config of the next trial, or None if none should start now."""
        if self._idle and not self._actor_is_free:
            return None  # an idle actor is freed at its next step, which is far sooner than a new one would start
        self._actor_is_free = False
        placed = self._packing.next(self._dispatcher.next)
        if placed is None:
            return None
        spec, request = placed
        # Ray leaves the GPUs in view of a trial that asks for none.
        settings = replace(self._settings, threads=request.threads, hides_gpus=not request.gpus)
        assignment = Opaque(Assignment(spec, self._spec.trial.timeout, settings, self._driver))
        self._submitted[trial_id] = _Submitted(spec.slot, assignment)
        return {"assignment": assignment, "resources": self._bundle(request)}

    def on_step(self, trial_id: str, step: dict[str, Any]) -> bool:
        """Take in what a worker's step returned, and return whether its Tune trial should stop."""
        messages = step["messages"].take()
        submitted = self._submitted.get(trial_id)
        if submitted is None:
            was_cancelled = trial_id not in self._idle
            return was_cancelled or self._free_actor_if_wanted(trial_id)
        submitted.node_id = step["node_id"]
        for kind, payload in messages:
            if kind == "result":
                self._finish(trial_id, payload)
                return self._free_actor_if_wanted(trial_id)
            self._dispatcher.receive(submitted.slot, kind, payload)
        return False

    def on_worker_died(self, trial_id: str, reason: str) -> None:
        """Record that a trial was lost with its worker. The schedule decides whether to try it again."""
        self._idle.discard(trial_id)
        if trial_id not in self._submitted:
            return
        if LOW_MEMORY in reason:
            cause = f"Ray ended it, since its node ran low on memory. {LESS_MEMORY}"
        else:
            cause = "the system ended it, or its node left."
        self._finish(trial_id, TrialResult("failed", error=f"A worker died: {cause}", log=reason, lost=True))

    def on_low_memory(self, reason: str) -> None:
        """Take back all trials, after Ray's memory monitor has ended a worker and with it Tune's run.

        The trials on the node that `reason` names are lost. The others start again without using up a retry.
        """
        on_that_node = [key for key, trial in self._submitted.items() if trial.node_id and trial.node_id in reason]
        for trial_id in on_that_node or list(self._submitted):
            self.on_worker_died(trial_id, reason)
        for trial_id in list(self._submitted):
            self._take_back(trial_id)
        self._idle.clear()
        self.pending.clear()

    def _finish(self, trial_id: str, result: TrialResult) -> None:
        """Record a trial's result, unless it ran out of memory and can be given more."""
        submitted = self._submitted.pop(trial_id)
        submitted.assignment.take()
        peak_gb = result.environment.get(nvidia.PEAK_MEMORY_KEY)
        if self._packing.release(submitted.slot, peak_gb, out_of_memory=result.error.startswith(OUT_OF_MEMORY)):
            self._dispatcher.note("A trial ran out of memory. It is tried again with a larger share of a GPU.")
            self._dispatcher.requeue(submitted.slot)
        else:
            self._dispatcher.finish(submitted.slot, result)

    def _take_back(self, trial_id: str) -> None:
        """Return a trial to the schedule. Should its Tune trial still get an actor, it finds nothing to do."""
        submitted = self._submitted.pop(trial_id)
        submitted.assignment.take()
        self._packing.release(submitted.slot)
        self._dispatcher.requeue(submitted.slot)

    def _free_actor_if_wanted(self, trial_id: str) -> bool:
        """Return whether a Tune trial whose work is done should stop, or else keep its actor for a later trial."""
        self._idle.discard(trial_id)
        is_wanted = bool(self._waiting_for_actors()) or self._packing.has_waiting(self._dispatcher.next)
        is_spare = self._dispatcher.schedule.left <= len(self._submitted) + len(self._idle)
        if is_wanted or is_spare:
            self._actor_is_free = True
            return True
        self._idle.add(trial_id)
        return False

    def _waiting_for_actors(self) -> list[str]:
        """Return the ids of the trials that have been pending for a while."""
        cutoff = time.monotonic() - PENDING_SECONDS
        return [
            trial_id
            for trial_id, trial in self.pending.items()
            if trial.status == trial.PENDING
            and trial_id in self._submitted
            and self._submitted[trial_id].since < cutoff
        ]

    def _cancel_outdated(self) -> None:
        """Take back the pending trials that would ask for other resources, now that the nodes have changed."""
        for trial_id in self._waiting_for_actors():
            if self._packing.outdated(self._submitted[trial_id].slot):
                self._take_back(trial_id)

    def _update_nodes(self, must_fit: bool = False) -> None:
        """Tell the packing which nodes there are. With `must_fit`, refuse a sweep whose trials fit on none."""
        if isinstance(self._nodes, Node):
            present = [self._nodes]
            addable = []
        else:
            present = self._nodes.present()
            addable = self._nodes.addable()
        self._packing.update_nodes(present, addable)
        # The autoscaler adds no node for a resource that the node's kind does not declare.
        self._reserves_memory = not self._is_local and all(math.isfinite(node.memory_gb) for node in addable)
        if must_fit:
            resources.check(self._packing.whole, present + addable, on_cluster=not self._is_local)
        if reason := resources.shortfall(self._packing.whole, present):
            self._dispatcher.note(f"Waiting for the cluster to add a node: {reason}.")

    def _bundle(self, request: ResourceRequest) -> dict[str, float]:
        """Translate a resource request into Ray's names."""
        bundle = {"CPU": request.cpus}
        if request.gpus:
            bundle["GPU"] = request.gpus
        if request.memory_gb and self._reserves_memory:
            bundle["memory"] = int(request.memory_gb * 1e9)
        if request.gpu_type:
            bundle[f"{GPU_TYPE_PREFIX}{request.gpu_type}"] = 0.001
        return bundle
