"""A convolution with each channel's maximum over positions, for many tasks with kernels of their own."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import compiled, kernels
from sweeper.fewshot.compiled.trilinear import Trilinear
from sweeper.fewshot.data.corpus import Ints

IN_CACHE = 20
"""Sequences whose products with a kernel are still in the processor's cache when their maxima are taken."""


class Filters:
    """`group` filters of each size. A kernel has a row for each tap: all first taps, then the second, and so on."""

    def __init__(self, sizes: Sequence[int], group: int) -> None:
        """`sizes` rise."""
        self.group, self.taps = group, np.repeat(sizes, group)
        present = np.arange(max(sizes))[:, None] < self.taps
        self.by_tap: list[int] = present.sum(1).tolist()
        self.places = (present.cumsum().reshape(present.shape) - 1).T.copy()
        """`[channels, taps]`: the kernel's rows."""


class Layout:
    """Sequences packed end to end as P rows, sorted by task. Row P stands for the zeros past a sequence's end."""

    def __init__(self, lengths: Ints, filters: Filters, device: torch.device) -> None:
        """`lengths` is `[tasks, sequences a task]`."""
        self.lengths, self.filters, self.device = lengths.ravel(), filters, device
        self.edges = np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def windows(self) -> Tensor:
        """`[P, taps]`: the rows under the window that starts at each row."""
        ends = self.edges[1:].repeat(self.lengths)[:, None]
        rows = np.arange(len(ends))[:, None] + np.arange(len(self.filters.by_tap))
        return kernels.send(np.where(rows < ends, rows, len(ends)), self.device)

    @cached_property
    def slots(self) -> Tensor:
        """`[sequences, longest]`: each sequence's rows, its last repeated."""
        places = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return kernels.send(self.edges[:-1, None] + places, self.device)


def pooled_convolution(x: Tensor, kernel: Tensor, layout: Layout) -> Tensor:
    """`[sequences, channels]`, from x `[P, width]` and kernel `[tasks or 1, rows, width]`."""
    if compiled.serves(x, torch.float64):
        return _Winners(x, kernel, layout).derivative(2, x, kernel)
    sizes = layout.lengths.reshape(len(kernel), -1).sum(1).tolist()
    found = torch.cat([rows @ own.T for rows, own in zip(x.split(sizes), kernel)])
    totals, *later = F.pad(found, (0, 0, 0, 1)).split(layout.filters.by_tap, 1)
    for tap, products in enumerate(later, 1):
        totals = totals[: len(x)] + F.pad(products[layout.windows[:, tap]], (totals.shape[1] - products.shape[1], 0))
    peaks: Tensor = totals[layout.slots].max(1).values
    return peaks


class _Winners(Trilinear):
    """With the winning windows fixed, the convolution is `sum(g[s, c] · <window(x, s, c), kernel[task(s), c]>)`.

    Its derivatives touch only those windows: about a twelfth of a dense convolution's work.
    """

    def __init__(self, x: Tensor, kernel: Tensor, layout: Layout) -> None:
        loops, filters, sequences = compiled.loops(), layout.filters, len(layout.lengths)
        words, kernel = F.pad(x.detach(), (0, 0, 0, kernels.ROWS)), kernel.detach()
        peaks = np.empty((sequences, len(filters.taps)), words.numpy().dtype)
        rows, each = np.empty(peaks.shape, np.int32), sequences // len(kernel)
        for task, own in enumerate(kernel):
            for first in range(task * each, (task + 1) * each, IN_CACHE):
                last = min(first + IN_CACHE, (task + 1) * each)
                edges = layout.edges[first : last + 1]
                found = kernels.product(words[edges[0] : edges[-1] + (edges[0] - edges[-1]) % kernels.ROWS], own)
                loops.peaks(filters.group)(
                    found.numpy(), edges, filters.taps, filters.places, peaks[first:last], rows[first:last]
                )
        fixed = rows, layout.edges, filters.taps, filters.places
        super().__init__(loops.windows(x.shape[1]), (x.shape, kernel.shape, peaks.shape), fixed)
        self.peaks: np.ndarray | None = peaks

    def compute(self, missing: int, a: Tensor, b: Tensor) -> np.ndarray:
        peaks, self.peaks = self.peaks, None  # the first call is the forward pass, which found the winners
        return super().compute(missing, a, b) if peaks is None else peaks
