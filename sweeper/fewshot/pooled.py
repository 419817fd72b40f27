"""A convolution followed by each channel's maximum over positions, for many tasks with kernels of their own."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import compiled, kernels
from sweeper.fewshot.data.corpus import Ints


class Filters:
    """How filters of several sizes share one kernel matrix.

    The kernel has a row for each tap of each channel: first the first taps of all channels, then the second taps of
    those channels that have two or more, and so on.
    """

    def __init__(self, sizes: Sequence[int], channels_per_size: int) -> None:
        """`sizes` must be in rising order."""
        self.taps = np.repeat(sizes, channels_per_size)
        """The size of each channel's filter."""
        has_tap = np.arange(max(sizes))[:, None] < self.taps
        self.channels_by_tap: list[int] = has_tap.sum(1).tolist()
        """The number of channels that have a first tap, a second one, and so on."""
        self.tap_rows = np.ascontiguousarray((has_tap.cumsum().reshape(has_tap.shape) - 1).T)
        """The kernel's row for each channel and tap."""


class Layout:
    """Where each sequence lies among P rows that hold all sequences end to end, sorted by task."""

    def __init__(self, lengths: Ints, filters: Filters, device: torch.device) -> None:
        """`lengths` is `[tasks, sequences a task]`."""
        self.lengths = lengths.ravel()
        self.edges = np.concatenate([[0], np.cumsum(self.lengths)])
        self.filters = filters
        self.device = device

    @cached_property
    def window_rows(self) -> Tensor:
        """The rows under the window that starts at each row, `[P, most taps]`. Past a sequence's end it has row P."""
        sequence_ends = self.edges[1:].repeat(self.lengths)[:, None]
        total = len(sequence_ends)
        rows = np.arange(total)[:, None] + np.arange(self.filters.taps.max())
        return kernels.send(np.where(rows < sequence_ends, rows, total), self.device)

    @cached_property
    def sequence_rows(self) -> Tensor:
        """The rows of each sequence, `[sequences, longest]`. A shorter sequence repeats its last row."""
        positions = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return kernels.send(self.edges[:-1, None] + positions, self.device)


def pooled_convolution(x: Tensor, kernel: Tensor, layout: Layout) -> Tensor:
    """Return `[sequences, channels]`, given words `[P, width]` and a kernel `[tasks or 1, rows, width]`.

    A window starts at every word, and reads zeros past the end of its sequence.
    """
    if not compiled.supports(x):
        return dense_pooled_convolution(x, kernel, layout)
    from sweeper.fewshot.compiled import convolution  # other models need not pay for importing Numba

    return convolution.pooled_convolution(x, kernel, layout.edges, layout.filters.taps, layout.filters.tap_rows)


def dense_pooled_convolution(x: Tensor, kernel: Tensor, layout: Layout) -> Tensor:
    """Compute the same with torch's own operations, on any device."""
    rows_per_task = layout.lengths.reshape(len(kernel), -1).sum(1).tolist()
    products = torch.cat([words @ filters.T for words, filters in zip(x.split(rows_per_task), kernel)])
    with_zero_row = F.pad(products, (0, 0, 0, 1))
    first_taps, *later_taps = with_zero_row.split(layout.filters.channels_by_tap, 1)
    windows = first_taps[: len(x)]
    for tap, tap_products in enumerate(later_taps, 1):
        shorter_filters = windows.shape[1] - tap_products.shape[1]
        windows = windows + F.pad(tap_products[layout.window_rows[:, tap]], (shorter_filters, 0))
    maxima: Tensor = windows[layout.sequence_rows].max(1).values
    return maxima
