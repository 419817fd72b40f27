"""A max-pooled convolution whose gradients visit the winning windows alone: about a twelfth of the dense work.

Once the winners are fixed, the output is linear in the input and in the kernel. The gradient of each of the three
functions below is then made of the other two, so it can be differentiated any number of times, as MAML needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.fewshot.compiled import loops
from sweeper.fewshot.data.corpus import Ints


def pooled_convolution(x: Tensor, kernel: Tensor, edges: Ints, taps: Ints, tap_rows: Ints) -> Tensor:
    """Return each sequence's highest window for each channel. `loops.py` describes the arguments."""
    sequences = len(edges) - 1
    sequences_per_task = sequences // len(kernel)
    channels_by_tap = (taps > np.arange(taps.max())[:, None]).sum(1)
    maxima = x.new_empty(sequences, len(taps))
    starts = np.empty(maxima.shape, np.int32)
    for task, filters in enumerate(kernel.detach()):
        first = task * sequences_per_task
        end = first + sequences_per_task
        products = x.detach()[edges[first] : edges[end]] @ filters.T
        task_edges = edges[first : end + 1]
        loops.find_maxima(products.numpy(), task_edges, channels_by_tap, maxima.numpy()[first:end], starts[first:end])
    windows = _Windows(starts, edges, taps, tap_rows, x.shape, kernel.shape)
    return _window_sums(x, kernel, windows, maxima)


@dataclass(frozen=True)
class _Windows:
    """The winning windows of one forward pass."""

    starts: np.ndarray
    edges: Ints
    taps: Ints
    tap_rows: Ints
    input_shape: torch.Size
    kernel_shape: torch.Size

    def run(self, loop: Callable[..., None], shape: Sequence[int], first: Tensor, second: Tensor) -> Tensor:
        """Return the tensor of this shape that a loop computes from two others, over these windows."""
        out = first.new_zeros(shape)
        arrays = [tensor.detach().contiguous().numpy() for tensor in (out, first, second)]
        loop(*arrays, self.starts, self.edges, self.taps, self.tap_rows)
        return out


class _WindowSums(torch.autograd.Function):
    """Applies each filter to its winning window. The pass that found the winners gives its sums as `known`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, windows: _Windows, known: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, kernel)
        ctx.windows = windows
        if known is not None:
            return known.clone()
        return windows.run(loops.window_sums, windows.starts.shape, x, kernel)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel = ctx.saved_tensors
        for_x = _input_gradient(kernel, grad, ctx.windows) if ctx.needs_input_grad[0] else None
        for_kernel = _kernel_gradient(x, grad, ctx.windows) if ctx.needs_input_grad[1] else None
        return for_x, for_kernel, None, None


class _InputGradient(torch.autograd.Function):
    """Computes the gradient of the window sums with respect to the input."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, grad: Tensor, windows: _Windows) -> Tensor:
        ctx.save_for_backward(kernel, grad)
        ctx.windows = windows
        return windows.run(loops.input_gradient, windows.input_shape, kernel, grad)

    @staticmethod
    def backward(ctx: Any, like_x: Tensor) -> tuple[Tensor | None, ...]:
        kernel, grad = ctx.saved_tensors
        for_kernel = _kernel_gradient(like_x, grad, ctx.windows) if ctx.needs_input_grad[0] else None
        for_grad = _window_sums(like_x, kernel, ctx.windows, None) if ctx.needs_input_grad[1] else None
        return for_kernel, for_grad, None


class _KernelGradient(torch.autograd.Function):
    """Computes the gradient of the window sums with respect to the kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grad: Tensor, windows: _Windows) -> Tensor:
        ctx.save_for_backward(x, grad)
        ctx.windows = windows
        return windows.run(loops.kernel_gradient, windows.kernel_shape, x, grad)

    @staticmethod
    def backward(ctx: Any, like_kernel: Tensor) -> tuple[Tensor | None, ...]:
        x, grad = ctx.saved_tensors
        for_x = _input_gradient(like_kernel, grad, ctx.windows) if ctx.needs_input_grad[0] else None
        for_grad = _window_sums(x, like_kernel, ctx.windows, None) if ctx.needs_input_grad[1] else None
        return for_x, for_grad, None


_window_sums: Callable[..., Tensor] = _WindowSums.apply
_input_gradient: Callable[..., Tensor] = _InputGradient.apply
_kernel_gradient: Callable[..., Tensor] = _KernelGradient.apply
