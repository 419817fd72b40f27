"""Which part of which card each trial gets, and whether there is room for it now. It only keeps count; Ray places."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sweeper.execution import resources
from sweeper.execution.resources import Node, Share
from sweeper.plan.cells import Plan
from sweeper.records import Slot, TrialSpec

FRACTIONS = (0.125, 0.25, 0.5, 1.0)  # few, since an actor is reused only for an equal share
ASSUMED_CARD_GB = 16.0  # until a node has said
MARGIN, CONTEXT_GB = 1.25, 1.0  # for the allocator's slack, and for CUDA's own state in each process
LEAST_AWAITED = 16  # trials left pending beyond today's slots, as a request to the autoscaler
MOST_WAITING = 64  # trials that are passed over for one that suits another kind of card
_ROUNDING = 1e-9


@dataclass
class _Pool:
    """Nodes whose cards count as alike."""

    card_gb: float
    present: list[Node]
    addable: list[Node]
    least: float = 0.0
    """A smaller fraction would crowd some cards while others stay idle."""
    slots: dict[tuple[Share, bool], int] = field(default_factory=dict)


class Packing:
    def __init__(self, plan: Plan, trials: int, local: bool) -> None:
        """`trials` are still to run."""
        self.plan, self.local, self.asked = plan, local, plan.spec.resources
        self.most = self.asked.parallel or math.inf
        self.at_once = max(1, min(trials, self.most))
        self.whole = Share(1, 0, 0)
        self.pools: dict[str | None, _Pool] = {}
        self.placed: dict[Slot, Share] = {}
        self.waiting: deque[TrialSpec] = deque()
        self._held: Counter[Share] = Counter()
        self._needed_gb = {index: cell.base.checked.memory_gb for index, cell in enumerate(plan.cells)}
        self._too_little_gb: dict[int, float] = {}
        self._given_gb: dict[Slot, float] = {}

    def survey(self, present: Sequence[Node], addable: Sequence[Node] = ()) -> None:
        """A sweep that has once had GPUs waits for them, and does not go on without."""
        whole = resources.share_for(self.plan, [*present, *addable], self.local)
        self.whole = whole = whole if whole.gpus >= self.whole.gpus else self.whole
        present, addable = ([node for node in nodes if whole.slots(node)] for nodes in (present, addable))
        kinds = {node.card for node in (*present, *addable)}
        by_kind = bool(whole.gpus) and len(kinds) > 1 and None not in kinds
        pools = {}
        for kind in kinds if by_kind else [None]:
            here, later = ([node for node in nodes if kind in (None, node.card)] for nodes in (present, addable))
            known = min((node.card_gb for node in here if node.card_gb), default=None)
            earlier = self.pools[kind].card_gb if kind in self.pools else ASSUMED_CARD_GB
            by_cores = min((node.gpus * (self.asked.cpus or 1) / node.cpus for node in (*here, *later)), default=0)
            by_trials = sum(node.gpus for node in present) / self.at_once
            least = max(f for f in (0, *FRACTIONS) if f <= max(by_cores, by_trials) + _ROUNDING)
            pools[kind] = _Pool(known or earlier, here, later, least)
        self.pools = dict(sorted(pools.items(), key=lambda item: (item[1].card_gb, str(item[0]))))

    def shares(self, cell: int) -> list[Share]:
        """On each kind of card that is large enough, the smallest first; or else on the largest."""
        measured = self._needed_gb[cell]
        needed = max(measured and MARGIN * measured + CONTEXT_GB, self._too_little_gb.get(cell, 0) * (1 + 1e-6))
        suited = [kind for kind, pool in self.pools.items() if pool.card_gb >= needed] or list(self.pools)[-1:]
        return [self._share(kind, cell, needed) for kind in suited]

    def _share(self, kind: str | None, cell: int, needed_gb: float) -> Share:
        whole, pool = replace(self.whole, card=kind), self.pools[kind]
        if self.asked.gpus is not None:
            least, needed_gb = self.asked.gpus, self._too_little_gb.get(cell, 0) * (1 + 1e-6)
            if not 0 < least < 1 or least * pool.card_gb >= needed_gb:
                return whole
        elif whole.gpus and self._needed_gb[cell]:
            least = pool.least
        else:
            return whole
        part = next((f for f in FRACTIONS if f >= least and f * pool.card_gb >= needed_gb), 1.0)
        cpus = self.asked.cpus or max(1, int(whole.cpus * min(1, part / whole.gpus)))
        memory = min(whole.memory_gb, part * pool.card_gb) if self.asked.memory_gb is None else whole.memory_gb
        return Share(cpus, part, memory, kind)

    def slots(self, share: Share, awaited: bool = True) -> int:
        """`awaited` counts in those that the cluster is asked to add: as many again, and at least one node's."""
        if (pool := self.pools.get(share.card)) is None:
            return 0
        if (share, awaited) not in pool.slots:
            present, added = sum(map(share.slots, pool.present)), max(map(share.slots, pool.addable), default=0)
            grows = awaited and bool(added or self.plan.spec.ray.wait)
            pool.slots[share, awaited] = max(present + grows * max(LEAST_AWAITED, present, added), awaited)
        return pool.slots[share, awaited]

    def _load(self, kind: str | None, awaited: bool) -> float:
        held = self._held.items()
        return sum(n / max(1, self.slots(share, awaited)) for share, n in held if kind in (None, share.card))

    def _room(self, share: Share, awaited: bool) -> bool:
        slots = self.slots(share, awaited)
        return bool(slots) and self._load(share.card, awaited) + 1 / slots <= 1 + _ROUNDING

    def next(self, ready: Callable[[], TrialSpec | None]) -> tuple[TrialSpec, Share] | None:
        """A trial for which there is room. One that finds none waits, and keeps later ones off the cards it needs."""
        free = {kind for kind in self.pools if self._load(kind, awaited=True) < 1 - _ROUNDING}
        for index in range(MOST_WAITING if len(self.placed) < self.most else 0):
            if not free:
                break
            if index == len(self.waiting):
                if (spec := ready()) is None:
                    break
                self.waiting.append(spec)
            spec = self.waiting[index]
            shares = [share for share in self.shares(spec.slot.cell) if share.card in free]
            if share := next((s for awaited in (False, True) for s in shares if self._room(s, awaited)), None):
                del self.waiting[index]
                self.placed[spec.slot] = share
                self._held[share] += 1
                self._given_gb[spec.slot] = min(1, share.gpus) * self.pools[share.card].card_gb
                return replace(spec, threads=share.threads, gpus=share.gpus), share
            free -= {share.card for share in shares}
        return None

    def outdated(self, slot: Slot) -> bool:
        """Whether the nodes have changed so that a trial, if it has not started, should ask for something else."""
        return self.placed[slot] not in self.shares(slot.cell)

    def release(self, slot: Slot, peak_gb: float | None = None, out_of_memory: bool = False) -> bool:
        """Returns whether a trial that ran out of memory can be given more."""
        self._held -= Counter([share := self.placed.pop(slot)])
        given = self._given_gb.pop(slot)
        if peak_gb and not self.plan.cells[slot.cell].base.checked.memory_gb:
            self._needed_gb[slot.cell] = max(self._needed_gb[slot.cell], peak_gb)
        if not (out_of_memory and share.gpus):
            return False
        self._too_little_gb[slot.cell] = max(given, self._too_little_gb.get(slot.cell, 0))
        return any(pool.card_gb > given * (1 + 1e-6) for pool in self.pools.values())
