"""The arithmetic that training spends its time in. Each function has a plain equivalent, which GPUs use."""

import ctypes
import functools
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot.data.corpus import Ints

# On AMD processors, oneDNN's product is up to twice as fast as torch's default one with AVX-512, and slower without.
# It compiles a kernel for each shape, so callers round row counts up to a multiple of ROWS.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
ROWS = 16


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel at once, and faulting them in again can cost a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


@functools.cache
def _numpy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


def one_numpy_thread() -> AbstractContextManager[Any]:
    """NumPy's threads and torch's both spin while idle, so a step that uses both pools is slower than on one core."""
    blas = _numpy_blas()
    return blas.limit(limits=1) if any(library.num_threads > 1 for library in blas.lib_controllers) else nullcontext()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """To the device, without making the host wait for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _tuned(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")


def _take(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`. Where no gradient is needed, NumPy gathers short rows several times faster."""
    if x.device.type != "cpu" or x.dtype == torch.bfloat16 or (x.requires_grad and torch.is_grad_enabled()):
        return x[rows]
    return torch.from_numpy(x.detach().numpy().take(rows.numpy(), axis=0, mode="clip"))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`."""
    if a.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(a.detach(), b.detach(), None, "none", [], "")  # type: ignore[no-any-return]
    return a @ b.T


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return _product(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return (
            _multiply(grad, b.T) if ctx.needs_input_grad[0] else None,
            _multiply(grad.T, a.T) if ctx.needs_input_grad[1] else None,
        )


_multiply: Callable[..., Tensor] = _Product.apply


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` for `[rows, width]`, differentiable any number of times."""
    return _multiply(x, weight) + bias if _ONEDNN and _tuned(x) and len(x) >= ROWS else F.linear(x, weight, bias)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`. On the CPU the mask comes from NumPy's faster generator, seeded from torch's."""
    if not training or rate == 0 or x.device.type != "cpu":
        return F.dropout(x, rate, training)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4)).view(np.uint16)
    kept = (bits[: x.numel()] >= round(rate * 2**16)) * np.float32(1 / (1 - rate))
    return x * torch.from_numpy(kept).view(x.shape).to(x.dtype)


@dataclass(frozen=True)
class Layout:
    """Sequences packed end to end as P rows, sorted by task. Row P stands for the zeros past a sequence's end."""

    tasks: int
    bounds: list[int]
    """Task t holds rows `bounds[t]:bounds[t + 1]`."""
    windows: Tensor  # [P, taps] the rows under the window that starts at each row
    readers: Tensor  # [P, taps] the (window, tap) pairs that read each row, flattened
    slots: Tensor  # [sequences, longest] each sequence's rows, its last repeated

    @classmethod
    def of(cls, lengths: Ints, taps: int, device: torch.device) -> "Layout":
        """`lengths` is `[tasks, sequences a task]`."""
        flat = lengths.ravel()
        ends = np.cumsum(flat)
        rows, tap, total = np.arange(ends[-1])[:, None], np.arange(taps), int(ends[-1])
        windows = np.where(rows + tap < np.repeat(ends, flat)[:, None], rows + tap, total)
        readers = np.where(rows - tap >= np.repeat(ends - flat, flat)[:, None], rows - tap, total) * taps + tap
        slots = (ends - flat)[:, None] + np.minimum(np.arange(flat.max()), flat[:, None] - 1)
        bounds = [0, *ends[lengths.shape[1] - 1 :: lengths.shape[1]].tolist()]
        return cls(len(lengths), bounds, send(windows, device), send(readers, device), send(slots, device))

    def unfold(self, x: Tensor) -> Tensor:
        return _take(F.pad(x, (0, 0, 0, 1)), self.windows).flatten(1)

    def convolve(self, columns: Tensor, kernel: Tensor) -> Tensor:
        """`[P, channels]`, each task by its own kernel."""
        return torch.cat([columns[start:end] @ own.T for own, start, end in zip(kernel, self.bounds, self.bounds[1:])])

    def convolve_used(self, columns: Tensor, kernel: Tensor, used: Tensor) -> Tensor:
        """The same without a gradient, skipping the zeros that follow each channel's used taps."""
        reach = used.sum(1).numpy().astype(int)
        edges = [0, *np.flatnonzero(np.diff(reach)) + 1, len(reach)]
        windows, filters = columns.detach().numpy(), kernel.detach().numpy()
        found = np.empty((len(windows), len(reach)), windows.dtype)
        for own, start, end in zip(filters, self.bounds, self.bounds[1:]):
            for first, last in pairwise(edges):
                width = reach[first]
                np.matmul(windows[start:end, :width], own[first:last, :width].T, out=found[start:end, first:last])
        return torch.from_numpy(found)


