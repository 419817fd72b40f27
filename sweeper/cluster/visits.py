"""Calling one function on a node of every kind that a cluster has, or can add."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sweeper.cluster import inventory
from sweeper.cluster.connection import restore_home
from sweeper.errors import cause
from sweeper.execution import cards
from sweeper.execution.packing import FRACTIONS
from sweeper.execution.process import environment
from sweeper.execution.resources import Node

Found = TypeVar("Found")


def _kind(node: Node) -> str:
    return f"{node.cpus:g} CPUs" + f", {node.gpus:g} × {node.card or 'GPU'}" * bool(node.gpus)


def _call(function: Callable[[Node], Found], node: Node) -> Found:
    restore_home()
    with environment({} if node.gpus else cards.HIDDEN):
        return function(node)


def on_each_kind(
    function: Callable[[Node], Found], addable: list[Node], seconds: float
) -> Iterator[tuple[str, Found | str]]:
    """Yields each node's name, with what the function returned or else why it did not."""
    import ray

    asked: dict[str, tuple[Node, dict[str, Any]]] = {}
    kinds: set[Any] = set()
    for entry in inventory.alive():
        if (kind := _kind(node := inventory.node_of(entry["Resources"]))) not in kinds:
            kinds |= {kind, (node.cpus, node.gpus)}
            options = inventory.pinned(entry) | {"num_gpus": min(node.gpus, FRACTIONS[0])}
            asked[f"{inventory.name_of(entry)}: {kind}"] = node, options
    for node in (node for node in addable if (node.cpus, node.gpus) not in kinds):
        options = {"num_cpus": node.cpus, "num_gpus": node.gpus}
        options |= {"resources": {f"{inventory.CARD}{node.card}": 0.001}} if node.card else {}
        asked[f"a new node: {_kind(node)}"] = node, options
    task: Any = ray.remote(max_calls=1, max_retries=0)(_call)
    answers = {name: task.options(**options).remote(function, node) for name, (node, options) in asked.items()}
    deadline = time.monotonic() + seconds
    for name, answer in answers.items():
        try:
            yield name, ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            yield name, f"it did not answer within {seconds:g} seconds"
        except ray.exceptions.RayError as error:
            yield name, cause(getattr(error, "cause", None) or error)
