"""A cluster's nodes: what Ray says of them, and what each says of itself when it is first seen."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sweeper.cluster import autoscaler
from sweeper.execution import cards
from sweeper.execution.process import versions
from sweeper.execution.resources import Node

CARD = "accelerator_type:"
HEAD = "node:__internal_head__"
FIRST_ANSWER_SECONDS = 60.0


@dataclass(frozen=True)
class _Account:
    card_gb: float | None
    versions: Mapping[str, str]
    addable: list[Mapping[str, float]]


def _account(gcs_address: str | None, gpus: float) -> _Account:
    addable = autoscaler.addable(gcs_address) if gcs_address else []
    return _Account(cards.smallest_gb() if gpus else None, versions(), addable)


def node_of(held: Mapping[str, float], card_gb: float | None = None) -> Node:
    card = next((name.removeprefix(CARD) for name in held if name.startswith(CARD)), None)
    return Node(held.get("CPU", 0), held.get("GPU", 0), held.get("memory", math.inf) / 1e9, card, card_gb)


def differing(theirs: Mapping[str, str]) -> str:
    """From this process's versions. sweeper itself is sent along, and a build's suffix such as +cpu may differ."""
    return ", ".join(
        f"{f'{name} {theirs[name]}' if name in theirs else f'no {name}'} (the driver has {ours})"
        for name, ours in versions().items()
        if name != "sweeper" and theirs.get(name, "").partition("+")[0] != ours.partition("+")[0]
    )


def alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def name_of(node: Mapping[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def pinned(node: Mapping[str, Any]) -> dict[str, Any]:
    """Ray's options for a task on that node."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}


class Census:
    def __init__(self, note: Callable[[str], None], check: Callable[[], None] = lambda: None) -> None:
        self.note = note
        self._accounts: dict[str, _Account] = {}
        self._asked: dict[str, Any] = {}
        self.wait(check)

    def wait(self, check: Callable[[], None] = lambda: None) -> None:
        """For the nodes that are there now, since trials are sized by them. `check` may end the wait."""
        deadline = time.monotonic() + FIRST_ANSWER_SECONDS
        while self.present() and any(self._asked.values()) and time.monotonic() < deadline:
            check()
            time.sleep(0.1)

    def _learn(self, node: Mapping[str, Any]) -> None:
        import ray

        context, held, key = ray.get_runtime_context(), node["Resources"], node["NodeID"]
        question = context.gcs_address if HEAD in held else None, held.get("GPU", 0)
        if key == context.get_node_id():
            self._accounts[key] = _account(*question)
        elif key not in self._asked:
            self._asked[key] = ray.remote(_account).options(**pinned(node)).remote(*question)
        elif self._asked[key] and ray.wait([self._asked[key]], timeout=0)[0]:
            answer, self._asked[key] = self._asked[key], None
            with suppress(ray.exceptions.RayError):  # a trial there will say what is wrong
                self._accounts[key] = account = ray.get(answer)
                if held.get("CPU") and (other := differing(account.versions)):
                    self.note(f"The node {name_of(node)} has {other}. Its results may differ from other nodes'.")

    def present(self) -> list[Node]:
        found = []
        for node in alive():
            if node["NodeID"] not in self._accounts:
                self._learn(node)
            account = self._accounts.get(node["NodeID"])
            found.append(node_of(node["Resources"], account.card_gb if account else None))
        return found

    def addable(self) -> list[Node]:
        return [node_of(held) for account in self._accounts.values() for held in account.addable]
