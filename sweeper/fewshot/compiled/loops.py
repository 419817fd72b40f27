"""The loops of the max-pooled convolution, compiled by Numba. Nothing checks their bounds.

They share these arguments, all contiguous:

    x         [P, width]              the words of all sequences, end to end and sorted by task
    kernel    [tasks, rows, width]    each task's filters, with a row for each tap of each channel
    grad      [sequences, channels]   the gradient of the pooled output
    starts    [sequences, channels]   the row of x at which each channel's highest window starts
    edges     [sequences + 1]         the row of x at which each sequence starts
    taps      [channels]              the size of each channel's filter
    tap_rows  [channels, most taps]   the row of the kernel that holds each tap of each channel

A window ends with its sequence: the taps beyond that would read zeros.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

Array = np.ndarray


def _compile(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a loop. Its sums may be reordered so that they vectorise, but NaN and infinity keep their meaning."""
    options: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    jit: Callable[..., Callable[..., None]] = numba.njit
    try:
        return jit(function, cache=True, **options)
    except RuntimeError:  # there is no writable folder to keep the machine code in
        return jit(function, **options)


@_compile
def find_maxima(products: Array, edges: Array, channels_by_tap: Array, maxima: Array, starts: Array) -> None:
    """Write the highest window of each of one task's sequences to `maxima`, and its first row to `starts`.

    `products` is `x @ kernel.T` for this task. Its columns are grouped by tap, and tap t belongs to the last
    `channels_by_tap[t]` channels. The first of equal windows wins, and so does NaN, as in torch.
    """
    channels = maxima.shape[1]
    window = np.empty(channels, products.dtype)
    for sequence in range(len(maxima)):
        first = edges[sequence]
        end = edges[sequence + 1]
        best = maxima[sequence]
        best_start = starts[sequence]
        for row in range(first, end):
            window[:] = 0
            column = 0
            for tap in range(min(len(channels_by_tap), end - row)):
                count = channels_by_tap[tap]
                sums = window[channels - count :]
                terms = products[row + tap - edges[0], column : column + count]
                for i in range(count):
                    sums[i] += terms[i]
                column += count
            for channel in range(channels):
                # Written without branches, so that it vectorises.
                wins = (row == first) | (window[channel] > best[channel]) | np.isnan(window[channel])
                best[channel] = window[channel] if wins else best[channel]
                best_start[channel] = np.int32(row) if wins else best_start[channel]


@_compile
def window_sums(out: Array, x: Array, kernel: Array, starts: Array, edges: Array, taps: Array, tap_rows: Array) -> None:
    """Add each channel's filter, applied to its window of each sequence, to `out`: `[sequences, channels]`."""
    sequences_per_task = len(starts) // len(kernel)
    for sequence in range(len(starts)):
        filters = kernel[sequence // sequences_per_task]
        for channel in range(len(taps)):
            start = starts[sequence, channel]
            total = out[sequence, channel]
            for tap in range(min(taps[channel], edges[sequence + 1] - start)):
                word = x[start + tap]
                weights = filters[tap_rows[channel, tap]]
                for i in range(len(word)):
                    total += word[i] * weights[i]
            out[sequence, channel] = total


@_compile
def input_gradient(
    out: Array, kernel: Array, grad: Array, starts: Array, edges: Array, taps: Array, tap_rows: Array
) -> None:
    """Add the gradient of the window sums with respect to x to `out`, which is shaped like x."""
    sequences_per_task = len(starts) // len(kernel)
    for sequence in range(len(starts)):
        filters = kernel[sequence // sequences_per_task]
        for channel in range(len(taps)):
            scale = grad[sequence, channel]
            if scale == 0:
                continue
            start = starts[sequence, channel]
            for tap in range(min(taps[channel], edges[sequence + 1] - start)):
                word = out[start + tap]
                weights = filters[tap_rows[channel, tap]]
                for i in range(len(word)):
                    word[i] += scale * weights[i]


@_compile
def kernel_gradient(
    out: Array, x: Array, grad: Array, starts: Array, edges: Array, taps: Array, tap_rows: Array
) -> None:
    """Add the gradient of the window sums with respect to the kernel to `out`, which is shaped like the kernel."""
    sequences_per_task = len(starts) // len(out)
    for sequence in range(len(starts)):
        filters = out[sequence // sequences_per_task]
        for channel in range(len(taps)):
            scale = grad[sequence, channel]
            if scale == 0:
                continue
            start = starts[sequence, channel]
            for tap in range(min(taps[channel], edges[sequence + 1] - start)):
                word = x[start + tap]
                weights = filters[tap_rows[channel, tap]]
                for i in range(len(word)):
                    weights[i] += scale * word[i]
