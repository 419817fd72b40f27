"""Sums that are linear in each of three tensors. Their partial derivatives are each other's, to any order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Trilinear:
    def __init__(
        self, loops: Sequence[Callable[..., None]], shapes: Sequence[Sequence[int]], fixed: Sequence[Any]
    ) -> None:
        """`loops[i](first, second, third, *fixed)` writes the derivative by the one at position i in its place."""
        self.loops, self.shapes, self.fixed = loops, shapes, fixed

    def derivative(self, missing: int, a: Tensor, b: Tensor) -> Tensor:
        """By the tensor at position `missing`, given the other two in their order."""
        return _contract(self, missing, a, b)

    def compute(self, missing: int, a: Tensor, b: Tensor) -> np.ndarray:
        three = [np.ascontiguousarray(given.numpy()) for given in (a, b)]
        three.insert(missing, np.empty(self.shapes[missing], three[0].dtype))
        self.loops[missing](*three, *self.fixed)
        return three[missing]


class _Contraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Trilinear, missing: int, a: Tensor, b: Tensor) -> Tensor:
        ctx.form, ctx.missing = form, missing
        ctx.save_for_backward(a, b)
        return torch.from_numpy(form.compute(missing, a, b))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        three = list(ctx.saved_tensors)
        three.insert(ctx.missing, grad)
        given = [position for position in range(3) if position != ctx.missing]
        found = (
            _contract(ctx.form, position, *three[:position], *three[position + 1 :]) if needed else None
            for position, needed in zip(given, ctx.needs_input_grad[2:])
        )
        return None, None, *found


_contract: Callable[..., Tensor] = _Contraction.apply
