"""The compiled loops. Arrays are contiguous, those of the LSTM and Adam float32, and nothing checks their bounds."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from numpy.polynomial import Polynomial

from sweeper.fewshot.compiled.vectors import added, load, store, summed, zeros

Array = np.ndarray
ONE, HALF, FLAT = np.array([1, 0.5, 9], np.float32)  # Python's own floats would widen the arithmetic to 64 bits


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    # Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
    jit: Callable[..., Callable[..., Any]] = partial(numba.njit, fastmath={"contract", "reassoc"}, error_model="numpy")
    try:
        return jit(function, cache=True)
    except RuntimeError:  # there is no folder to keep the machine code in
        return jit(function)


def _lambert(last: int) -> tuple[tuple[np.float32, np.float32], ...]:
    """`1 / (1 + x² / (3 + x² / (5 + … last)))` as a ratio of polynomials in x²: their coefficients, highest first."""
    above, below = Polynomial([1.0]), Polynomial([float(last)])
    for odd in range(last - 2, 0, -2):
        above, below = below, odd * below + Polynomial([0, 1]) * above
    return tuple(map(tuple, (np.c_[above.coef, below.coef][::-1] / below.coef[0]).astype(np.float32)))


TANH_OVER_X = _lambert(25)


@_compile
def tanh(x: np.float32) -> np.float32:
    """Good to float32's rounding. Unlike the C library's, it vectorises."""
    x = FLAT if x > FLAT else -FLAT if x < -FLAT else x
    above = below = np.float32(0)
    for up, down in TANH_OVER_X:
        above, below = above * (x * x) + up, below * (x * x) + down
    return x * above / below


@_compile
def cell(gates: Array, more: Array, bias: Array, before: Array, memory: Array, shown: Array, out: Array) -> None:
    """An LSTM cell after its products, `gates` and `more`, which are `[rows, 4, d]`.

    It leaves the activations in `gates`, reads the memory `before`, and writes the last three; each is `[rows, d]`.
    """
    rows, width = out.shape
    for row in range(rows):
        for gate in range(4):
            scale = ONE if gate == 2 else HALF  # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2
            for i in range(width):
                total = gates[row, gate, i] + more[row, gate, i] + bias[gate, i]
                gates[row, gate, i] = scale * tanh(scale * total) + (ONE - scale)
        for i in range(width):
            memory[row, i] = gates[row, 1, i] * before[row, i] + gates[row, 0, i] * gates[row, 2, i]
        for i in range(width):
            shown[row, i] = tanh(memory[row, i])
            out[row, i] = gates[row, 3, i] * shown[row, i]


@_compile
def cell_backward(grad: Array, gates: Array, before: Array, shown: Array, carried: Array, out: Array) -> None:
    """From the gradient of `cell`'s output to that of its products. `carried`, the memory's, moves one step back."""
    rows, width = grad.shape
    for row in range(rows):
        for i in range(width):
            write, keep, new, show = gates[row, 0, i], gates[row, 1, i], gates[row, 2, i], gates[row, 3, i]
            to_memory = carried[row, i] + grad[row, i] * show * (ONE - shown[row, i] * shown[row, i])
            out[row, 0, i] = to_memory * new * write * (ONE - write)
            out[row, 1, i] = to_memory * before[row, i] * keep * (ONE - keep)
            out[row, 2, i] = to_memory * write * (ONE - new * new)
            out[row, 3, i] = grad[row, i] * shown[row, i] * show * (ONE - show)
            carried[row, i] = to_memory * keep


@_compile
def sum_by_word(grad: Array, ids: Array, ends: Array, slots: Array, out: Array) -> None:
    """Add each text's `grad` to row `slots[word]` of `out`, for each of its words."""
    token = 0
    for text in range(len(ends)):
        while token < ends[text]:
            slot = slots[ids[token]]
            for i in range(grad.shape[1]):
                out[slot, i] += grad[text, i]
            token += 1


@_compile
def adam(table: Array, mean: Array, square: Array, grads: Array, slots: Array, constants: Array) -> None:
    """Adam's step on every row. A row's gradient is `grads[slots[row]]`, or zero where its slot is negative."""
    to_mean, to_square, rate, unbias, eps = constants
    for row in range(len(table)):
        slot = slots[row]
        for i in range(table.shape[1]):
            grad = grads[slot, i] if slot >= 0 else np.float32(0)
            first = mean[row, i] + to_mean * (grad - mean[row, i])
            second = square[row, i] + to_square * (grad * grad - square[row, i])
            mean[row, i], square[row, i] = first, second
            table[row, i] -= rate * first / (np.sqrt(second) * unbias + eps)


