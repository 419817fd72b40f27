"""Sums of a word table's rows, with a gradient that holds each used row once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from sweeper.fewshot.compiled import loops
from sweeper.fewshot.data.corpus import Ints


def summed(table: Tensor, ids: Ints, begins: Ints) -> Tensor:
    """Each text's rows, summed. The texts' ids lie end to end, and `begins` says where each starts."""
    return _summed(table, ids, begins)


def slots_of(rows: Ints, size: int) -> Ints:
    """For each of `size` rows its place among `rows`, or −1."""
    slots = np.full(size, -1)
    slots[rows] = np.arange(len(rows))
    return slots


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Ints, begins: Ints) -> Tensor:
        ctx.kept = ids, begins, table.shape
        return F.embedding_bag(torch.from_numpy(ids), table.detach(), torch.from_numpy(begins), mode="sum")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        ids, begins, shape = ctx.kept
        used = np.zeros(shape[0], bool)
        used[ids] = True
        rows = np.flatnonzero(used)
        sums, ends = np.zeros((len(rows), shape[1]), np.float32), np.append(begins[1:], len(ids))
        loops().sum_by_word(grad.contiguous().numpy(), ids, ends, slots_of(rows, shape[0]), sums)
        parts = torch.from_numpy(rows)[None], torch.from_numpy(sums)
        return torch.sparse_coo_tensor(*parts, shape, check_invariants=False), None, None


_summed: Callable[..., Tensor] = _Summed.apply
