"""The driver's side of a sweep on Ray: which trial starts next, and what its worker's messages mean.

Tune calls it through the small classes in `tune`, always on the driver's main thread.
"""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import ray

from sweeper.execution import gpus, resources
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.file_server import start_file_server
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.isolation import KILLED_FOR_MEMORY
from sweeper.execution.losses import Attempt, Fate, Losses
from sweeper.execution.packing import Packing
from sweeper.execution.resources import Node, ResourceRequest
from sweeper.execution.running import LESS_MEMORY, OUT_OF_MEMORY
from sweeper.execution.settings import TrialSettings
from sweeper.execution.worker import Assignment, Driver, Opaque
from sweeper.records import TrialResult

TICK_SECONDS = 0.2
INVENTORY_SECONDS = 2.0
PENDING_SECONDS = 0.5  # a trial that has waited this long for an actor is not merely being handed to one
GPU_TYPE_PREFIX = "accelerator_type:"  # of the resource by which Ray names a node's kind of GPU
LOW_MEMORY = "running low on memory"  # in the error of a worker that Ray's memory monitor ended
ENDED_FOR_MEMORY = "A worker died: Ray ended it, since its node ran low on memory."
MORE_ROOM = "A node ran out of memory. Its trials are tried again, and the largest with fewer others beside it."
JOB_ENDED = "A worker job has ended. Its trials go on elsewhere, from their checkpoints."
NO_GPUS_KNOWN = (
    "No node with a GPU is known, so trials run without one until such a node joins. resources.gpus=1 waits for it."
)


class Cluster(Protocol):
    """The nodes of a Ray cluster."""

    def present(self) -> list[Node]:
        """Return the nodes that are up."""

    def addable(self) -> list[Node]:
        """Return one node of each kind that the autoscaler may add."""


@runtime_checkable
class QueuedCluster(Cluster, Protocol):
    """A cluster whose nodes are jobs in a queue, which the launch asks for itself."""

    @property
    def typical(self) -> Node:
        """The resources of one such node."""

    def want(self, count: int, busy_nodes: Collection[str]) -> None:
        """Say how many nodes the trials need, and which nodes run one."""

    def fate(self, node_id: str | None, failed_at: float) -> Fate | None:
        """Return what had become of a node's job when one of its trials failed, or None until that is known."""


class EndOfRun(Exception):
    """Raised through Tune to end its run, because the sweep is done or interrupted."""


