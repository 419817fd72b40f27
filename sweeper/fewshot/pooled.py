"""A convolution with each channel's maximum over positions, for many tasks with kernels of their own."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import compiled, kernels
from sweeper.fewshot.compiled.trilinear import Trilinear
from sweeper.fewshot.data.corpus import Ints


class Layout:
    """Sequences packed end to end as P rows, sorted by task. Row P stands for the zeros past a sequence's end."""

    def __init__(self, lengths: Ints, firsts: Ints, channels: int, device: torch.device) -> None:
        """`lengths` is `[tasks, sequences a task]`. `firsts` gives for each tap the first channel that has it."""
        self.lengths, self.firsts, self.channels, self.device = lengths.ravel(), firsts, channels, device
        self.ends = np.cumsum(self.lengths)

    def bounds(self, tasks: int) -> list[tuple[int, int]]:
        """Of each task's rows."""
        each = len(self.ends) // tasks
        return list(pairwise([0, *self.ends[each - 1 :: each].tolist()]))

    @cached_property
    def windows(self) -> Tensor:
        """`[P, taps]`: the rows under the window that starts at each row."""
        rows = np.arange(self.ends[-1])[:, None] + np.arange(len(self.firsts))
        return kernels.send(np.where(rows < self.ends.repeat(self.lengths)[:, None], rows, self.ends[-1]), self.device)

    @cached_property
    def slots(self) -> Tensor:
        """`[sequences, longest]`: each sequence's rows, its last repeated."""
        places = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return kernels.send((self.ends - self.lengths)[:, None] + places, self.device)


def pooled_convolution(x: Tensor, kernel: Tensor, layout: Layout) -> Tensor:
    """`[sequences, channels]`, from x `[P, width]` and kernel `[tasks or 1, rows, width]`.

    The kernel has a row for each tap of each channel: first every channel's first tap, then the second taps, and so on.
    """
    if compiled.serves(x, torch.float64):
        return _Winners(x, kernel, layout).derivative(2, x, kernel)
    found = torch.cat([x[start:end] @ own.T for own, (start, end) in zip(kernel, layout.bounds(len(kernel)))])
    totals, *later = F.pad(found, (0, 0, 0, 1)).split((layout.channels - layout.firsts).tolist(), 1)
    for tap, products in enumerate(later, 1):
        totals = totals[: len(x)] + F.pad(products[layout.windows[:, tap]], (int(layout.firsts[tap]), 0))
    peaks: Tensor = totals[layout.slots].max(1).values
    return peaks


class _Winners(Trilinear):
    """With the winning windows fixed, the convolution is `sum(g[s, c] · <window(x, s, c), kernel[task(s), c]>)`.

    Its derivatives touch only those windows: about a twelfth of a dense convolution's work.
    """

    def __init__(self, x: Tensor, kernel: Tensor, layout: Layout) -> None:
        loops, words = compiled.loops(), x.detach().numpy()
        found = np.empty((len(x), kernel.shape[1]), words.dtype)
        for own, (start, end) in zip(kernel.detach().numpy(), layout.bounds(len(kernel))):
            np.matmul(words[start:end], own.T, out=found[start:end])
        peaks, rows = loops.peaks(found, layout.ends, layout.firsts, layout.channels)
        super().__init__(loops.windows, (x.shape, kernel.shape, peaks.shape), (rows, layout.ends, layout.firsts))
        self.peaks: np.ndarray | None = peaks

    def compute(self, missing: int, a: Tensor, b: Tensor) -> np.ndarray:
        peaks, self.peaks = self.peaks, None  # the first call is the forward pass, which found the winners
        return super().compute(missing, a, b) if peaks is None else peaks
