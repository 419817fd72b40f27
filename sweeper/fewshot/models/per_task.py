"""These layers take weights that all tasks share, or one copy for each task along a leading axis.

The inputs' rows come task by task, equally many for each.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer to `[rows, width]`."""
    if weight.dim() == 2:
        return F.linear(x, weight, bias)
    by_task = x.unflatten(0, (len(weight), -1))
    if bias is None:
        return torch.bmm(by_task, weight.mT).flatten(0, 1)
    return torch.baddbmm(bias[:, None], by_task, weight.mT).flatten(0, 1)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    """Normalise each row of `[rows, width]`, and then scale and shift it."""
    if weight.dim() == 1:
        return F.layer_norm(x, x.shape[-1:], weight, bias, epsilon)
    by_task: Tensor = F.layer_norm(x, x.shape[-1:], eps=epsilon).unflatten(0, (len(weight), -1))
    if bias is None:
        return (by_task * weight[:, None]).flatten(0, 1)
    return torch.addcmul(bias[:, None], by_task, weight[:, None]).flatten(0, 1)


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """Look up the vector of each of `[rows]` ids."""
    if table.dim() == 2:
        return F.embedding(ids, table)
    by_task = ids.view(len(table), -1, 1).expand(-1, -1, table.shape[-1])
    return table.gather(1, by_task).flatten(0, 1)