@dataclass
class _Submitted:
    """A trial that Tune has been given, and that has no result yet."""

    attempt: Attempt
    assignment: Opaque[Assignment]
    since: float = field(default_factory=time.monotonic)
    memory_gb: float = 0.0
    """This is what its processes held when they were last measured."""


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
        self._queue = nodes if isinstance(nodes, QueuedCluster) else None
        self._losses = Losses(self._queue.fate) if self._queue else None
        self._interrupts = interrupts
        self._spec = dispatcher.plan.spec
        is_unstated = not all(cell.base.checked.memory_gb for cell in dispatcher.plan.cells)
        measures_gpu = self._spec.resources.gpus is None and is_unstated
        self._settings = replace(TrialSettings.of_plan(dispatcher.plan), measures_gpu=measures_gpu)
        # Ray leaves GPUs in view of a trial that asks for none. Those of a kind that we cannot list stay in view.
        self._hides_gpus = not isinstance(nodes, Node) or bool(nodes.gpus) or self._spec.resources.gpus == 0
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
        if self._is_local or self._queue:
            # This skips Tune's clean-up, which would wait for a private Ray that the same signal may have ended.
            self._interrupts.check()
        if self._dispatcher.done or self._interrupts.asked:
            raise EndOfRun
        self._dispatcher.check_deadline()
        now = time.monotonic()
        if now - self._last_inventory > INVENTORY_SECONDS:
            self._last_inventory = now
            self._update_nodes(must_fit=self._queue is not None)
            self._cancel_outdated()
            self._ask_queue()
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
        gpu_ids = () if self._hides_gpus and not request.gpus else None
        settings = replace(self._settings, threads=spec.threads, gpu_ids=gpu_ids)
        assignment = Opaque(Assignment(spec, self._spec.trial.timeout, settings, self._driver))
        attempt = Attempt(spec.slot, has_folder=spec.folder.exists if spec.folder else lambda: False)
        self._submitted[trial_id] = _Submitted(attempt, assignment)
        return {"assignment": assignment, "resources": self._bundle(request)}

    def on_step(self, trial_id: str, step: dict[str, Any]) -> bool:
        """Take in what a worker's step returned, and return whether its Tune trial should stop."""
        messages = step["messages"].take()
        submitted = self._submitted.get(trial_id)
        if submitted is None:
            was_cancelled = trial_id not in self._idle
            return was_cancelled or self._free_actor_if_wanted(trial_id)
        attempt = submitted.attempt
        if attempt.node_id is None:
            self._on_start(attempt, step["node_id"], step["gpu_ids"])
        submitted.memory_gb = step["gb"]
        for kind, payload in messages:
            if kind == "result":
                self._finish(trial_id, payload)
                return self._free_actor_if_wanted(trial_id)
            attempt.on_message(kind, payload)
            self._dispatcher.receive(attempt.slot, kind, payload)
        return False

    def on_worker_died(self, trial_id: str, reason: str) -> None:
        """Record that a trial was lost with its worker. The schedule decides whether to try it again."""
        self._idle.discard(trial_id)
        if trial_id not in self._submitted:
            return
        error = "A worker died: the system ended it, or its node left."
        if LOW_MEMORY in reason:
            error = f"{ENDED_FOR_MEMORY} {LESS_MEMORY}"
        self._finish(trial_id, TrialResult("failed", error=error, log=reason, lost=True))

    def on_low_memory(self, reason: str) -> None:
        """Take back all trials, after Ray's memory monitor has ended a worker and with it Tune's run.

        Only the largest trial on the node that `reason` names can be at fault. The others use up no retry.
        """
        started = [key for key, trial in self._submitted.items() if trial.attempt.node_id]
        on_that_node = [key for key in started if str(self._submitted[key].attempt.node_id) in reason]
        if suspects := on_that_node or started or list(self._submitted):
            self.on_worker_died(max(suspects, key=lambda key: self._submitted[key].memory_gb), reason)
        for trial_id in list(self._submitted):
            self._take_back(trial_id)
        self._idle.clear()
        self.pending.clear()

    def _on_start(self, attempt: Attempt, node_id: str, gpu_ids: str) -> None:
        """Take note of where a trial runs."""
        attempt.node_id = node_id
        attempt.began = time.monotonic()
        self._packing.runs_on(attempt.slot, (node_id, gpu_ids))
        if self._losses is not None:
            self._losses.on_start(attempt)

    def _finish(self, trial_id: str, result: TrialResult) -> None:
        """Record a trial's result, unless it has failed for want of something that it can be given."""
        if result.error.startswith((ENDED_FOR_MEMORY, KILLED_FOR_MEMORY)) and self._was_crowded(trial_id):
            self._dispatcher.note(MORE_ROOM)
            self._take_back(trial_id)
            return
        submitted = self._submitted.pop(trial_id)
        submitted.assignment.take()
        slot = submitted.attempt.slot
        failed = result.state == "failed"
        out_of_memory = result.error.startswith(OUT_OF_MEMORY)
        peak_gb = result.environment.get(gpus.PEAK_MEMORY_KEY)
        if self._packing.release(slot, peak_gb, failed and not result.lost, out_of_memory):
            cause = "ran out of memory" if out_of_memory else "failed without a GPU"
            self._dispatcher.note(f"A trial {cause}. It is tried again with a larger share of a GPU.")
            self._dispatcher.requeue(slot)
        elif failed and self._losses is not None:
            self._losses.hold(submitted.attempt, result)
        else:
            self._dispatcher.finish(slot, result)

    def _was_crowded(self, trial_id: str) -> bool:
        """Return whether a trial that was killed for memory shared its node. If so, it will share it with fewer."""
        attempt = self._submitted[trial_id].attempt
        on_its_node = sum(other.attempt.node_id in (attempt.node_id, None) for other in self._submitted.values())
        return self._packing.give_more_room(attempt.slot, on_its_node)

    def _ask_queue(self) -> None:
        """Tell the queue how many nodes are needed, and settle the failures whose cause it now knows."""
        if self._queue is None or self._losses is None:
            return
        busy_nodes = {trial.attempt.node_id for trial in self._submitted.values() if trial.attempt.node_id}
        self._queue.want(self._packing.nodes_wanted(self._queue.typical), busy_nodes)
        for slot, result in self._losses.settled():
            if result is None:
                self._dispatcher.note(JOB_ENDED)
                self._dispatcher.requeue(slot)
            else:
                self._dispatcher.finish(slot, result)

    def _take_back(self, trial_id: str) -> None:
        """Return a trial to the schedule. Should its Tune trial still get an actor, it finds nothing to do."""
        submitted = self._submitted.pop(trial_id)
        submitted.assignment.take()
        self._packing.release(submitted.attempt.slot)
        self._dispatcher.requeue(submitted.attempt.slot)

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
            if self._packing.outdated(self._submitted[trial_id].attempt.slot):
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
        is_declared = self._queue is not None or all(math.isfinite(node.memory_gb) for node in addable)
        self._reserves_memory = not self._is_local and is_declared
        if must_fit:
            resources.check(self._packing.whole, present + addable, on_cluster=not self._is_local)
        if self._queue is None and (reason := resources.shortfall(self._packing.whole, present)):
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