def pooled_convolution(x: Tensor, kernel: Tensor, used: Tensor, layout: Layout) -> Tensor:
    """Convolve each sequence and take each channel's maximum over positions: `[sequences, channels]`.

    x is `[P, width]`; kernel is `[tasks or 1, channels, taps × width]`, zero wherever the mask `used` is.
    """
    if len(kernel) == 1:
        layout = Layout(1, [0, layout.bounds[-1]], layout.windows, layout.readers, layout.slots)
    if not _tuned(x):
        return layout.convolve(layout.unfold(x), kernel * used)[layout.slots].max(1).values
    with torch.no_grad():
        columns = layout.unfold(x)
        grid = _take(layout.convolve_used(columns, kernel, used), layout.slots)
        grid = grid.unsqueeze(2).permute(0, 3, 1, 2)  # channels last: the pooling is vectorised
        peaks, offsets = F.max_pool2d(grid, (layout.slots.shape[1], 1), return_indices=True)
    winners = _Winners(
        layout, layout.slots.gather(1, offsets.flatten(1)), used, x.data_ptr(), x, columns, peaks.flatten(1)
    )
    return _contract(winners, 2, x, kernel)


@dataclass
class _Winners:
    """With the winning windows fixed, the convolution is `sum(g[s, c] · <window(x, s, c), kernel[task(s), c]>)`.

    That is linear in each of x, kernel and g, so its three partial derivatives are each other's derivatives, to any
    order. Two of them touch only the winning windows: about a twelfth of a dense convolution's work.
    """

    layout: Layout
    rows: Tensor  # [sequences, channels]
    used: Tensor
    address: int
    x: Tensor  # held so that no other tensor can take its address
    columns: Tensor
    peaks: Tensor | None
    by_row: tuple[Tensor, Tensor, Tensor] | None = None

    def unfold(self, x: Tensor) -> Tensor:
        return self.columns if x.data_ptr() == self.address else self.layout.unfold(x)

    def for_g(self, x: Tensor, kernel: Tensor) -> Tensor:
        peaks, self.peaks = self.peaks, None  # the first call is the forward pass, which found the winners
        if peaks is None:
            return self.layout.convolve_used(self.unfold(x), kernel, self.used).gather(0, self.rows)
        return peaks

    def for_kernel(self, x: Tensor, g: Tensor) -> Tensor:
        tasks, channels = self.layout.tasks, g.shape[1]
        rows, g = (t.reshape(tasks, -1, channels).transpose(1, 2).reshape(tasks * channels, -1) for t in (self.rows, g))
        summed = F.embedding_bag(rows, self.unfold(x), per_sample_weights=g.detach(), mode="sum")
        return summed.view(tasks, channels, -1).mul_(self.used)

    def for_x(self, kernel: Tensor, g: Tensor) -> Tensor:
        layout, (sequences, channels) = self.layout, g.shape
        if self.by_row is None:
            rows = self.rows.numpy().ravel()
            order = np.argsort(rows.astype(np.min_scalar_type(layout.bounds[-1])), kind="stable")
            filters = (
                np.arange(sequences)[:, None] // (sequences // layout.tasks) * channels + np.arange(channels)
            ).ravel()
            counts = np.bincount(rows, minlength=layout.bounds[-1] + 1)
            self.by_row = (
                torch.from_numpy(order),
                torch.from_numpy(filters[order]),
                torch.from_numpy(counts.cumsum() - counts),
            )
        picks, filter_of, offsets = self.by_row
        weights = _take(g.reshape(-1), picks)
        columns = F.embedding_bag(
            filter_of, kernel.detach().flatten(0, 1), offsets, per_sample_weights=weights, mode="sum"
        )
        return F.embedding_bag(layout.readers, columns.view(len(columns) * layout.readers.shape[1], -1), mode="sum")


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
