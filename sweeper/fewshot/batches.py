"""A batch of episodes is run in groups of tasks that the model can take at once."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models.base import Adaptable, Weights, to_array
from sweeper.fewshot.tasks import Tasks


class Step(NamedTuple):
    """The queries were scored like this at one step of adaptation."""

    logits: Tensor
    features: Tensor
    losses: Tensor


def grouped(
    model: Adaptable, episodes: Episodes, own_weights: bool, pooled_support: bool = False, testing: bool = False
) -> Iterator[Tasks]:
    """Yield a batch in groups of as many tasks as the model takes at once.

    With `own_weights`, each task adapts a copy of the weights. With `pooled_support`, one copy adapts to all tasks.
    """
    size = len(episodes) if pooled_support else model.tasks_at_once(len(episodes), own_weights)
    for group in episodes.batches(size):
        yield Tasks(model, group, copies=len(group) if own_weights else 1, testing=testing)


def backward(model: Adaptable, episodes: Episodes, loss: Callable[[Tasks], Tensor], own_weights: bool) -> Tensor:
    """Add the gradient of a batch's mean loss to the model's, and return that loss."""
    losses = []
    for tasks in grouped(model, episodes, own_weights):
        group_loss = loss(tasks) * (len(tasks.episodes) / len(episodes))
        group_loss.backward()  # this frees one group's graph before the next is built
        losses.append(group_loss.detach())
    return torch.stack(losses).sum()


def scored(groups: Iterable[tuple[Tasks, Iterable[Weights]]], every_step: bool) -> list[Step]:
    """Score each group's queries under its last weights, or under all of them, and join the groups step by step."""
    by_group = []
    for tasks, weights_by_step in groups:
        if not every_step:
            weights_by_step = collections.deque(weights_by_step, maxlen=1)
        by_group.append([_score_queries(tasks, weights) for weights in weights_by_step])
    return [_joined(steps) for steps in zip(*by_group)]


@torch.no_grad()
def _score_queries(tasks: Tasks, weights: Weights) -> Step:
    """Score a group's queries under these weights."""
    logits, features = tasks.score(weights, tasks.query)
    return Step(logits, features, tasks.losses(weights, logits, tasks.query.labels))


def _joined(steps: Iterable[Step]) -> Step:
    """Join several groups' results at the same step."""
    logits, features, losses = zip(*steps)
    return Step(torch.cat(logits), torch.cat(features), torch.cat(losses))


def details(labels: Tensor, steps: list[Step]) -> dict[str, np.ndarray]:
    """Return each episode's loss and accuracy at every step, and its queries before and after adaptation."""
    tensors = {
        "loss": torch.stack([step.losses.mean(1) for step in steps], 1),
        "accuracy": torch.stack([(step.logits.argmax(-1) == labels).float().mean(1) for step in steps], 1),
        "features_init": steps[0].features,
        "features": steps[-1].features,
        "logits_init": steps[0].logits,
        "logits": steps[-1].logits,
    }
    return {name: to_array(value) for name, value in tensors.items()}
