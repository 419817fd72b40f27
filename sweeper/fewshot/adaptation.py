"""The inner loop takes gradient steps on a support set, on weights that the model never sees again."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from sweeper.fewshot.models.base import Weights

Loss = Callable[[Weights], Tensor]


def sgd_step(weights: Weights, names: list[str], loss: Loss, lr: float, second_order: bool) -> Weights:
    """Return `θ − lr · ∇loss(θ)` for the named weights. With `second_order`, the gradient is itself differentiable."""
    adapted = [weights[name] for name in names]
    # The rate scales one number here, rather than every gradient afterwards.
    steps = torch.autograd.grad(-lr * loss(weights), adapted, create_graph=second_order, allow_unused=True)
    return weights | {name: w + step for name, w, step in zip(names, adapted, steps) if step is not None}


def adapt(weights: Weights, names: list[str], loss: Loss, optimizer: str, lr: float, steps: int) -> Iterator[Weights]:
    """Yield the weights before the first test-time step and after each. Each is valid until the next is asked for."""
    weights = _detached(weights, names)
    yield weights
    if optimizer == "sgd":
        for _ in range(steps):
            weights = _detached(sgd_step(weights, names, loss, lr, second_order=False), names)
            yield weights
    elif steps:
        for name in names:  # Adam changes its weights in place
            weights[name] = weights[name].detach().clone(memory_format=torch.contiguous_format).requires_grad_()
        adam = torch.optim.Adam([weights[name] for name in names], lr, fused=True)
        for _ in range(steps):
            loss(weights).backward()
            adam.step()
            adam.zero_grad()
            yield weights


def _detached(weights: Weights, names: list[str]) -> Weights:
    """Cut the weights off from their history, and ask for gradients of the named ones alone."""
    return {name: w.detach().requires_grad_(name in names) for name, w in weights.items()}
