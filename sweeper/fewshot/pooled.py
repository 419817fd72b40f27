"""A convolution with each channel's maximum over positions, for many tasks with kernels of their own."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import compiled, kernels
from sweeper.fewshot.data.corpus import Ints


class Layout:
    """Sequences packed end to end as P rows, sorted by task. Row P stands for the zeros past a sequence's end."""

    def __init__(self, lengths: Ints, taps: int, device: torch.device) -> None:
        """`lengths` is `[tasks, sequences a task]`."""
        self.lengths, self.taps, self.device = lengths.ravel(), taps, device
        self.ends = np.cumsum(self.lengths)

    def bounds(self, tasks: int) -> list[tuple[int, int]]:
        """Of each task's rows."""
        each = len(self.ends) // tasks
        return list(pairwise([0, *self.ends[each - 1 :: each].tolist()]))

    @cached_property
    def windows(self) -> Tensor:
        """`[P, taps]`: the rows under the window that starts at each row."""
        rows = np.arange(self.ends[-1])[:, None] + np.arange(self.taps)
        return kernels.send(np.where(rows < self.ends.repeat(self.lengths)[:, None], rows, self.ends[-1]), self.device)

    @cached_property
    def slots(self) -> Tensor:
        """`[sequences, longest]`: each sequence's rows, its last repeated."""
        places = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return kernels.send((self.ends - self.lengths)[:, None] + places, self.device)


def pooled_convolution(x: Tensor, kernel: Tensor, used: Tensor, layout: Layout) -> Tensor:
    """`[sequences, channels]`, from x `[P, width]` and kernel `[tasks or 1, channels, taps × width]`.

    The kernel is zero wherever the mask `used` is, which is beyond each channel's first few taps.
    """
    if compiled.serves(x, torch.float64):
        return _contract(_Winners(x, kernel, used, layout), 2, x, kernel)
    columns = F.pad(x, (0, 0, 0, 1))[layout.windows].flatten(1)
    found = [columns[start:end] @ own.T for own, (start, end) in zip(kernel * used, layout.bounds(len(kernel)))]
    return torch.cat(found)[layout.slots].max(1).values


def _array(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(x.detach().numpy())


class _Winners:
    """With the winning windows fixed, the convolution is `sum(g[s, c] · <window(x, s, c), kernel[task(s), c]>)`.

    That is linear in each of x, kernel and g, so its three partial derivatives are each other's derivatives, to any
    order. They touch only the winning windows: about a twelfth of a dense convolution's work.
    """

    def __init__(self, x: Tensor, kernel: Tensor, used: Tensor, layout: Layout) -> None:
        self.shapes, loops, filters = (x.shape, kernel.shape), compiled.loops(), _array(kernel)
        reach = used.numpy().sum(1).astype(np.int64)
        edges = list(pairwise([0, *np.flatnonzero(np.diff(reach)) + 1, len(reach)]))
        columns = loops.unfold(_array(x), layout.ends, layout.taps)
        found = np.empty((len(columns), len(reach)), columns.dtype)
        for own, (start, end) in zip(filters, layout.bounds(len(kernel))):
            for first, last in edges:
                width = reach[first]
                np.matmul(columns[start:end, :width], own[first:last, :width].T, out=found[start:end, first:last])
        peaks, rows = loops.peaks(found, layout.ends)
        self.peaks: np.ndarray | None = peaks
        self.windows = rows, layout.ends, reach

    def for_g(self, x: Tensor, kernel: Tensor) -> Tensor:
        peaks, self.peaks = self.peaks, None  # the first call is the forward pass, which found the winners
        if peaks is None:
            peaks = compiled.loops().window_products(_array(x), _array(kernel), *self.windows)
        return torch.from_numpy(peaks)

    def for_kernel(self, x: Tensor, g: Tensor) -> Tensor:
        out = x.new_zeros(self.shapes[1])
        compiled.loops().add_windows(_array(x), out.numpy(), _array(g), *self.windows, True)
        return out

    def for_x(self, kernel: Tensor, g: Tensor) -> Tensor:
        out = kernel.new_zeros(self.shapes[0])
        compiled.loops().add_windows(out.numpy(), _array(kernel), _array(g), *self.windows, False)
        return out


class _Contraction(torch.autograd.Function):
    """Given two of (x, kernel, g), the derivative by the one at position `missing`."""

    @staticmethod
    def forward(ctx: Any, winners: _Winners, missing: int, a: Tensor, b: Tensor) -> Tensor:
        ctx.winners, ctx.missing = winners, missing
        ctx.save_for_backward(a, b)
        return (winners.for_x, winners.for_kernel, winners.for_g)[missing](a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        three = list(ctx.saved_tensors)
        three.insert(ctx.missing, grad)
        given = [position for position in range(3) if position != ctx.missing]
        return (
            None,
            None,
            *(
                _contract(ctx.winners, position, *three[:position], *three[position + 1 :]) if needed else None
                for position, needed in zip(given, ctx.needs_input_grad[2:])
            ),
        )


_contract: Callable[..., Tensor] = _Contraction.apply
