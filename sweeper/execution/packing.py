"""Which part of which GPU each trial gets, and whether there is room for it now. This keeps count; Ray places."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from sweeper.execution import gpu_demand, resources, spreading
from sweeper.execution.needs import JUST_ABOVE, CellNeeds, needs_of
from sweeper.execution.resources import ROUNDING, Node, ResourceRequest
from sweeper.execution.spreading import FRACTIONS
from sweeper.plan.cells import Plan
from sweeper.records import Slot, TrialSpec

ASSUMED_GPU_GB = 16.0  # until a node has said
LEAST_AWAITED = 16  # trials left pending beyond today's slots, as a request to the autoscaler
MOST_PASSED_OVER = 64  # trials that may wait while a later one, which suits another pool, starts
CORES = "cores"

PoolName = str | None
"""Ray's name for a type of GPU, None where all GPUs count as alike, or `CORES` for trials that take no GPU."""

NextReady = Callable[[], TrialSpec | None]


@dataclass
class _Pool:
    """Nodes that count as alike."""

    present: list[Node]
    addable: list[Node]
    gpu_gb: float = 0.0
    least_fraction: float = 0.0
    """This is the smallest useful share of a GPU. Below it, cores or trials run out before the GPUs are full."""
    slots: dict[tuple[ResourceRequest, bool], int] = field(default_factory=dict)
    """This caches `Packing._slots`."""


@dataclass
class _Placed:
    """A trial that holds room."""

    request: ResourceRequest
    reserved: ResourceRequest
    """This may be more than the request, to keep other trials off its GPU or its node."""
    given_gb: float
    gpu: Hashable | None = None
    """This is known once its worker has reported."""


