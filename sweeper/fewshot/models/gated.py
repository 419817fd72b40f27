"""What Hu et al.'s classical one-class models share: a gated encoding of each word vector.

Each model is written twice. `forward` is the paper's definition, for one task with the model's own weights. `score`
computes the same for T tasks at once, each with weights of its own, and is what training runs.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweeper.fewshot import kernels
from sweeper.fewshot.models.base import WORDS, Pairs, Scored, Weights
from sweeper.fewshot.models.word_model import WordModel


class Gated(WordModel):
    """Encodes each word vector e as `sigmoid(Wi·e + bi) ⊙ tanh(Wu·e + bu)`."""

    batches_tasks = True
    last_layer: tuple[str, ...] = ("gate.",)

    def build(self, width: int) -> None:
        """Create one layer that holds both Wi and Wu."""
        self.gate = nn.Linear(width, 2 * width)

    def drop(self, x: Tensor) -> Tensor:
        """Apply dropout in `forward`."""
        return F.dropout(x, self.config.model.dropout, self.training)

    def fast_drop(self, x: Tensor) -> Tensor:
        """Apply dropout in `score`."""
        return kernels.dropout(x, self.config.model.dropout, self.training)

    def encode(self, vectors: Tensor) -> Tensor:
        """Encode word vectors `[..., width]` with the model's own weights."""
        keep, update = self.gate(self.drop(vectors)).chunk(2, -1)
        return torch.sigmoid(keep) * torch.tanh(update)

    def encode_tasks(self, weights: Weights, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Return the encoded references `[T, R, width]` and candidates `[T, N, L, width]`, by each task's weights."""
        tasks, count, length = pairs.ids.shape
        ids = np.hstack([pairs.reference_ids, pairs.ids.reshape(tasks, -1)])
        tables = weights[WORDS]  # [T or 1, words, width]
        rows = ids + tables.shape[1] * np.arange(len(tables))[:, None]
        vectors = tables.flatten(0, 1).index_select(0, self.send(rows.ravel())).view(*ids.shape, -1)
        vectors = self.fast_drop(vectors)

        keep_weight, update_weight = weights["gate.weight"].chunk(2, 1)
        keep_bias, update_bias = weights["gate.bias"].chunk(2, 1)
        keep = task_linear(vectors, keep_weight, keep_bias)
        update = task_linear(vectors, update_weight, update_bias)
        encoded = torch.sigmoid(keep) * torch.tanh(update)

        reference, candidates = encoded.split([pairs.reference_ids.shape[1], count * length], 1)
        return reference, candidates.reshape(tasks, count, length, -1)


class Pooled(Gated):
    """Compares the two texts as single vectors, which hold each feature's maximum over the words."""

    def compare(self, reference: Tensor, candidate: Tensor) -> Tensor:
        """Return the logits `[..., 2]` for pooled vectors `[..., width]`."""
        raise NotImplementedError

    def forward(self, reference: Tensor, reference_mask: Tensor, candidate: Tensor, mask: Tensor) -> Scored:
        """Score N pairs as the paper defines it."""
        features = _max_over_words(self.encode(candidate), mask)
        reference_features = _max_over_words(self.encode(reference), reference_mask)
        return Scored(self.compare(reference_features, features), features)

    def score(self, weights: Weights, pairs: Pairs) -> Scored:
        """Compute what `forward` does for T tasks at once, each with its own weights."""
        reference, candidates = self.encode_tasks(weights, pairs)
        features = _max_over_words(candidates, self.send(pairs.mask))
        reference_features = _max_over_words(reference, self.send(pairs.reference_mask))
        return Scored(self.compare(reference_features[:, None], features), features)


def task_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply each task's linear layer `[T or 1, out, in]` to its rows `[T, rows, in]`."""
    return torch.baddbmm(bias[:, None], x, weight.mT.expand(len(x), -1, -1))


def _max_over_words(encoded: Tensor, mask: Tensor) -> Tensor:
    """Reduce `[..., length, width]` to `[..., width]`, ignoring the padding."""
    return encoded.masked_fill(~mask[..., None], -torch.inf).max(-2).values
