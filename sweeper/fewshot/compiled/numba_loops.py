"""The compiled loops. Arrays are contiguous, those of the LSTM and Adam float32, and nothing checks their bounds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.polynomial import Polynomial

from sweeper.fewshot.compiled.runs import add_run, dot_run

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
def cell(gates: Array, added: Array, bias: Array, before: Array, memory: Array, shown: Array, out: Array) -> None:
    """An LSTM cell after its products, `gates` and `added`, which are `[rows, 4, d]`.

    It leaves the activations in `gates`, reads the memory `before`, and writes the last three; each is `[rows, d]`.
    """
    rows, width = out.shape
    for row in range(rows):
        for gate in range(4):
            scale = ONE if gate == 2 else HALF  # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2
            for i in range(width):
                summed = gates[row, gate, i] + added[row, gate, i] + bias[gate, i]
                gates[row, gate, i] = scale * tanh(scale * summed) + (ONE - scale)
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


@_compile
def peaks(found: Array, ends: Array, firsts: Array, channels: int) -> tuple[Array, Array]:
    """Each sequence's and channel's highest window, and the first row at which it starts. NaN wins.

    `found` holds each row's product with each row of a kernel.
    """
    best, rows = np.empty((len(ends), channels), found.dtype), np.empty((len(ends), channels), np.int32)
    totals = np.empty(channels, found.dtype)
    for sequence in range(len(ends)):
        start, top, where = ends[sequence - 1] if sequence else 0, best[sequence], rows[sequence]
        for row in range(start, ends[sequence]):
            totals[:], column = 0, 0
            for tap in range(min(len(firsts), ends[sequence] - row)):
                add_run(totals, firsts[tap], ONE, found, (row + tap) * found.shape[1] + column, channels - firsts[tap])
                column += channels - firsts[tap]
            for channel in range(channels):
                wins = (row == start) | (totals[channel] > top[channel]) | (totals[channel] != totals[channel])
                top[channel] = totals[channel] if wins else top[channel]
                where[channel] = np.int32(row) if wins else where[channel]
    return best, rows


@_compile
def windows(x: Array, kernel: Array, g: Array, missing: int, rows: Array, ends: Array, firsts: Array) -> None:
    """Add to x, kernel or g the derivative by it of `sum(g[s, c] · <window at rows[s, c], filter c>)`."""
    width, channels, chosen = x.shape[1], g.shape[1], np.empty(g.shape[1] + 1, np.int64)
    for sequence in range(len(g)):
        own = sequence // (len(g) // len(kernel)) * kernel.shape[1]
        for tap in range(len(firsts)):
            own, count = own - firsts[tap], 0
            for channel in range(firsts[tap], channels):  # no branch: it would be mispredicted half the time
                chosen[count] = channel
                count += ((missing == 2) | (g[sequence, channel] != 0)) & (
                    rows[sequence, channel] + tap < ends[sequence]
                )
            for place in range(count):
                channel = chosen[place]
                word, taken = (rows[sequence, channel] + tap) * width, (own + channel) * width
                if missing == 0:
                    add_run(x, word, g[sequence, channel], kernel, taken, width)
                elif missing == 1:
                    add_run(kernel, taken, g[sequence, channel], x, word, width)
                else:
                    g[sequence, channel] += dot_run(x, word, kernel, taken, width)
            own += channels


@_compile
def attended(x: Array, y: Array, a: Array, missing: int, starts: Array, counts: Array) -> None:
    """Add to x, y or a the derivative by it of `sum(a[j, p] · <x[p], y[starts[p] + j]>)`, with j below `counts[p]`."""
    width = x.shape[1]
    for row in range(len(x)):
        for j in range(counts[row]):
            other = (starts[row] + j) * width
            if missing == 0:
                add_run(x, row * width, a[j, row], y, other, width)
            elif missing == 1:
                add_run(y, other, a[j, row], x, row * width, width)
            else:
                a[j, row] += dot_run(x, row * width, y, other, width)
