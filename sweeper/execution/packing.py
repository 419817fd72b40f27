"""Which part of which GPU each trial gets, and whether there is room for it now. This keeps count; Ray places."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sweeper.execution import resources
from sweeper.execution.resources import ROUNDING, Node, ResourceRequest
from sweeper.plan.cells import Plan
from sweeper.records import Slot, TrialSpec

FRACTIONS = (0.125, 0.25, 0.5, 1.0)  # few, since an actor is reused only for an equal request
ASSUMED_GPU_GB = 16.0  # until a node has said
ALLOCATOR_MARGIN = 1.25
CONTEXT_GB = 1.0  # CUDA's own state in each process
JUST_ABOVE = 1 + 1e-6
LEAST_AWAITED = 16  # trials left pending beyond today's slots, as a request to the autoscaler
MOST_PASSED_OVER = 64  # trials that may wait while a later one, which suits another type of GPU, starts

GpuType = str | None
"""Ray's name for a type of GPU, or None where all nodes count as alike."""


@dataclass
class _Pool:
    """Nodes whose GPUs count as alike."""

    gpu_gb: float
    present: list[Node]
    addable: list[Node]
    least_fraction: float
    """A smaller fraction would crowd some GPUs while others stay idle."""
    slots: dict[tuple[ResourceRequest, bool], int] = field(default_factory=dict)
    """This caches `Packing._slots`."""


