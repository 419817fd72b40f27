"""Low-rank updates of frozen linear layers: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models".

The `peft` library does not serve here, since the learners call a model as a function of explicit weights.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot.models import per_task
from sweeper.fewshot.models.base import Weights


class LowRankLinear(nn.Module):
    """A frozen linear layer to which the product of two thin, trained matrices is added.

    `up` starts at zero, so the layer starts as it was. `down` starts with entries of variance 1 / inputs, which are
    small enough for Adam to move. Their product is multiplied by `_gain`.
    """

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight = frozen.weight
        self.bias = frozen.bias
        self.down = nn.Parameter(torch.randn(rank, frozen.in_features) * frozen.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(frozen.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias) + F.linear(_gain(self.down) * F.linear(x, self.down), self.up)


def _gain(down: Tensor) -> float:
    """Return √(inputs / rank), at which a gradient step on `up` equals, on average, the same step on the whole weight.

    The inner loop's rate then suits a layer with or without a low-rank update.
    """
    rank, inputs = down.shape[-2:]
    return math.sqrt(inputs / rank)


def add_updates(layers: nn.Module, rank: int) -> None:
    """Freeze these layers, and give each linear layer in them a low-rank update that trains instead."""
    layers.requires_grad_(False)
    for name, module in list(layers.named_modules()):
        if isinstance(module, nn.Linear):
            owner, _, attribute = name.rpartition(".")
            setattr(layers.get_submodule(owner), attribute, LowRankLinear(module, rank))


def linear(x: Tensor, weights: Weights, name: str) -> Tensor:
    """Apply the linear layer of this name, with its low-rank update if it has one."""
    output = per_task.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
    if f"{name}.up" not in weights:
        return output
    down, up = weights[f"{name}.down"], weights[f"{name}.up"]
    return output + per_task.linear(_gain(down) * per_task.linear(x, down), up)


def merged_weight(weights: Weights, name: str) -> Tensor:
    """Return the weight of the linear layer of this name, plus its low-rank update if it has one."""
    if f"{name}.up" not in weights:
        return weights[f"{name}.weight"]
    down, up = weights[f"{name}.down"], weights[f"{name}.up"]
    return weights[f"{name}.weight"] + up @ (_gain(down) * down)
