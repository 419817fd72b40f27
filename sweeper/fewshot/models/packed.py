"""A BERT-like encoder's forward pass on packed tokens, as a function of explicit weights.

Padding never reaches a linear layer, and the last layer computes only the one token of each text that is read.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models.base import WORDS, Weights


class Names(NamedTuple):
    layer: str
    query: str
    key: str
    value: str
    mix: str
    mixed: str
    widen: str
    narrow: str
    output: str


_BERT = Names(
    "encoder.layer", "attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense",
    "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm",
)  # fmt: skip
_DISTILBERT = Names(
    "transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
    "ffn.lin1", "ffn.lin2", "output_layer_norm",
)  # fmt: skip


@dataclass(frozen=True)
class Packed:
    """B texts as P tokens, P rounded up with copies of the last."""

    ids: Tensor  # [P]
    positions: Tensor  # [P]
    segments: Tensor  # [P]
    slots: Tensor  # [B, L] each text's tokens, among the P
    unpadded: Tensor  # [P] each token, among the B × L
    bias: Tensor  # [B, 1, 1, L] minus infinity on padding
    read: Tensor  # [B] the token of each text that is wanted

    @classmethod
    def of(
        cls, ids: Ints, mask: np.ndarray, segments: Ints, read: Ints, send: Callable[[np.ndarray], Tensor]
    ) -> "Packed":
        present = np.flatnonzero(mask)
        present = np.pad(present, (0, -len(present) % kernels.ROWS), mode="edge")
        slots = mask.cumsum().reshape(mask.shape) - 1
        bias = np.where(mask, 0, -np.inf).astype(np.float32)[:, None, None]
        arrays = (ids.flat[present], present % mask.shape[1], segments.flat[present], slots, present, bias)
        return cls(*map(send, (*arrays, slots[np.arange(len(slots)), read])))


def supports(config: Any) -> bool:
    activation = getattr(config, "activation", None) or config.hidden_act
    return activation == "gelu" and getattr(config, "position_embedding_type", "absolute") == "absolute"


def encode(weights: Weights, prefix: str, config: Any, batch: Packed, rate: float, training: bool) -> Tensor:
    """The last layer's output at `batch.read`: `[B, width]`."""
    return deque(_layers(weights, prefix, config, batch, rate, training, config.num_hidden_layers), 1)[0]


def every_depth(weights: Weights, prefix: str, config: Any, batch: Packed, deepest: int) -> list[Tensor]:
    """The same after each layer. The digits do not depend on where the network is cut, up to its `deepest` layer."""
    outputs = enumerate(_layers(weights, prefix, config, batch, 0.0, False, deepest), 1)
    return [x if depth == deepest else x.index_select(0, batch.read) for depth, x in outputs]


def _layers(
    weights: Weights, prefix: str, config: Any, batch: Packed, rate: float, training: bool, deepest: int
) -> Iterator[Tensor]:
    """Each layer's output for every token; the `deepest` layer's at `batch.read` alone."""
    distilled = config.model_type == "distilbert"
    names = _DISTILBERT if distilled else _BERT

    def linear(x: Tensor, name: str) -> Tensor:
        return kernels.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Tensor, name: str) -> Tensor:
        epsilon = getattr(config, "layer_norm_eps", 1e-12)
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon)

    def drop(x: Tensor) -> Tensor:
        return kernels.dropout(x, rate, training)

    def split(x: Tensor, padded: bool = True) -> Tensor:
        rows = x.index_select(0, batch.slots.view(-1)) if padded else x
        return rows.view(
            len(batch.slots), -1, config.num_attention_heads, x.shape[1] // config.num_attention_heads
        ).transpose(1, 2)

    first = config.pad_token_id + 1 if "roberta" in config.model_type else 0
    x = F.embedding(batch.ids, weights[WORDS])
    x = x + F.embedding(batch.positions + first, weights[f"{prefix}embeddings.position_embeddings.weight"])
    if not distilled:
        x = x + F.embedding(batch.segments, weights[f"{prefix}embeddings.token_type_embeddings.weight"])
    x = drop(norm(x, f"{prefix}embeddings.LayerNorm"))
    for index in range(config.num_hidden_layers):
        layer, last = f"{prefix}{names.layer}.{index}.", index == deepest - 1
        keys, values = split(linear(x, layer + names.key)), split(linear(x, layer + names.value))
        x = x.index_select(0, batch.read) if last else x
        queries = split(linear(x, layer + names.query), padded=not last)
        attention = drop(torch.softmax(queries @ keys.mT * keys.shape[-1] ** -0.5 + batch.bias, -1))
        found = (attention @ values).transpose(1, 2).reshape(-1, x.shape[1])
        mixed = linear(found if last else found.index_select(0, batch.unpadded), layer + names.mix)
        x = norm(x + (mixed if distilled else drop(mixed)), layer + names.mixed)
        x = norm(x + drop(linear(F.gelu(linear(x, layer + names.widen)), layer + names.narrow)), layer + names.output)
        yield x
