"""The compiled loops. Arrays are contiguous, those of the LSTM and Adam float32, and nothing checks their bounds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.polynomial import Polynomial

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
def unfold(x: Array, ends: Array, taps: int) -> Array:
    """The window that starts at each row, with zeros past its sequence's end."""
    width, flat, row = x.shape[1], x.ravel(), 0
    out = np.zeros((len(x), taps * width), x.dtype)
    for end in ends:
        while row < end:
            source, target = flat[row * width : min(row + taps, end) * width], out[row]
            for i in range(len(source)):
                target[i] = source[i]
            row += 1
    return out


@_compile
def peaks(found: Array, ends: Array) -> tuple[Array, Array]:
    """Each sequence's and channel's maximum, and the first row that has it. NaN wins."""
    best, rows = np.empty((len(ends), found.shape[1]), found.dtype), np.empty((len(ends), found.shape[1]), np.int32)
    for sequence in range(len(ends)):
        start, top, where = ends[sequence - 1] if sequence else 0, best[sequence], rows[sequence]
        for row in range(start, ends[sequence]):
            values = found[row]
            for channel in range(len(values)):
                wins = (row == start) | (values[channel] > top[channel]) | (values[channel] != values[channel])
                top[channel] = values[channel] if wins else top[channel]
                where[channel] = np.int32(row) if wins else where[channel]
    return best, rows


@_compile
def window_products(x: Array, kernel: Array, rows: Array, ends: Array, reach: Array) -> Array:
    """Of each channel's filter, `reach` numbers long, and the window at its row."""
    out, flat, width = np.zeros(rows.shape, x.dtype), x.ravel(), x.shape[1]
    for sequence in range(len(rows)):
        own = kernel[sequence // (len(rows) // len(kernel))]
        for channel in range(rows.shape[1]):
            start, total = rows[sequence, channel] * width, out[sequence, channel]
            window = flat[start : min(start + reach[channel], ends[sequence] * width)]
            for i in range(len(window)):
                total += window[i] * own[channel, i]
            out[sequence, channel] = total
    return out


@_compile
def add_windows(x: Array, kernel: Array, g: Array, rows: Array, ends: Array, reach: Array, to_kernel: bool) -> None:
    """Add g times each of those windows to its filter; or else g times each filter to its window."""
    flat, width = x.ravel(), x.shape[1]
    for sequence in range(len(rows)):
        own = kernel[sequence // (len(rows) // len(kernel))]
        for channel in range(rows.shape[1]):
            start, weight = rows[sequence, channel] * width, g[sequence, channel]
            if weight != 0:
                window = flat[start : min(start + reach[channel], ends[sequence] * width)]
                if to_kernel:
                    for i in range(len(window)):
                        own[channel, i] += weight * window[i]
                else:
                    for i in range(len(window)):
                        window[i] += weight * own[channel, i]
