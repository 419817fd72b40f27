"""The two LSTMs of full context embeddings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from sweeper.fewshot.compiled import loops

_silent = np.errstate(all="ignore")  # as in torch, a diverged model gives NaN and no warnings


def both_ways(network: nn.LSTM, x: Tensor) -> Tensor:
    """The sum of a one-layer LSTM's two directions, for `[E, S, d]`."""
    return _both_ways(x, *network.parameters())


def attending(cell: nn.LSTMCell, query: Tensor, keys: Tensor, steps: int) -> Tensor:
    """The state after `steps`, for queries `[E, Q, d]` that attend to `[E, S, d]`."""
    return _attending(steps, query, keys, *cell.parameters())


def _array(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(x.numpy())


def _rows(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, x.shape[-1])


class _Unrolled:
    """One LSTM's steps on `[rows, d]`, with what its gradients need. The caller fills `hidden[step]`."""

    def __init__(self, weights: list[np.ndarray], x: np.ndarray, steps: int) -> None:
        """`x` is `[steps, rows, d]`, or `[1, rows, d]` for the same input at every step."""
        self.inward, self.recurrent, bias, other_bias = weights
        self.x, (_, rows, width) = x, x.shape
        self.from_x = (_rows(x) @ self.inward.T).reshape(-1, rows, 4, width)
        self.bias = (bias + other_bias).reshape(4, width)
        self.gates = np.empty((steps, rows, 4, width), np.float32)
        self.shown = np.empty((steps, rows, width), np.float32)
        self.memory, self.hidden = np.zeros((2, steps + 1, rows, width), np.float32)

    def forward(self, step: int, out: np.ndarray) -> None:
        gates = self.gates[step]
        np.matmul(self.hidden[step], self.recurrent.T, out=gates.reshape(len(out), -1))
        added = self.from_x[step % len(self.x)]
        loops().cell(gates, added, self.bias, self.memory[step], self.memory[step + 1], self.shown[step], out)

    def backward(self, step: int, grad: np.ndarray) -> np.ndarray:
        """From the gradient of a step's output to that of its hidden input; the last step first."""
        if step == len(self.gates) - 1:
            self.to_gates, self.carried = np.empty_like(self.gates), np.zeros_like(grad)
        to_gates = self.to_gates[step]
        loops().cell_backward(grad, self.gates[step], self.memory[step], self.shown[step], self.carried, to_gates)
        return np.asarray(to_gates.reshape(len(grad), -1) @ self.recurrent)

    def gradients(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Of `x` and of the weights, after every step's `backward`."""
        to_gates = self.to_gates.reshape(-1, len(self.recurrent))
        by_x = to_gates if len(self.x) == len(self.gates) else self.to_gates.sum(0).reshape(-1, len(self.inward))
        to_bias = by_x.sum(0)
        to_weights = [by_x.T @ _rows(self.x), to_gates.T @ _rows(self.hidden[:-1]), to_bias, to_bias.copy()]
        return (by_x @ self.inward).reshape(self.x.shape), to_weights


class _BothWays(torch.autograd.Function):
    @staticmethod
    @_silent
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        x, *weights = map(_array, given)
        x = x.swapaxes(0, 1)
        ctx.ways = forth, back = (
            _Unrolled(weights[:4], x.copy(), len(x)),
            _Unrolled(weights[4:], x[::-1].copy(), len(x)),
        )
        for way in ctx.ways:
            for step in range(len(x)):
                way.forward(step, way.hidden[step + 1])
        return torch.from_numpy((forth.hidden[1:] + back.hidden[:0:-1]).swapaxes(0, 1))

    @staticmethod
    @once_differentiable
    @_silent
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        by_step, found = _array(grad.transpose(0, 1)), []
        for way, grads in zip(ctx.ways, (by_step, by_step[::-1])):
            to_hidden = np.zeros_like(grads[0])
            for step in reversed(range(len(grads))):
                to_hidden = way.backward(step, grads[step] + to_hidden)
            found.append(way.gradients())
        (forth, forth_weights), (back, back_weights) = found
        return tuple(map(torch.from_numpy, ((forth + back[::-1]).swapaxes(0, 1), *forth_weights, *back_weights)))


class _Attending(torch.autograd.Function):
    @staticmethod
    @_silent
    def forward(ctx: Any, steps: int, *given: Tensor) -> Tensor:
        query, keys, *weights = map(_array, given)
        cells, states = _Unrolled(weights, _rows(query)[None], steps), np.zeros((steps + 1, *query.shape), np.float32)
        attention = [np.full((*query.shape[:2], keys.shape[1]), 1 / keys.shape[1], np.float32)]  # of a zero state
        for step in range(steps):
            if step:
                attention.append(torch.from_numpy(states[step] @ keys.mT).softmax(-1).numpy())
            np.add(_rows(states[step]), _rows(attention[step] @ keys), out=cells.hidden[step])
            cells.forward(step, _rows(states[step + 1]))
            states[step + 1] += query
        ctx.kept = keys, cells, states, attention
        return torch.from_numpy(states[-1])

    @staticmethod
    @once_differentiable
    @_silent
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        keys, cells, states, attention = ctx.kept
        to_state, to_query = _array(grad), np.zeros_like(states[0])
        pairs = []  # the gradient of the keys is the sum of their `left.mT @ right`
        for step in reversed(range(len(attention))):
            to_query += to_state
            to_hidden = cells.backward(step, _rows(to_state)).reshape(to_state.shape)
            pairs.append((attention[step], to_hidden))
            if step:
                to_logits = (to_hidden @ keys.mT) * attention[step]
                to_logits -= attention[step] * to_logits.sum(-1, keepdims=True)
                to_state = to_hidden + to_logits @ keys
                pairs.append((to_logits, states[step]))
        to_x, to_weights = cells.gradients()
        left, right = (np.concatenate(side, 1) for side in zip(*pairs))
        to_keys = left.mT @ right
        return None, *map(torch.from_numpy, (to_query + to_x.reshape(to_query.shape), to_keys, *to_weights))


_both_ways: Callable[..., Tensor] = _BothWays.apply
_attending: Callable[..., Tensor] = _Attending.apply
