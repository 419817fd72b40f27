"""A BERT-like encoder's forward pass on packed tokens, as a function of explicit weights.

Padding never reaches a linear layer, and the last layer computes only the one token of each text that is read.
A weight may have one copy for each task, as `per_task` describes.
Shapes are written with T tasks of N texts, B = T × N texts in all, L tokens in the longest text, P tokens in all,
H heads and a width of D.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.models import lora, per_task
from sweeper.fewshot.models.base import WORDS, Weights


class ModuleNames(NamedTuple):
    """These are the names that an architecture gives to the parts of a transformer layer."""

    layers: str
    query: str
    key: str
    value: str
    attention_output: str
    attention_norm: str
    feed_forward_in: str
    feed_forward_out: str
    output_norm: str


_BERT = ModuleNames(
    layers="encoder.layer",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    feed_forward_in="intermediate.dense",
    feed_forward_out="output.dense",
    output_norm="output.LayerNorm",
)
_DISTILBERT = ModuleNames(
    layers="transformer.layer",
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    attention_output="attention.out_lin",
    attention_norm="sa_layer_norm",
    feed_forward_in="ffn.lin1",
    feed_forward_out="ffn.lin2",
    output_norm="output_layer_norm",
)


@dataclass(frozen=True)
class PackedBatch:
    """A batch of texts is stored as one row of tokens, with the indices that pad and unpad it."""

    ids: Tensor  # [P]
    positions: Tensor  # [P]
    segments: Tensor  # [P]
    to_padded: Tensor  # [B, L] each text's tokens, among the P
    to_packed: Tensor  # [P] each token, among the B × L
    padding_bias: Tensor  # [B, 1, 1, L] minus infinity on padding
    read: Tensor  # [B] the token of each text that is read, among the P

    @classmethod
    def from_padded(
        cls,
        ids: Ints,
        mask: np.ndarray,
        segments: Ints,
        read: Ints,
        send: Callable[[np.ndarray], Tensor],
        token_multiple: int,
    ) -> "PackedBatch":
        """Pack `[T, N, L]` arrays. `read` is each text's wanted position, and `send` moves an array to the device.

        Each task's last token is repeated until all tasks have the same multiple of `token_multiple` tokens. Nothing
        reads the repeats.
        """
        by_task = mask.reshape(len(mask), -1)
        tokens_per_task = token_multiple * math.ceil(by_task.sum(1).max() / token_multiple)
        starts = np.arange(len(mask))[:, None]
        places = [np.flatnonzero(task) for task in by_task]
        repeated = np.stack([np.pad(task, (0, tokens_per_task - len(task)), mode="edge") for task in places])
        present = (repeated + starts * by_task.shape[1]).ravel()
        mask = mask.reshape(-1, mask.shape[-1])
        to_padded = (by_task.cumsum(1) - 1 + starts * tokens_per_task).reshape(mask.shape)
        return cls(
            ids=send(ids.flat[present]),
            positions=send(present % mask.shape[1]),
            segments=send(segments.flat[present]),
            to_padded=send(to_padded),
            to_packed=send(present),
            padding_bias=send(np.where(mask, 0, -np.inf).astype(np.float32)[:, None, None]),
            read=send(to_padded[np.arange(len(to_padded)), read]),
        )


def supports(config: Any) -> bool:
    """Return whether an encoder with this transformers config uses only what `PackedEncoder` implements."""
    activation = getattr(config, "activation", None) or config.hidden_act
    return activation == "gelu" and getattr(config, "position_embedding_type", "absolute") == "absolute"


@dataclass(frozen=True)
class PackedEncoder:
    """This runs an encoder's layers, one call each, on one batch with the given weights."""

    weights: Weights
    prefix: str
    """The names of the encoder's weights start with this."""
    config: Any
    """This is the encoder's transformers config."""
    batch: PackedBatch
    dropout: float = 0.0

    @property
    def _is_distilbert(self) -> bool:
        """Return whether this is DistilBERT, which has no segments and one dropout less than BERT."""
        return bool(self.config.model_type == "distilbert")

    @property
    def _names(self) -> ModuleNames:
        """Return the architecture's names for the parts of a layer."""
        return _DISTILBERT if self._is_distilbert else _BERT

    def embed(self) -> Tensor:
        """Return what enters the first layer, `[P, D]`."""
        batch, name = self.batch, f"{self.prefix}embeddings"
        first_position = self.config.pad_token_id + 1 if "roberta" in self.config.model_type else 0
        x = per_task.embedding(batch.ids, self.weights[WORDS])
        positions = batch.positions + first_position
        x = x + per_task.embedding(positions, self.weights[f"{name}.position_embeddings.weight"])
        if not self._is_distilbert:
            x = x + per_task.embedding(batch.segments, self.weights[f"{name}.token_type_embeddings.weight"])
        return self._drop(self._norm(x, f"{name}.LayerNorm"))

    def layer(self, x: Tensor, index: int) -> Tensor:
        """Return a layer's output for every token, `[P, D]`."""
        layer = self._layer_prefix(index)
        return self._after_attention(x, self._attend(x, layer), layer)

    def last_layer(self, x: Tensor, index: int) -> Tensor:
        """Return a layer's output for the one token of each text that is read, `[B, D]`."""
        layer = self._layer_prefix(index)
        read = x.index_select(0, self.batch.read)
        return self._after_attention(read, self._attend_from(read, x, layer), layer)

    def _attend(self, x: Tensor, layer: str) -> Tensor:
        """Let every token attend to its text, and return the heads' outputs side by side, `[P, D]`."""
        names, heads = self._names, self.config.num_attention_heads
        keys, values, queries = (
            self._pad(self._linear(x, layer + name)).unflatten(-1, (heads, -1)).transpose(1, 2)
            for name in (names.key, names.value, names.query)
        )
        scores = queries @ keys.mT * keys.shape[-1] ** -0.5
        attention = self._drop(torch.softmax(scores + self.batch.padding_bias, -1))
        attended = (attention @ values).transpose(1, 2).reshape(-1, x.shape[1])
        return torch.index_select(attended, 0, self.batch.to_packed)

    def _attend_from(self, read: Tensor, x: Tensor, layer: str) -> Tensor:
        """Let one token of each text attend, without computing any token's key or value. Return `[B, D]`.

        With one query q a head, q·(W x) = (Wᵀ q)·x, and a weighted sum of values is the value of the weighted sum.
        So the two projections cost one row a text, not one a token. The key's bias cancels in the softmax.
        """
        names, by_head = self._names, (self.config.num_attention_heads, -1)
        key_weight = lora.merged_weight(self.weights, layer + names.key).unflatten(-2, by_head)  # [T, H, D/H, D]
        value_weight = lora.merged_weight(self.weights, layer + names.value).unflatten(-2, by_head)
        value_bias = self.weights[f"{layer}{names.value}.bias"].unflatten(-1, by_head).unsqueeze(-3)
        by_task = (*key_weight.shape[:-3], -1)  # there is no axis T where the tasks share the weights
        tokens = self._pad(x)

        queries = self._linear(read, layer + names.query).unflatten(1, by_head).unflatten(0, by_task)  # [T, N, H, D/H]
        projected = (queries.transpose(-3, -2) @ key_weight).transpose(-3, -2).flatten(0, -3)  # [B, H, D]
        scores = projected @ tokens.mT * queries.shape[-1] ** -0.5  # [B, H, L]
        attention = self._drop(torch.softmax(scores + self.batch.padding_bias[:, 0], -1))

        pooled = (attention @ tokens).unflatten(0, by_task).transpose(-3, -2)  # [T, H, N, D]
        values = (value_weight @ pooled.mT).movedim(-1, -3)  # [T, N, H, D/H]
        # After dropout the attention no longer sums to one.
        total_attention = attention.sum(-1, keepdim=True).unflatten(0, by_task)
        return torch.reshape(values + total_attention * value_bias, read.shape)

    def _after_attention(self, x: Tensor, attended: Tensor, layer: str) -> Tensor:
        """Apply the rest of a layer: the output projection and the feed-forward block, each with its residual."""
        names = self._names
        mixed = self._linear(attended, layer + names.attention_output)
        if not self._is_distilbert:
            mixed = self._drop(mixed)
        x = self._norm(x + mixed, layer + names.attention_norm)
        widened = F.gelu(self._linear(x, layer + names.feed_forward_in))
        narrowed = self._drop(self._linear(widened, layer + names.feed_forward_out))
        return self._norm(x + narrowed, layer + names.output_norm)

    def _layer_prefix(self, index: int) -> str:
        """Return how the names of a layer's weights start."""
        return f"{self.prefix}{self._names.layers}.{index}."

    def _pad(self, x: Tensor) -> Tensor:
        """Turn `[P, D]` into `[B, L, D]`."""
        places = self.batch.to_padded
        return x.index_select(0, places.view(-1)).view(*places.shape, -1)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        """Apply the linear layer of this name."""
        return lora.linear(x, self.weights, name)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        """Apply the layer normalisation of this name."""
        epsilon = getattr(self.config, "layer_norm_eps", 1e-12)
        return per_task.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], epsilon)

    def _drop(self, x: Tensor) -> Tensor:
        """Apply dropout, unless its rate is zero."""
        return kernels.dropout(x, self.dropout, training=True)