@cache
def peaks(group: int) -> Callable[..., None]:
    """For a kernel whose filters come `group` of a size."""

    def loop(found: Array, edges: Array, taps: Array, places: Array, best: Array, rows: Array) -> None:
        """Each sequence's and channel's highest window, and the first row at which it starts. NaN wins.

        `found` holds the products of these sequences' rows with the kernel's. `places[c, t]` is the kernel's row for
        tap t of channel c, which has `taps[c]` of them.
        """
        totals, first = np.empty(len(taps), found.dtype), edges[0]
        for sequence in range(len(best)):
            start, end, top, where = edges[sequence], edges[sequence + 1], best[sequence], rows[sequence]
            for row in range(start, end):
                for channel in range(0, len(taps), group):
                    total = zeros(found, group)
                    for tap in range(min(taps[channel], end - row)):
                        place = (row - first + tap) * found.shape[1] + places[channel, tap]
                        total = added(total, ONE, load(found, place, group))
                    store(totals, channel, total)
                for channel in range(len(taps)):
                    wins = (row == start) | (totals[channel] > top[channel]) | (totals[channel] != totals[channel])
                    top[channel] = totals[channel] if wins else top[channel]
                    where[channel] = np.int32(row) if wins else where[channel]

    return _compile(loop)


@cache
def windows(width: int) -> tuple[Callable[..., None], ...]:
    """They write the derivative of `sum(g[s, c] · <window of x at rows[s, c], filter c>)` by x, kernel or g.

    Many of g are zero. The others are listed first, since a branch on each would often be mispredicted.
    """
    stride = width + -width % 16

    def by_x(x: Array, kernel: Array, g: Array, rows: Array, edges: Array, taps: Array, places: Array) -> None:
        chosen, longest = np.empty(len(taps) + 1, np.int64), (edges[1:] - edges[:-1]).max()
        sums = np.empty((longest + places.shape[1]) * stride + 16, x.dtype)
        base = -np.int64(sums.ctypes.data) % 64 // sums.itemsize  # stores across cache lines are slow to read back
        for sequence in range(len(g)):
            own, count = sequence // (len(g) // len(kernel)) * kernel.shape[1], 0
            start, length = edges[sequence], edges[sequence + 1] - edges[sequence]
            for channel in range(len(taps)):
                chosen[count] = channel
                count += g[sequence, channel] != 0
            for row in range(length + places.shape[1]):
                store(sums, base + row * stride, zeros(x, width))
            for channel in chosen[:count]:
                for tap in range(taps[channel]):
                    place = base + (rows[sequence, channel] - start + tap) * stride
                    weights = load(kernel, (own + places[channel, tap]) * width, width)
                    store(sums, place, added(load(sums, place, width), g[sequence, channel], weights))
            for row in range(length):
                store(x, (start + row) * width, load(sums, base + row * stride, width))

    def by_kernel(x: Array, kernel: Array, g: Array, rows: Array, edges: Array, taps: Array, places: Array) -> None:
        each = len(g) // len(kernel)
        chosen = np.empty(each + 1, np.int64)
        for task in range(len(kernel)):
            for channel in range(len(taps)):
                count = 0
                for sequence in range(task * each, (task + 1) * each):
                    chosen[count] = sequence
                    count += g[sequence, channel] != 0
                for tap in range(taps[channel]):
                    total = zeros(x, width)
                    for i in range(count):
                        row, last = rows[chosen[i], channel] + tap, edges[chosen[i] + 1] - 1
                        weight = g[chosen[i], channel] * np.float32(row <= last)
                        total = added(total, weight, load(x, min(row, last) * width, width))
                    store(kernel, (task * kernel.shape[1] + places[channel, tap]) * width, total)

    def by_g(x: Array, kernel: Array, g: Array, rows: Array, edges: Array, taps: Array, places: Array) -> None:
        for sequence in range(len(g)):
            own = sequence // (len(g) // len(kernel)) * kernel.shape[1]
            for channel in range(len(taps)):
                total, row = zeros(x, width), rows[sequence, channel]
                for tap in range(min(taps[channel], edges[sequence + 1] - row)):
                    weights = load(kernel, (own + places[channel, tap]) * width, width)
                    total = added(total, weights, load(x, (row + tap) * width, width))
                g[sequence, channel] = summed(total)

    return tuple(map(_compile, (by_x, by_kernel, by_g)))


@cache
def attended(width: int) -> tuple[Callable[..., None], ...]:
    """They write the derivative of `sum(a[j, p] · <x[p], y[start + j]>)` by x, y or a.

    Each of `spans` gives a text's start and end in x, and the start and length in y of the one that it attends over.
    """

    def by_x(x: Array, y: Array, a: Array, spans: Array) -> None:
        for first, end, start, length in spans:
            for row in range(first, end):
                total = zeros(x, width)
                for j in range(length):
                    total = added(total, a[j, row], load(y, (start + j) * width, width))
                store(x, row * width, total)

    def by_y(x: Array, y: Array, a: Array, spans: Array) -> None:
        y.fill(0)
        for first, end, start, length in spans:
            for j in range(length):
                total = load(y, (start + j) * width, width)
                for row in range(first, end):
                    total = added(total, a[j, row], load(x, row * width, width))
                store(y, (start + j) * width, total)

    def by_a(x: Array, y: Array, a: Array, spans: Array) -> None:
        a.fill(0)
        for first, end, start, length in spans:
            for j in range(length):
                other = load(y, (start + j) * width, width)
                for row in range(first, end):
                    a[j, row] = summed(added(zeros(x, width), other, load(x, row * width, width)))

    return tuple(map(_compile, (by_x, by_y, by_a)))
