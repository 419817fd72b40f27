"""What each trial gets, and how many run at once."""

import math
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeper.errors import Refusal
from sweeper.execution import cards
from sweeper.plan.cells import Plan

USABLE_MEMORY = 0.85


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    memory_gb: float
    """Infinite where a node is yet to be added, and its kind does not say."""
    card: str | None = None
    """Ray's name for its kind of card."""
    card_gb: float | None = None


@dataclass(frozen=True)
class Share:
    """One trial's resources."""

    cpus: float
    gpus: float
    memory_gb: float
    card: str | None = None
    """The kind that it must get."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def slots(self, node: Node) -> int:
        if self.card not in (None, node.card):
            return 0
        # A fraction of a GPU comes from one card: 0.4 packs two on each.
        by_gpu = (
            node.gpus * int(1 / self.gpus + 1e-9)
            if 0 < self.gpus < 1
            else node.gpus / self.gpus
            if self.gpus
            else math.inf
        )
        return int(
            min(node.cpus / self.cpus, by_gpu, node.memory_gb / self.memory_gb if self.memory_gb else math.inf) + 1e-9
        )


def _limit(name: str) -> list[str]:
    with suppress(OSError):
        return Path("/sys/fs/cgroup", name).read_text().split()
    return ["max"]


def this_machine() -> Node:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (quota := _limit("cpu.max"))[0] != "max":
        cpus = max(1, min(cpus, int(quota[0]) // int(quota[1])))
    memory = psutil.virtual_memory().total
    if (limit := _limit("memory.max"))[0] != "max":
        memory = min(memory, int(limit[0]))
    gpus = cards.count()
    return Node(cpus, gpus, USABLE_MEMORY * memory / 1e9, card_gb=cards.smallest_gb() if gpus else None)


def described(share: Share) -> str:
    """This machine, and a trial's part of it, in words."""
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    card = f" and at most {share.gpus:g} {' or '.join(dict.fromkeys(cards.names()))}" if share.gpus else ""
    return f"{share.threads} core{'s' * (share.threads > 1)} ({processor}){card} each"


def share_for(plan: Plan, nodes: Sequence[Node], local: bool) -> Share:
    """Unless told: a GPU each where there are any, and one core, or more where cores would otherwise idle.

    `Packing` then divides the cards. The choice ignores what is already in the ledger and `resources.parallel`, since
    threads can alter last digits.
    """
    asked = plan.spec.resources
    gpus = asked.gpus if asked.gpus is not None else float(any(node.gpus for node in nodes))
    if gpus > 1 and gpus != int(gpus):
        raise Refusal(f"resources.gpus={gpus:g}: above 1, use a whole number.")
    memory = asked.memory_gb
    if memory is None:  # an estimate limits how many run at once, but never refuses
        largest = max((node.memory_gb for node in nodes if node.cpus and node.gpus >= gpus), default=0)
        memory = min(max(cell.base.checked.memory_gb for cell in plan.cells), largest)
    cpus = asked.cpus or 1.0
    if local and asked.cpus is None:
        at_once = min(Share(1, gpus, memory).slots(nodes[0]), plan.manifest.planned)
        cpus = nodes[0].cpus // max(1, at_once)
    return Share(cpus, gpus, memory)


def shortfall(share: Share, nodes: Sequence[Node]) -> str | None:
    """Why no node can run a trial, if none can."""
    if any(share.slots(node) for node in nodes):
        return None
    holder = "this machine has" if len(nodes) == 1 else "no node has more than"
    for name in ("gpus", "cpus", "memory_gb"):
        wanted, most = getattr(share, name), max((getattr(node, name) for node in nodes), default=0)
        if wanted > most:
            return f"resources.{name}={wanted:g}, but {holder} {most:.3g}"
    return f"No node has {share.cpus:g} CPUs, {share.gpus:g} GPUs and {share.memory_gb:.3g} GB together"


def check(share: Share, nodes: Sequence[Node]) -> None:
    if reason := shortfall(share, nodes):
        raise Refusal(f"{reason}. Ask for less, or use a cluster that has it.")