class Packing:
    """Sizes each trial's resource request, and lets a trial start only when its pool of nodes has room."""

    def __init__(self, plan: Plan, trials: int, local: bool) -> None:
        """`trials` is the number that are still to run, and `local` says that this machine is the only node."""
        self.whole = ResourceRequest(1, 0, 0)
        """This is a trial's request before GPUs are divided."""
        self._without_gpu = self.whole
        self._plan = plan
        self._local = local
        self._asked = plan.spec.resources
        self._most_parallel = self._asked.parallel or math.inf
        self._expected_parallel = max(1, min(trials, self._most_parallel))
        self._needs = needs_of(plan)
        self._most_measured_gb: float | None = None
        self._pools: dict[PoolName, _Pool] = {}
        self._waiting: deque[TrialSpec] = deque()
        self._placed: dict[Slot, _Placed] = {}
        self._reserved_counts: Counter[ResourceRequest] = Counter()

    def update_nodes(self, present: Sequence[Node], addable: Sequence[Node] = ()) -> None:
        """Take note of the nodes that are up, and of those that may be added."""
        nodes = [*present, *addable]
        known = self._pools.get(CORES)
        if known and (known.present, known.addable) == (list(present), list(addable)):
            return
        had_gpus = bool(self.whole.gpus)
        if not had_gpus or any(node.gpus for node in nodes):  # a sweep that has once had GPUs waits for them
            self.whole = resources.request_for(self._plan, nodes, self._local)
        if self.whole.gpus and not had_gpus:
            asks_about_gpus = gpu_demand.asks_about_gpus(self._plan.source)
            for needs, may_use_gpu in zip(self._needs, gpu_demand.cells_that_may_use_gpus(self._plan)):
                needs.takes_gpu = may_use_gpu
                if asks_about_gpus:
                    needs.may_lose_gpu = False
        self._without_gpu = resources.request_with(0, self._plan, nodes, self._local) if self.whole.gpus else self.whole
        pools = self._gpu_pools(present, addable) if self.whole.gpus else {}
        self._pools = dict(sorted(pools.items(), key=lambda item: (item[1].gpu_gb, str(item[0]))))
        self._pools[CORES] = _Pool(list(present), list(addable))

    def requests(self, cell: int) -> list[ResourceRequest]:
        """Return a cell's request on each type of GPU that is large enough, smallest first, or else on the largest."""
        needs = self._needs[cell]
        if not (self.whole.gpus and needs.takes_gpu):
            return [self._without_gpu]
        gpu_types = [name for name in self._pools if name != CORES]
        large_enough = [name for name in gpu_types if self._pools[name].gpu_gb >= needs.gpu_gb]
        return [self._request(gpu_type, needs) for gpu_type in large_enough or gpu_types[-1:]]

    def has_waiting(self, next_ready: NextReady) -> bool:
        """Return whether any trial is ready to start, with or without room for it."""
        return self._waiting_trial(0, next_ready) is not None

    def next(self, next_ready: NextReady) -> tuple[TrialSpec, ResourceRequest] | None:
        """Place the first ready trial for which there is room, and return it with what to reserve for it.

        A trial that finds no room waits, and keeps later ones out of the pools that it needs.
        """
        if len(self._placed) >= self._most_parallel:
            return None
        open_pools = {name for name in self._pools if self._load(name, awaited=True) < 1 - ROUNDING}
        if self.whole.gpus and all(needs.takes_gpu for needs in self._needs):
            open_pools.discard(CORES)
        for position in range(MOST_PASSED_OVER):
            spec = self._waiting_trial(position, next_ready) if open_pools else None
            if spec is None:
                break
            cell = spec.slot.cell
            options = {self._least_to_reserve(request, cell): request for request in self.requests(cell)}
            if least := self._first_with_room([option for option in options if _pool_of(option) in open_pools]):
                request = options[least]
                reserved = self._spread(least, next_ready)
                del self._waiting[position]
                given_gb = min(1, reserved.gpus) * self._pools[_pool_of(reserved)].gpu_gb
                self._placed[spec.slot] = _Placed(request, reserved, given_gb)
                self._reserved_counts[reserved] += 1
                return replace(spec, threads=request.threads, gpus=request.gpus), reserved
            open_pools -= {_pool_of(option) for option in options}
        return None

    def runs_on(self, slot: Slot, gpu: Hashable) -> None:
        """Take note of the GPU that Ray has given a trial."""
        self._placed[slot].gpu = gpu

    def outdated(self, slot: Slot) -> bool:
        """Return whether a placed trial would now ask for something else."""
        return self._placed[slot].request not in self.requests(slot.cell)

    def nodes_wanted(self, node: Node) -> int:
        """Return how many nodes like this one the placed trials would fill."""
        least = Counter(self._least_to_reserve(placed.request, slot.cell) for slot, placed in self._placed.items())
        filled = sum(count / max(1, request.slots(node)) for request, count in least.items())
        return math.ceil(filled - ROUNDING)

    def release(
        self, slot: Slot, peak_gb: float | None = None, failed: bool = False, out_of_memory: bool = False
    ) -> bool:
        """Free a trial's room and learn from its end. Return whether it failed, and should run again with more GPU."""
        placed = self._placed.pop(slot)
        self._reserved_counts -= Counter([placed.reserved])
        needs = self._needs[slot.cell]
        if not placed.request.gpus:
            may_have_missed_gpu = failed and needs.has_lost_gpu
            if may_have_missed_gpu:
                needs.restore_gpu()
            return may_have_missed_gpu
        if out_of_memory:
            needs.too_little_gb = max(placed.given_gb, needs.too_little_gb)
            return any(pool.gpu_gb > placed.given_gb * JUST_ABOVE for pool in self._pools.values())
        if peak_gb is not None and not failed:
            self._most_measured_gb = max(self._most_measured_gb or 0, peak_gb)
            needs.observe(peak_gb)
        return False

    def give_more_room(self, slot: Slot, trials_on_node: int) -> bool:
        """Have a cell's trials share a node with half as many others, or return False if this one had it to itself."""
        placed = self._placed[slot]
        largest = self._most_cpus(placed.reserved)
        if trials_on_node <= 1 or placed.reserved.cpus >= largest:
            return False
        needs = self._needs[slot.cell]
        doubled = 2 * max(placed.reserved.cpus, largest // trials_on_node)
        needs.least_cpus = max(needs.least_cpus, doubled if 2 * doubled <= largest else largest)
        return True

    # Sizing.

    def _gpu_pools(self, present: Sequence[Node], addable: Sequence[Node]) -> dict[PoolName, _Pool]:
        """Return a pool for each type of GPU, or one for all if some node does not name its type."""
        present = [node for node in present if self.whole.slots(node)]
        addable = [node for node in addable if self.whole.slots(node)]
        gpu_types = {node.gpu_type for node in (*present, *addable)}
        if len(gpu_types) <= 1 or None in gpu_types:
            gpu_types = {None}
        return {gpu_type: self._make_pool(gpu_type, present, addable) for gpu_type in gpu_types}

    def _make_pool(self, gpu_type: PoolName, present: Sequence[Node], addable: Sequence[Node]) -> _Pool:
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
        return _Pool(own_present, own_addable, gpu_gb, least_fraction=max(affordable, default=0))

    def _request(self, gpu_type: PoolName, needs: CellNeeds) -> ResourceRequest:
        """Return a cell's request on one type of GPU, with cores and memory in proportion to its fraction."""
        whole = replace(self.whole, gpu_type=gpu_type)
        pool = self._pools[gpu_type]
        fraction = self._fraction(pool, needs)
        if fraction is None:
            return whole
        cpus = self._asked.cpus or max(1, int(whole.cpus * min(1, fraction / whole.gpus)))
        memory_gb = whole.memory_gb
        if self._asked.memory_gb is None:
            memory_gb = min(memory_gb, fraction * pool.gpu_gb)
        return ResourceRequest(cpus, fraction, memory_gb, gpu_type)

    def _fraction(self, pool: _Pool, needs: CellNeeds) -> float | None:
        """Return the fraction of a GPU that a cell's trial gets, or None if it gets the undivided request."""
        if self._asked.gpus is None:
            # As long as no trial has touched its GPU, those of an unmeasured cell are not expected to either.
            if needs.peak_gb is None and (self._most_measured_gb != 0 or needs.has_lost_gpu):
                return None
            least = pool.least_fraction
            needed_gb = needs.gpu_gb
        else:  # the user's own fraction stands until a trial has run out of memory with it
            least = self._asked.gpus
            needed_gb = needs.above_too_little_gb
            if not 0 < least < 1 or least * pool.gpu_gb >= needed_gb:
                return None
        enough = [fraction for fraction in FRACTIONS if fraction >= least and fraction * pool.gpu_gb >= needed_gb]
        return min(enough, default=1.0)

    def _least_to_reserve(self, request: ResourceRequest, cell: int) -> ResourceRequest:
        """Return a request with the cores that keep its node from being crowded, and whole GPUs if none is shared."""
        if least_cpus := self._needs[cell].least_cpus:
            request = replace(request, cpus=max(request.cpus, min(least_cpus, self._most_cpus(request))))
        pool = self._pools.get(_pool_of(request))
        if request.gpus and pool and any(node.gpus_are_exclusive for node in pool.present):
            request = replace(request, gpus=math.ceil(request.gpus))
        return request

    def _most_cpus(self, request: ResourceRequest) -> float:
        """Return the cores of the largest node that is up and suits a request."""
        return max((node.cpus for node in self._pools[CORES].present if request.slots(node)), default=0)

    def _spread(self, request: ResourceRequest, next_ready: NextReady) -> ResourceRequest:
        """Return a request with as much of a GPU as would otherwise idle. Its trial is still in the waiting line."""
        gpu_count = int(sum(node.gpus for node in self._pools[_pool_of(request)].present))
        if not 0 < request.gpus < 1 or gpu_count < 2:
            return request
        neighbours = [placed for placed in self._placed.values() if _pool_of(placed.reserved) == request.gpu_type]
        rooms = spreading.room_on_each(gpu_count, [(placed.gpu, placed.reserved.gpus) for placed in neighbours])
        most_trials = min(
            self._slots(request, awaited=False) - len(neighbours), self._most_parallel - len(self._placed)
        )
        trials = 1
        while trials < most_trials and self._waiting_trial(trials, next_ready):
            trials += 1
        spread = replace(request, gpus=spreading.fraction_to_reserve(request.gpus, rooms, trials))
        return spread if self._has_room(spread, awaited=False) else request

    # Keeping count.

    def _waiting_trial(self, position: int, next_ready: NextReady) -> TrialSpec | None:
        """Return the trial at a position in the waiting line, adding a ready one if the line ends there."""
        if position == len(self._waiting):
            spec = next_ready()
            if spec is None:
                return None
            self._waiting.append(spec)
        return self._waiting[position]

    def _first_with_room(self, requests: Sequence[ResourceRequest]) -> ResourceRequest | None:
        """Return the first request that fits on the present nodes, or else on those that are awaited."""
        for awaited in (False, True):
            for request in requests:
                if self._has_room(request, awaited):
                    return request
        return None

    def _has_room(self, request: ResourceRequest, awaited: bool) -> bool:
        """Return whether a request fits into its pool beside the placed trials."""
        slots = self._slots(request, awaited)
        return bool(slots) and self._load(_pool_of(request), awaited) + 1 / slots <= 1 + ROUNDING

    def _load(self, name: PoolName, awaited: bool) -> float:
        """Return the part of a pool, from 0 to 1, that placed trials take up. Every trial takes up `CORES`."""
        load = 0.0
        for request, count in self._reserved_counts.items():
            if name == CORES:
                load += count / max(1, self._slots(replace(request, gpus=0, gpu_type=None), awaited))
            elif request.gpus and name in (None, request.gpu_type):
                load += count / max(1, self._slots(request, awaited))
        return load

    def _slots(self, request: ResourceRequest, awaited: bool) -> int:
        """Return how many such requests fit into their pool.

        With `awaited`, add those that a growing cluster is asked for: as many again, and at least the addable nodes'.
        """
        pool = self._pools.get(_pool_of(request))
        if pool is None:
            return 0
        if (request, awaited) not in pool.slots:
            slots = sum(request.slots(node) for node in pool.present)
            on_new_nodes = sum(request.slots(node) for node in pool.addable)
            if awaited and (on_new_nodes or self._plan.spec.ray.wait):
                slots += max(LEAST_AWAITED, slots, on_new_nodes)
            pool.slots[request, awaited] = max(slots, 1) if awaited else slots
        return pool.slots[request, awaited]


def _pool_of(request: ResourceRequest) -> PoolName:
    """Return the name of the pool that a request is placed in."""
    return request.gpu_type if request.gpus else CORES