class Packing:
    """Sizes each trial's resource request, and lets a trial start only when its pool of nodes has room."""

    def __init__(self, plan: Plan, trials: int, local: bool) -> None:
        """`trials` is the number that are still to run, and `local` says that this machine is the only node."""
        self.whole = ResourceRequest(1, 0, 0)
        """This is a trial's request before GPUs are divided."""
        self._plan = plan
        self._local = local
        self._asked = plan.spec.resources
        self._most_parallel = self._asked.parallel or math.inf
        self._expected_parallel = max(1, min(trials, self._most_parallel))
        self._pools: dict[GpuType, _Pool] = {}
        self._waiting: deque[TrialSpec] = deque()
        self._placed: dict[Slot, ResourceRequest] = {}
        self._placed_counts: Counter[ResourceRequest] = Counter()
        self._given_gb: dict[Slot, float] = {}
        self._needed_gb = {index: cell.base.checked.memory_gb for index, cell in enumerate(plan.cells)}
        """This is each cell's GPU memory, as estimated or measured, and 0 while it is unknown."""
        self._too_little_gb: dict[int, float] = {}
        """This is the most GPU memory with which a cell's trial has run out."""

    def update_nodes(self, present: Sequence[Node], addable: Sequence[Node] = ()) -> None:
        """Take note of the nodes that are up, and of the kinds that the autoscaler may add."""
        whole = resources.request_for(self._plan, [*present, *addable], self._local)
        if whole.gpus >= self.whole.gpus:  # a sweep that has once had GPUs waits for them, and does not go on without
            self.whole = whole
        present = [node for node in present if self.whole.slots(node)]
        addable = [node for node in addable if self.whole.slots(node)]
        gpu_types = {node.gpu_type for node in (*present, *addable)}
        if not self.whole.gpus or len(gpu_types) <= 1 or None in gpu_types:
            gpu_types = {None}
        pools = {gpu_type: self._make_pool(gpu_type, present, addable) for gpu_type in gpu_types}
        self._pools = dict(sorted(pools.items(), key=lambda item: (item[1].gpu_gb, str(item[0]))))

    def requests(self, cell: int) -> list[ResourceRequest]:
        """Return a cell's request on each type of GPU that is large enough, smallest first, or else on the largest."""
        needed_gb = self._too_little_gb.get(cell, 0) * JUST_ABOVE
        if self._needed_gb[cell]:
            needed_gb = max(needed_gb, ALLOCATOR_MARGIN * self._needed_gb[cell] + CONTEXT_GB)
        large_enough = [gpu_type for gpu_type, pool in self._pools.items() if pool.gpu_gb >= needed_gb]
        largest = list(self._pools)[-1:]
        return [self._request(gpu_type, cell, needed_gb) for gpu_type in large_enough or largest]

    def has_waiting(self, next_ready: Callable[[], TrialSpec | None]) -> bool:
        """Return whether any trial is ready to start, with or without room for it."""
        return self._waiting_trial(0, next_ready) is not None

    def next(self, next_ready: Callable[[], TrialSpec | None]) -> tuple[TrialSpec, ResourceRequest] | None:
        """Place the first ready trial for which there is room, and return it with its request.

        A trial that finds no room waits, and keeps later ones off the GPUs that it needs.
        """
        if len(self._placed) >= self._most_parallel:
            return None
        open_types = {gpu_type for gpu_type in self._pools if self._load(gpu_type, awaited=True) < 1 - ROUNDING}
        for position in range(MOST_PASSED_OVER):
            spec = self._waiting_trial(position, next_ready) if open_types else None
            if spec is None:
                break
            requests = [request for request in self.requests(spec.slot.cell) if request.gpu_type in open_types]
            if request := self._first_with_room(requests):
                del self._waiting[position]
                self._place(spec.slot, request)
                return replace(spec, threads=request.threads, gpus=request.gpus), request
            open_types -= {request.gpu_type for request in requests}
        return None

    def outdated(self, slot: Slot) -> bool:
        """Return whether the nodes have changed so that a placed trial would now ask for something else."""
        return self._placed[slot] not in self.requests(slot.cell)

    def release(self, slot: Slot, peak_gb: float | None = None, out_of_memory: bool = False) -> bool:
        """Free a trial's room and learn from its use of memory. Return whether it ran out and can be given more."""
        request = self._placed.pop(slot)
        self._placed_counts -= Counter([request])
        given_gb = self._given_gb.pop(slot)
        if peak_gb and not self._plan.cells[slot.cell].base.checked.memory_gb:
            self._needed_gb[slot.cell] = max(self._needed_gb[slot.cell], peak_gb)
        if not (out_of_memory and request.gpus):
            return False
        self._too_little_gb[slot.cell] = max(given_gb, self._too_little_gb.get(slot.cell, 0))
        return any(pool.gpu_gb > given_gb * JUST_ABOVE for pool in self._pools.values())

    def _make_pool(self, gpu_type: GpuType, present: Sequence[Node], addable: Sequence[Node]) -> _Pool:
        """Return the pool of those nodes that have a type of GPU."""
        own_present = [node for node in present if gpu_type in (None, node.gpu_type)]
        own_addable = [node for node in addable if gpu_type in (None, node.gpu_type)]
        gpu_gb = self._pools[gpu_type].gpu_gb if gpu_type in self._pools else ASSUMED_GPU_GB
        gpu_gb = min((node.gpu_gb for node in own_present if node.gpu_gb), default=gpu_gb)
        # With 4 GPUs, and 8 cores or 8 trials, no more than 8 trials run at once: each may as well have half a GPU.
        cpus = self._asked.cpus or 1
        by_cores = min((node.gpus * cpus / node.cpus for node in (*own_present, *own_addable)), default=0)
        by_trials = sum(node.gpus for node in present) / self._expected_parallel
        affordable = [fraction for fraction in FRACTIONS if fraction <= max(by_cores, by_trials) + ROUNDING]
        return _Pool(gpu_gb, own_present, own_addable, least_fraction=max(affordable, default=0))

    def _request(self, gpu_type: GpuType, cell: int, needed_gb: float) -> ResourceRequest:
        """Return a cell's request on one type of GPU, with cores and memory in proportion to its fraction."""
        whole = replace(self.whole, gpu_type=gpu_type)
        pool = self._pools[gpu_type]
        fraction = self._fraction(pool, cell, needed_gb)
        if fraction is None:
            return whole
        cpus = self._asked.cpus or max(1, int(whole.cpus * min(1, fraction / whole.gpus)))
        memory_gb = whole.memory_gb
        if self._asked.memory_gb is None:
            memory_gb = min(memory_gb, fraction * pool.gpu_gb)
        return ResourceRequest(cpus, fraction, memory_gb, gpu_type)

    def _fraction(self, pool: _Pool, cell: int, needed_gb: float) -> float | None:
        """Return the fraction of a GPU that a cell's trial gets, or None if it gets the undivided request."""
        if self._asked.gpus is None:
            if not (self.whole.gpus and self._needed_gb[cell]):
                return None
            least = pool.least_fraction
        else:  # the user's own fraction stands until a trial has run out of memory with it
            least = self._asked.gpus
            needed_gb = self._too_little_gb.get(cell, 0) * JUST_ABOVE
            if not 0 < least < 1 or least * pool.gpu_gb >= needed_gb:
                return None
        enough = [fraction for fraction in FRACTIONS if fraction >= least and fraction * pool.gpu_gb >= needed_gb]
        return min(enough, default=1.0)

    def _waiting_trial(self, position: int, next_ready: Callable[[], TrialSpec | None]) -> TrialSpec | None:
        """Return the trial at a position in the waiting line, adding a ready one if the line ends there."""
        if position == len(self._waiting):
            spec = next_ready()
            if spec is None:
                return None
            self._waiting.append(spec)
        return self._waiting[position]

    def _place(self, slot: Slot, request: ResourceRequest) -> None:
        """Count a trial as holding its request."""
        self._placed[slot] = request
        self._placed_counts[request] += 1
        self._given_gb[slot] = min(1, request.gpus) * self._pools[request.gpu_type].gpu_gb

    def _first_with_room(self, requests: Sequence[ResourceRequest]) -> ResourceRequest | None:
        """Return the first request that fits on the present nodes, or else on those that are awaited."""
        for awaited in (False, True):
            for request in requests:
                slots = self._slots(request, awaited)
                if slots and self._load(request.gpu_type, awaited) + 1 / slots <= 1 + ROUNDING:
                    return request
        return None

    def _load(self, gpu_type: GpuType, awaited: bool) -> float:
        """Return the part of a pool, from 0 to 1, that placed trials take up."""
        load = 0.0
        for request, count in self._placed_counts.items():
            if gpu_type in (None, request.gpu_type):
                load += count / max(1, self._slots(request, awaited))
        return load

    def _slots(self, request: ResourceRequest, awaited: bool) -> int:
        """Return how many such requests fit into their pool.

        With `awaited`, add those that a growing cluster is asked for: as many again, and at least one node's.
        """
        pool = self._pools.get(request.gpu_type)
        if pool is None:
            return 0
        if (request, awaited) not in pool.slots:
            slots = sum(request.slots(node) for node in pool.present)
            on_new_node = max((request.slots(node) for node in pool.addable), default=0)
            if awaited and (on_new_node or self._plan.spec.ray.wait):
                slots += max(LEAST_AWAITED, slots, on_new_node)
            pool.slots[request, awaited] = max(slots, 1) if awaited else slots
        return pool.slots[request, awaited]
